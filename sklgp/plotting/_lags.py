"""A bounded sample of pairs of rows, binned by their distance and direction."""

from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from sklgp._core.typing import Floats, Indices
from sklgp._data.scales import Stretches
from sklgp._data.surfaces import Plane
from sklgp._utils.validation import check_above, check_count

# A pair takes about 150 bytes while it is binned.
_MOST_PAIRS = 20_000_000
# Far more than a picture can show.
_MOST_BINS = 1000
_MOST_DIRECTIONS = 18
# The factor by which the sample of rows may grow between two counts of its pairs.
_MOST_GROWTH = 3.0
# In bins. A pair on a border, as a raster's are, is not left to rounding.
_NUDGE = 1e-9


def _near_pairs(points: Floats, reach: float, max_pairs: int) -> Indices:
    """Return all the pairs within reach among a sample of rows, as large as `max_pairs` allows.

    Random pairs of all rows would hold next to none at short range.
    """
    rng = np.random.default_rng(0)
    order = rng.permutation(len(points))
    size = min(len(points), int(np.sqrt(2 * max_pairs)) + 1)
    while True:
        tree = KDTree(points[order[:size]])
        count = (tree.count_neighbors(tree, reach) - size) // 2
        if size == len(points) or count >= max_pairs / 2:
            break
        growth = min(np.sqrt(max_pairs / max(count, 1)), _MOST_GROWTH)
        size = min(len(points), int(np.ceil(size * growth)))
    pairs = order[tree.query_pairs(reach, output_type="ndarray")]
    return pairs if len(pairs) <= max_pairs else pairs[rng.permutation(len(pairs))[:max_pairs]]


class Binning(NamedTuple):
    """How the user wants pairs to be chosen and grouped."""

    n_directions: int
    n_bins: int
    max_distance: float | None
    max_pairs: int

    def check(self) -> None:
        """Refuse values that are out of range."""
        check_count("n_directions", self.n_directions, 1, most=_MOST_DIRECTIONS)
        check_count("n_bins", self.n_bins, 1, most=_MOST_BINS)
        check_count("max_pairs", self.max_pairs, 1, most=_MOST_PAIRS)
        if self.max_distance is not None:
            check_above("max_distance", self.max_distance, 0)


class Lags(NamedTuple):
    """Pairs of rows, each with its `distance` and its place in a table of directions by bins."""

    first: Indices
    second: Indices
    distances: Floats
    cells: Indices
    shape: tuple[int, int]
    max_distance: float

    @classmethod
    def of(cls, places: Floats, groups: Indices, surface: Plane, binning: Binning) -> Self:
        """Pair rows that are of one group, and not at one place."""
        points = surface.points(places)
        # By default a third of the diagonal, as in gstat. A wild coordinate does not stretch it.
        sides = [Stretches.of(column).length for column in points.T]
        max_distance = binning.max_distance or float(surface.distances(np.hypot.reduce(sides))) / 3
        reach = float(surface.chords(np.asarray(max_distance))) * (1 + _NUDGE)
        apart = np.column_stack([points, 2 * reach * groups]) if groups.any() else points
        first, second = _near_pairs(apart, reach, binning.max_pairs).T
        distances = surface.distances(np.linalg.norm(points[first] - points[second], axis=1))
        is_apart = distances > _NUDGE * max_distance
        if not is_apart.any():
            raise ValueError(f"No two places lie within max_distance={max_distance:g}. Raise it.")
        first = first[is_apart]
        second = second[is_apart]
        distances = distances[is_apart]
        shape = (binning.n_directions if places.shape[1] == 2 else 1, binning.n_bins)
        turns = surface.azimuths(points[first], points[second]) / 180
        sectors = np.floor(turns * shape[0] + 0.5 + _NUDGE) % shape[0]
        bins = np.clip(np.ceil(distances / max_distance * shape[1] - _NUDGE), 1, shape[1]) - 1
        cells = (sectors * shape[1] + bins).astype(np.intp)
        return cls(first, second, distances, cells, shape, max_distance)

    @property
    def azimuths(self) -> Floats:
        """The middle of each sector of directions."""
        return np.linspace(0, 180, self.shape[0], endpoint=False)

    def totals(self, values: Floats | None = None) -> Floats:
        """Return the sum of a value over each bin's pairs, or else their number."""
        return np.bincount(self.cells, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def means(self, values: Floats) -> Floats:
        """Return the mean of a value over each bin's pairs, or NaN if it has none."""
        counts = self.totals()
        return self.totals(values) / np.where(counts, counts, np.nan)

    def thinned(self, per_bin: int) -> Self:
        """Keep about so many pairs in each bin."""
        chances = per_bin / self.totals().ravel()[self.cells]
        kept = np.random.default_rng(0).random(len(chances)) < chances
        return self._replace(
            first=self.first[kept],
            second=self.second[kept],
            distances=self.distances[kept],
            cells=self.cells[kept],
        )
