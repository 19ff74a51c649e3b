"""Nearest neighbours by kd-tree."""

from typing import NamedTuple

import numpy as np

from .kdtree import NearestSearch
from .kdtree_build import Builder, embed
from .typing import Floats, Indices

# A leaf is scanned whole by a vector loop, so it pays to hold a few vectors of points.
_LEAF_SIZE = 40
# Those loops read past the last point, by up to MAX_LANES of src/loops.h.
_PADDING = 8
# The coordinates that are moved between two chances for Ctrl-C.
_BUILD_STEP = 20_000_000


class Holes(NamedTuple):
    """One open ball per query, whose points that query may not use."""

    centers: Floats
    radii: Floats


class KDTree:
    """An exact Euclidean search. Distances that agree to nine digits are ordered by row.

    `nodes` has the columns that kdtree.pxd names, and `boxes` each node's lower and upper corner.
    A node holds a run of `rows`, and the same run of `coordinates`. With an `origin` and a
    `metric`, those are the points as `embed` maps them.
    """

    def __init__(
        self,
        points: Floats,
        leaf_size: int = _LEAF_SIZE,
        origin: Floats | None = None,
        metric: Floats | None = None,
    ) -> None:
        self.n_points, n_dims = points.shape
        self.leaf_size = leaf_size
        self.coordinates = np.zeros(points.size + _PADDING)
        table = self.coordinates[: points.size].reshape(points.shape)
        if origin is None or metric is None:
            table[:] = points
        else:
            embed(np.ascontiguousarray(points), origin, metric.ravel(), table)
        self.rows = np.arange(self.n_points, dtype=np.uint32)
        builder = Builder(self.coordinates, self.rows, n_dims, leaf_size)
        while builder.grow(_BUILD_STEP):
            pass
        self.nodes, self.boxes = builder.finish()

    def leaves(self) -> list[Indices]:
        """Return the rows in each leaf."""
        starts, _, children, *_ = self.nodes.T
        return np.split(self.rows.astype(np.intp), np.sort(starts[children == 0])[1:])

    def query(
        self, queries: Floats, k: int, before: Indices | None = None, holes: Holes | None = None
    ) -> Indices:
        """Return the k nearest rows of each query, nearest first, padded with -1.

        With `before`, query q sees only the rows below ``before[q]``.
        """
        if before is None:
            before = np.full(len(queries), self.n_points, dtype=np.intp)
        out = np.empty((len(queries), k), dtype=np.intp)
        search = NearestSearch(self, k)
        centers, radii = holes or (None, None)
        search.run(np.ascontiguousarray(queries), before, centers, radii, out)
        return out
