"""The columns that leaves and splits use, in the units that the sampler sees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._data.categories import Categories
from sklgp._data.sites import label_sites

# In ranges of the training data. The clip keeps a linear trend's variance finite.
_FARTHEST = 1e30


def _occupied_range(values: Floats) -> float:
    """Return the range without its voids, such as that up to a wild entry or a far cluster."""
    gaps = np.sort(np.diff(np.unique(values)))
    lengths = np.cumsum(gaps)
    # A void dwarfs all smaller gaps together, and those are most of the gaps.
    first = max(len(gaps) * 9 // 10, 10)
    voids = np.flatnonzero(gaps[first:] > 30 * lengths[first - 1 : -1])
    return float(lengths[first - 1 + voids[0]] if len(voids) else np.ptp(values))


class RegionColumns(NamedTuple):
    """The columns of a leaf's model. Each is centred, and the trend sees it from -1 to 1.

    The correlation sees it in `length_units`: its occupied range, or one unit if it is isotropic.
    """

    columns: Indices
    centers: Floats
    ranges: Floats
    length_units: Floats
    has_slopes: bool

    @classmethod
    def from_table(
        cls, table: Floats, columns: Indices, isotropic: bool, has_slopes: bool
    ) -> "RegionColumns":
        """Measure some of a table's columns, all of which vary."""
        low = table[:, columns].min(axis=0)
        ranges = np.ptp(table[:, columns], axis=0)
        spans = np.array([_occupied_range(table[:, column]) for column in columns])
        units = np.full(len(spans), spans.max(initial=0)) if isotropic else spans
        return cls(columns, low + ranges / 2, ranges, units, has_slopes)

    def _offsets(self, table: Floats) -> Floats:
        limit = _FARTHEST * self.ranges
        return np.clip(table.take(self.columns, axis=1) - self.centers, -limit, limit)

    def points(self, table: Floats) -> Floats:
        """Return the correlation's inputs."""
        return self._offsets(table) / self.length_units

    def basis(self, table: Floats) -> Floats:
        """Return the trend's terms, the constant first."""
        slopes = [2 * self._offsets(table) / self.ranges] if self.has_slopes else []
        return np.column_stack([np.ones(len(table)), *slopes])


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
