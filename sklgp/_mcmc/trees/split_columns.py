"""The columns that splits use, as the levels that the sampler sees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._data.categories import Categories
from sklgp._data.labels import label_sites

from .space import COLUMN


def within_gap(threshold: float, low: float, high: float) -> float:
    """Keep a threshold below the top of its gap, where rounding could put it."""
    return min(threshold, np.nextafter(high, low))


class SplitColumns(NamedTuple):
    """The columns that rules may use, as levels: ranks of values, or codes of categories.

    Cut c of a numeric column lies in the gap from ``gaps[column][c, 0]`` to ``gaps[column][c, 1]``.
    """

    columns: Indices
    categorical: NDArray[np.bool_]
    levels: NDArray[np.intc]
    n_levels: Indices
    gaps: list[Floats]

    @classmethod
    def from_table(cls, table: Floats, columns: Indices, categories: Categories) -> "SplitColumns":
        """Rank some of a table's columns, all of which vary. A category may have no rows."""
        levels = np.empty((len(columns), len(table)), dtype=np.intc)
        gaps = []
        for place, column in enumerate(columns):
            values = table[:, column]
            labels = categories[column]
            if labels is None:
                levels[place] = label_sites(values[:, None])
                # A level may hold values that differ by rounding, so a gap lies between two rows.
                level_ends = np.cumsum(np.bincount(levels[place]))[:-1]
                ordered = np.sort(values)
                gaps.append(np.column_stack([ordered[level_ends - 1], ordered[level_ends]]))
            else:
                levels[place] = values
                codes = np.arange(len(labels), dtype=float)
                gaps.append(np.column_stack([codes[:-1], codes[1:]]))
        categorical = np.array([categories[column] is not None for column in columns], dtype=bool)
        n_levels = np.array([len(one) + 1 for one in gaps], dtype=np.intp)
        return cls(columns, categorical, levels, n_levels, gaps)

    def features(self, nodes: Indices) -> Indices:
        """Return the column of X that each node splits, or -1 at a leaf."""
        features = np.full(len(nodes), -1, dtype=np.intp)
        is_branch = nodes[:, COLUMN] >= 0
        features[is_branch] = self.columns[nodes[is_branch, COLUMN]]
        return features

    def thresholds(self, nodes: Indices, positions: Floats) -> Floats:
        """Return each numeric rule's threshold, at a position from 0 to 1 in its gap, or NaN."""
        out = np.full(len(nodes), np.nan)
        for node, (left, _, column, cut) in enumerate(nodes):
            if left >= 0 and not self.categorical[column]:
                low, high = self.gaps[column][cut]
                out[node] = within_gap(low + positions[node] * (high - low), low, high)
        return out
