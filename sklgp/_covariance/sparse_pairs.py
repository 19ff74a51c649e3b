"""The pairs of points that a taper leaves, and a covariance's values on them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from sklgp._core.covariance import Covariance
from sklgp._core.neighbors import KDTree
from sklgp._core.pairs import OverlapSearch, PairedPoints
from sklgp._core.patch import Patch
from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import batches, stop_if_cancelled
from sklgp._utils.validation import check_output_size

SPARSER = "Lower n_neighbors or the taper's support, or use LocalApproxGPRegressor."
# What one pair takes in doubles, with its places in the pattern and in the factor's plan.
_NUMBERS_PER_PAIR = 6
# A patch holds a query and its next points. A gradient costs the square of this.
_PATCH_SIZE = 16
_ROWS_AT_ONCE = 2048


class Footprints(NamedTuple):
    """A ball or a cube for each point. Two points are linked if theirs overlap."""

    places: Floats
    radii: Floats

    def take(self, rows: Indices | slice) -> "Footprints":
        return Footprints(self.places[rows], self.radii[rows])


class Tapering(Protocol):
    """A correlation that is zero between points whose footprints are apart."""

    @property
    def is_cube(self) -> bool:
        """Whether the footprints are cubes, and not balls."""

    def footprints(self, points: Floats) -> Footprints:
        """Return those of any points."""

    def __call__(self, first: Footprints, second: Footprints) -> Floats:
        """Return the correlation of each pair of rows."""


@dataclass(frozen=True)
class TaperedPoints:
    """Some points under a taper. A pattern has a column for each, and holds the taper's values."""

    tapering: Tapering
    points: Floats

    @cached_property
    def footprints(self) -> Footprints:
        return self.tapering.footprints(self.points)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.footprints.places)

    def _pattern(self, queries: Footprints, before: Indices) -> sparse.csr_array:
        search = OverlapSearch(self._tree, self.footprints.radii, self.tapering.is_cube)
        parts = batches(len(before), len(self.points) / 4, _ROWS_AT_ONCE)
        starts = np.zeros(len(before) + 1, dtype=np.intp)
        what = f"The linked pairs of {len(self.points):,} rows, or only the first of them,"
        for part in parts:
            stop_if_cancelled()
            counts = search.run(*queries.take(part), before[part])
            starts[1:][part] = starts[part.start] + np.cumsum(counts)
            check_output_size(what, _NUMBERS_PER_PAIR * starts[part.stop], SPARSER)
        columns = np.empty(starts[-1] + 1, dtype=np.intc)
        values = np.empty(starts[-1])
        for part in parts:
            stop_if_cancelled()
            own = slice(starts[part.start], starts[part.stop])
            counts = search.run(*queries.take(part), before[part], columns[own.start :])
            rows = np.repeat(np.arange(part.start, part.stop), counts)
            values[own] = self.tapering(queries.take(rows), self.footprints.take(columns[own]))
        shape = (len(before), len(self.points))
        return sparse.csr_array((values, columns[:-1], starts.astype(np.intc)), shape=shape)

    def lower(self) -> sparse.csr_array:
        """Return the pattern among the points, up to the diagonal. That comes last in each row."""
        pattern = self._pattern(self.footprints, 1 + np.arange(len(self.points)))
        pattern.sort_indices()
        return pattern

    def across(self, queries: Floats) -> sparse.csr_array:
        """Return the pattern with a row for each query."""
        return self._pattern(
            self.tapering.footprints(queries), np.full(len(queries), len(self.points))
        )


def covariances_on(
    pattern: sparse.csr_array, covariance: Covariance, points: Floats, queries: Floats | None = None
) -> Floats:
    """Return the signal's covariances in a pattern's places. Its rows are any `queries`."""
    patch = covariance.patch(points, points[:0] if queries is None else queries, 4 * _PATCH_SIZE)
    paired = PairedPoints(patch, pattern, 0 if queries is None else len(points))
    out = np.empty(pattern.nnz)
    for part in _row_batches(pattern):
        stop_if_cancelled()
        paired.fill(part.start, part.stop, out)
    return out


def gradient_on(lower: sparse.csr_array, patch: Patch, weights: Floats) -> Floats:
    """Return the gradient of ``sum(W * K)``, for a symmetric W given by its lower triangle."""
    paired = PairedPoints(patch, lower, 0)
    out = np.zeros(patch.n_parameters)
    for part in _row_batches(lower):
        stop_if_cancelled()
        paired.add_gradient(part.start, part.stop, weights, out)
    return out


def _row_batches(pattern: sparse.csr_array) -> list[slice]:
    return batches(pattern.shape[0], 1000 * pattern.nnz / pattern.shape[0], _ROWS_AT_ONCE)
