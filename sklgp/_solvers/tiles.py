"""Kriging from tiles: one factorisation for all of a tile's queries, and a smooth blend."""

import numpy as np

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.tile_kriging import add_predictions
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.sites import Sites

from .neighbors import NeighborKriging
from .pooling import pool_labels, pool_rows
from .tiling import DESIGN_SIZE, Plan, Tiling

# A patch needs room for one panel of queries: PANEL in the core's loops.h.
_PANEL = 32


class TileKriging(NeighborKriging):
    """The weighted mean of the posteriors of a query's tiles, with `n_neighbors` points each.

    Means and variances are continuous. Joint errors and the likelihood still come from neighbours.
    """

    search: MetricSearch

    @classmethod
    def like(cls, whole: NeighborKriging) -> "TileKriging":
        """Return the solver of the same system, with points pooled where noise hides them."""
        covariance = whole.covariance
        search = whole.search
        assert isinstance(search, MetricSearch)
        labels = pool_labels(covariance, whole.noise, search)
        if labels is None:
            tiled = cls(covariance, whole.points, whole.values, whole.noise, DESIGN_SIZE, search)
        else:
            pools = pool_rows(Sites.of_rows(whole.points, whole.values, whole.noise), labels, 0.0)
            tiled = cls(covariance, pools.points, pools.targets, pools.known_noise, DESIGN_SIZE)
        tiled._whole = whole
        return tiled

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.search, self.n_neighbors)

    @property
    def cost(self) -> float:
        """That of a query whose tiles are factorised for others too."""
        size = self.n_neighbors
        return (self.covariance.cost(size, 100) / 100 + size * self.values.shape[1]) / 2

    def neighbors(self, queries: Floats) -> Indices:
        """Return the nearest points in the design of each query's main tile."""
        designs = self.tiling.plan(queries).main_designs()
        places = self.search.embed(self.points[designs.ravel()]).reshape(*designs.shape, -1)
        distances = np.linalg.norm(places - self.search.embed(queries)[:, None], axis=2)
        order = np.argsort(np.where(designs < 0, np.inf, distances), kind="stable")
        return np.take_along_axis(designs, order[:, : self.n_neighbors], axis=1)

    def krige_tiles(
        self, queries: Floats, plan: Plan, with_variance: bool, errors: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Do as `predict`, by a plan.

        ``errors[t, i]`` gets the first column's standardised error at point i of design t, given
        the points before it.
        """
        means = np.zeros((len(queries), self.values.shape[1]))
        variances = np.zeros(len(queries))
        size = plan.designs.shape[1]
        patch = self.covariance.patch(self.points, queries, size + _PANEL)
        design_cost = self.covariance.cost(size) + size * size * self.values.shape[1]
        for part, piece in plan.pieces(design_cost, self.cost):
            outputs = (
                variances if with_variance else None,
                None if errors is None else errors[part],
            )
            if not add_predictions(patch, *piece, self.values, self.noise, means, *outputs):
                raise IndefiniteKernelError
        return means, variances

    def predict(self, queries: Floats, with_variance: bool = True) -> tuple[Floats, Floats]:
        return self.krige_tiles(queries, self.tiling.plan(queries), with_variance)
