"""Neighbour searches in the metric of a kernel."""

import numpy as np

from sklgp._core.covariance import Covariance
from sklgp._core.kdtree_build import embed
from sklgp._core.neighbors import Holes, KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import nearest_zero
from sklgp._data.inputs import is_numeric_table


class MetricSearch:
    """Nearest neighbours after a linear map, which is a diagonal or a square matrix."""

    def __init__(self, points: Floats, metric: Floats) -> None:
        self._origin = nearest_zero(points)[0]
        self._metric = metric
        self.tree = KDTree(points, origin=self._origin, metric=metric)
        n_dims = points.shape[1]
        # A tree prunes less with every dimension, down to a scan of all points.
        self.cost = n_dims * min(len(points), 200 * 2.0 ** min(n_dims, 30)) * 4

    def embed(self, points: Floats) -> Floats:
        """Return points in the coordinates where distances, and so holes, are measured."""
        out = np.empty(points.shape)
        embed(np.ascontiguousarray(points), self._origin, self._metric.ravel(), out)
        return out

    def embed_steps(self, steps: Floats) -> Floats:
        """Return differences between points in those coordinates."""
        return steps * self._metric if self._metric.ndim == 1 else steps @ self._metric.T

    def distances(self, first: Floats, second: Floats) -> Floats:
        """Return the distance between each pair of rows."""
        return np.hypot.reduce(np.abs(self.embed(first) - self.embed(second)), axis=1)

    def query(
        self, queries: Floats, k: int, before: Indices | None = None, holes: Holes | None = None
    ) -> Indices:
        """Return neighbours as `KDTree.query` does."""
        return self.tree.query(self.embed(queries), k, before, holes)


class ObjectSearch:
    """A scan in the kernel's own distance, for inputs that are not vectors."""

    def __init__(self, points: Floats, covariance: Covariance) -> None:
        self._points = points
        self._covariance = covariance
        self._variance = covariance.variance(points)
        self.cost = 1e4 * len(points)

    def query(
        self,
        queries: Floats,
        k: int,
        before: Indices | None = None,
        holes: None = None,
        since: Indices | None = None,
    ) -> Indices:
        """Return neighbours as `KDTree.query` does, and none below a query's entry of `since`."""
        out = np.full((len(queries), k), -1, dtype=np.intp)
        for q in range(len(queries)):
            first = 0 if since is None else since[q]
            allowed = slice(first, len(self._points) if before is None else before[q])
            if allowed.stop > first:
                shared = self._covariance.cross(queries[q : q + 1], self._points[allowed])[0]
                nearest = np.argsort(self._variance[allowed] - 2 * shared, kind="stable")[:k]
                out[q, : len(nearest)] = first + nearest
        return out


Search = MetricSearch | ObjectSearch


def search_for(points: Floats, covariance: Covariance) -> Search:
    """Return a search for the points that this covariance ties most closely to a query."""
    if is_numeric_table(points):
        return MetricSearch(points, covariance.metric())
    return ObjectSearch(points, covariance)


class PredecessorSearch:
    """Finds each point's nearest predecessors in its own run, which begins at its `starts`."""

    def __init__(self, points: Floats, covariance: Covariance, starts: Indices) -> None:
        self._points = points
        self._starts = starts
        self._search = search_for(points, covariance)
        self.cost = self._search.cost
        if starts.any() and isinstance(self._search, MetricSearch):
            # One more coordinate sets the runs further apart than any two points of one.
            places = self._search.embed(points)
            gap = 1 + 2 * np.ptp(places, axis=0).sum()
            self._points = np.column_stack([places, gap * starts])
            self._search = MetricSearch(self._points, np.ones(self._points.shape[1]))

    def query(self, part: slice, k: int) -> Indices:
        """Return the neighbours of consecutive points, as `KDTree.query` does."""
        rows = np.arange(part.start, part.stop)
        if isinstance(self._search, ObjectSearch):
            return self._search.query(self._points[part], k, rows, since=self._starts[part])
        nearest = self._search.query(self._points[part], k, rows)
        return np.where(nearest < self._starts[part, None], -1, nearest)


def nearest_others(search: Search, points: Floats, rows: Indices, count: int) -> Indices:
    """Return the neighbours of some of the searched points, without those points themselves."""
    nearest = search.query(points[rows], count + 1)
    # Each is among its own neighbours, unless that many others lie at the same place.
    itself_last = np.argsort(nearest == rows[:, None], kind="stable")
    return np.take_along_axis(nearest, itself_last[:, :-1], axis=1)
