"""The columns that splits use, as the levels that the sampler sees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._data.categories import Categories
from sklgp._data.labels import label_sites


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
                ends = np.cumsum(np.bincount(levels[place]))[:-1]
                ordered = np.sort(values)
            else:
                levels[place] = values
                ends = np.arange(1, len(labels))
                ordered = np.arange(len(labels), dtype=float)
            gaps.append(np.column_stack([ordered[ends - 1], ordered[ends]]))
        categorical = np.array([categories[column] is not None for column in columns], dtype=bool)
        n_levels = np.array([len(one) + 1 for one in gaps], dtype=np.intp)
        return cls(columns, categorical, levels, n_levels, gaps)

    def thresholds(self, nodes: Indices, positions: Floats) -> Floats:
        """Return each numeric rule's threshold, at a position from 0 to 1 in its gap, or NaN."""
        out = np.full(len(nodes), np.nan)
        for node, (left, _, column, cut) in enumerate(nodes):
            if left >= 0 and not self.categorical[column]:
                low, high = self.gaps[column][cut]
                out[node] = min(low + positions[node] * (high - low), np.nextafter(high, low))
        return out
