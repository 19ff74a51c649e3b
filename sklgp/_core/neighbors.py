"""Nearest neighbours by kd-tree."""

from typing import NamedTuple

import numpy as np

from .kdtree import Search, split_level
from .typing import Floats, Indices

# A leaf is scanned whole by a vector loop, so it pays to hold a few vectors of points.
_LEAF_SIZE = 32
# Leaves are padded to whole vectors: MAX_LANES in src/loops.h.
_MAX_LANES = 8
# Padding gets a row number that no search allows.
_NO_ROW = np.iinfo(np.intp).max


class Holes(NamedTuple):
    """One open ball per query, whose points that query may not use."""

    centers: Floats
    radii: Floats


class KDTree:
    """An exact Euclidean search. Distances that agree to nine digits are ordered by row."""

    def __init__(self, points: Floats) -> None:
        points = np.ascontiguousarray(points, dtype=np.float64)
        self.n_points, n_dims = points.shape
        depth = ((self.n_points - 1) // _LEAF_SIZE).bit_length()
        n_leaves = 2**depth
        order = np.arange(self.n_points, dtype=np.uint64)
        self._boxes = np.empty((2 * n_leaves - 1, 2, n_dims))
        for level in range(depth + 1):
            split_level(points, level, order, self._boxes)

        edges = np.arange(n_leaves + 1) * self.n_points // n_leaves
        largest_leaf = np.diff(edges).max()
        width = (largest_leaf + _MAX_LANES - 1) // _MAX_LANES * _MAX_LANES
        places = edges[:-1, None] + np.arange(width)
        rows = order.view(np.intp).take(places, mode="clip")
        self._leaf_points = np.empty((n_leaves, n_dims, width))
        for k in range(n_dims):
            self._leaf_points[:, k] = points[rows, k]
        rows[places >= edges[1:, None]] = _NO_ROW
        self._leaf_rows = rows

        # Each node's lowest row, by which a search with `before` skips whole nodes.
        first_rows = [rows.min(axis=1)]
        while len(first_rows[0]) > 1:
            first_rows.insert(0, first_rows[0].reshape(-1, 2).min(axis=1))
        self._first_rows = np.concatenate(first_rows)

    def query(
        self, queries: Floats, k: int, before: Indices | None = None, holes: Holes | None = None
    ) -> Indices:
        """Return the k nearest rows of each query, nearest first, padded with -1.

        With `before`, query q sees only the rows below ``before[q]``.
        """
        if before is None:
            before = np.full(len(queries), self.n_points, dtype=np.intp)
        out = np.empty((len(queries), k), dtype=np.intp)
        search = Search(
            self._boxes, self._leaf_points, self._leaf_rows, self._first_rows, self.n_points, k
        )
        centers, radii = holes or (None, None)
        search.run(np.ascontiguousarray(queries), before, centers, radii, out)
        return out
