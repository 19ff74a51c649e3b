"""The wavelet features of one shifted grid, and their values on tiles of points."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sklgp._core.kdtree import split_level
from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import stop_if_cancelled

from .features import Features
from .filters import tables

# Larger tiles meet more features each, and smaller ones spend their time in gathering.
TILE_ROWS = 384


def tiles(points: Floats, max_rows: int = TILE_ROWS) -> Iterator[Indices]:
    """Split the points into compact groups, the leaves of a kd-tree."""
    depth = ((len(points) - 1) // max_rows).bit_length()
    order = np.arange(len(points), dtype=np.uint64)
    boxes = np.empty((2 ** (depth + 1) - 1, 2, points.shape[1]))
    for level in range(depth + 1):
        split_level(points, level, order, boxes)
    for rows in np.split(order.view(np.intp), np.arange(1, 2**depth) * len(points) >> depth):
        stop_if_cancelled()
        if len(rows):
            yield rows


@dataclass
class Basis:
    """Every feature that reaches a box from zero to `extents`, whose longest side is 1.

    Level j has cells of side ``2 ** -(j + 1)``, which start `shift` coarsest cells before the box.
    Points have ``n_terms * len(extents)`` columns, and each term has features of its own.
    `Features` describes their order.
    """

    taps: Floats
    extents: Floats
    n_terms: int
    n_levels: int
    shift: Floats

    def __post_init__(self) -> None:
        self.steps = 0.5 ** np.arange(1, self.n_levels + 1)
        self._origin = -self.shift / 2
        first_cells = np.floor(-self._origin / self.steps[:, None]).astype(np.intp)
        last_cells = np.floor((self.extents - self._origin) / self.steps[:, None]).astype(np.intp)
        self._firsts = first_cells - len(self.taps) + 2
        self.shapes = 2 * (last_cells - self._firsts + 1)
        self.offsets = np.append(0, np.cumsum(self.n_terms * self.shapes.prod(axis=1)))
        self.size = int(self.offsets[-1])

    def _features(self) -> Features:
        windows = tables(tuple(self.taps)).windows
        return Features(
            windows, self._origin, self._firsts, self.shapes, self.offsets, self.n_terms
        )

    def centers(self, level: int, axis: int) -> Floats:
        """Return where the energy of each place along an axis is centred."""
        places = np.arange(self.shapes[level, axis])
        cells = self._firsts[level, axis] + places // 2
        within = tables(tuple(self.taps)).centers[places % 2]
        return self._origin[axis] + self.steps[level] * (cells + within)

    def places(self, features: Indices) -> Indices:
        """Return the level, the term and the place on each axis of some features."""
        levels = np.searchsorted(self.offsets, features, side="right") - 1
        out = np.empty((len(features), 2 + len(self.extents)), dtype=np.intp)
        rest = features - self.offsets[levels]
        for axis in range(len(self.extents) - 1, -1, -1):
            rest, out[:, 2 + axis] = np.divmod(rest, self.shapes[levels, axis])
        out[:, 0] = levels
        out[:, 1] = rest
        return out

    def energies(self, points: Floats, weights: Floats) -> Floats:
        """Return each feature's sum of squares over the points, plain and weighted."""
        out = np.zeros((2, self.size))
        features = self._features()
        for part in self._parts(len(points)):
            features.add_energies(points[part], weights[part], out)
        return out

    def combine(self, points: Floats, values: Floats, squared: bool = False) -> Floats:
        """Return each level's sum of values times features, with shape (levels, points)."""
        out = np.empty((self.n_levels, len(points)))
        features = self._features()
        for part in self._parts(len(points)):
            sums = np.zeros((self.n_levels, part.stop - part.start))
            features.combine(points[part], values, squared, sums)
            out[:, part] = sums
        return out

    def missing_variance(self, points: Floats, variances: Floats) -> Floats:
        """Return what the features that miss the box would add, were they like their nearest."""
        out = np.zeros(len(points))
        features = self._features()
        for part in self._parts(len(points)):
            features.combine_missing(points[part], variances, out[part])
        return out

    def _parts(self, n_points: int) -> Iterator[slice]:
        per_point = self.n_levels * self.n_terms * (2 * len(self.taps)) ** len(self.extents)
        size = max(1, 10**8 // per_point)
        for start in range(0, n_points, size):
            stop_if_cancelled()
            yield slice(start, min(start + size, n_points))

    def blocks(
        self,
        points: Floats,
        places: Indices,
        extra: Floats,
        scales: Floats | None = None,
        max_rows: int = TILE_ROWS,
    ) -> Iterator[tuple[Indices, Indices, Floats]]:
        """Yield each tile's rows, the listed features that reach it, and their values there.

        The columns of `extra` count as further features, after the listed ones. Values have
        shape (features, rows), are multiplied by `scales`, and last until the next tile.
        """
        features = self._features()
        n_extra = extra.shape[1]
        scales = np.ones(len(points)) if scales is None else scales
        buffer = np.empty((len(places) + n_extra) * min(max_rows, len(points)))
        for rows in tiles(points, max_rows):
            active = np.empty(len(places) + n_extra, dtype=np.intp)
            block = buffer[: len(active) * len(rows)].reshape(len(active), len(rows))
            count = features.fill(points[rows], scales[rows], places, active, block)
            active[count : count + n_extra] = len(places) + np.arange(n_extra)
            block[count : count + n_extra] = extra[rows].T * scales[rows]
            yield rows, active[: count + n_extra], block[: count + n_extra]
