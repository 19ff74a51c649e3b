"""Neighbour searches in the metric of a kernel."""

import numpy as np

from sklgp._core.covariance import Covariance
from sklgp._core.kdtree_build import embed
from sklgp._core.neighbors import Holes, KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import nearest_zero
from sklgp._data.inputs import is_numeric_table
from sklgp._utils.parallel import batches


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
    """A scan in the kernel's own distance, for kernels or inputs that have no metric."""

    def __init__(self, points: Floats, covariance: Covariance) -> None:
        self._points = points
        self._covariance = covariance
        self._variance = covariance.variance(points)
        self.cost = (1e3 if is_numeric_table(points) else 1e4) * len(points)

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
        places = np.arange(len(self._points))
        stops = np.full(len(queries), len(places)) if before is None else before
        starts = np.zeros(len(queries), dtype=np.intp) if since is None else since
        for part in batches(len(queries), self.cost):
            span = slice(starts[part].min(), stops[part].max())
            if span.stop <= span.start:
                continue
            shared = self._covariance.cross(queries[part], self._points[span])
            distances = self._variance[span] - 2 * shared
            is_barred = (places[span] < starts[part, None]) | (places[span] >= stops[part, None])
            distances[is_barred] = np.inf
            nearest = np.argsort(distances, kind="stable")[:, :k]
            is_barred = np.take_along_axis(is_barred, nearest, axis=1)
            out[part, : nearest.shape[1]] = np.where(is_barred, -1, span.start + nearest)
        return out


Search = MetricSearch | ObjectSearch


def search_for(points: Floats, covariance: Covariance) -> Search:
    """Return a search for the points that this covariance ties most closely to a query."""
    if is_numeric_table(points):
        return MetricSearch(points, covariance.metric())
    return ObjectSearch(points, covariance)


def nearest_others(search: Search, points: Floats, rows: Indices, count: int) -> Indices:
    """Return the neighbours of some of the searched points, without those points themselves."""
    nearest = search.query(points[rows], count + 1)
    # Each is among its own neighbours, unless that many others lie at the same place.
    itself_last = np.argsort(nearest == rows[:, None], kind="stable")
    return np.take_along_axis(nearest, itself_last[:, :-1], axis=1)
