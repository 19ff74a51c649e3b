"""The sites that the local model conditions on, and its solvers for them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.search import MetricSearch, Search, search_for
from sklgp._covariance.term_search import search_by_term
from sklgp._data.sites import Sites
from sklgp._data.trend_basis import TrendBasis
from sklgp._solvers.backed import BackedKriging
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.pooling import pool_labels, pool_rows
from sklgp._solvers.tiles import TileKriging
from sklgp._solvers.trend import Trend, fit_trend
from sklgp._utils.parallel import Runner
from sklgp._utils.repeated import compact

from .designs import Design

# So many sites set the mean to 2% of their spread, or as well as their field lets any do.
_N_SITES_FOR_MEAN = 3000


def dense_twin(solver: NeighborKriging, earlier: DenseKriging | None = None) -> DenseKriging:
    """Return the exact solver of the same system."""
    return DenseKriging(
        solver.covariance, solver.points, solver.values, solver.noise, earlier=earlier
    )


@dataclass(frozen=True)
class Field:
    """The sites, the one that each row belongs to, and a search in the leading kernel's metric.

    With `has_pools`, some sites stand for up to `most_pooled` that noise hides from each other.
    """

    sites: Sites
    labels: Indices
    search: Search
    most_pooled: float
    has_pools: bool = False

    @classmethod
    def of_rows(
        cls,
        kernel: Kernel,
        rows: Sites,
        labels: Indices,
        design: Design,
        most_pooled: float = np.inf,
    ) -> "Field":
        """Pool the rows by their precision under a kernel."""
        covariance = covariance_of_kernel(kernel, rows.points)
        white = compact(covariance.noise(rows.points))
        sites = rows.pool(labels, white)
        search = (search_by_term if design.by_term else search_for)(sites.points, covariance)
        if design.method == "tiles" and isinstance(search, MetricSearch):
            noise = sites.noise_view(compact(covariance.noise(sites.points)))
            pools = pool_labels(covariance, noise, search, most_pooled)
            if pools is not None:
                labels = pools[labels]
                del sites, search, noise, pools
                sites = pool_rows(rows, labels, white)
                return cls(
                    sites, labels, search_for(sites.points, covariance), most_pooled, has_pools=True
                )
        return cls(sites, labels, search, most_pooled)

    @cached_property
    def _values(self) -> Floats:
        return self.sites.values

    def trend(self, kernel: Kernel, design: Design, basis: TrendBasis, runner: Runner) -> Trend:
        """Return the coefficients of the sites' terms."""
        field = self
        sites = self.sites
        if not sites.terms.size:
            return Trend.none(sites.n_targets)
        if not len(basis.as_asked().terms) and len(sites) > _N_SITES_FOR_MEAN:
            sites = sites.take(np.arange(_N_SITES_FOR_MEAN))
            search = search_for(sites.points, covariance_of_kernel(kernel, sites.points))
            field = replace(self, sites=sites, search=search)
        (nearby,) = field.solvers([kernel], design._replace(n_base=0))
        solver = dense_twin(nearby) if design.method == "all" else nearby
        return fit_trend(solver, sites, runner, basis.intercept_std)

    def less_trend(self, trend: Trend) -> "Field":
        return replace(self, sites=self.sites.less_trend(trend.coefficients))

    def solvers(self, kernels: list[Kernel], design: Design) -> list[NeighborKriging]:
        """Return a solver for each kernel."""
        sites = self.sites
        kind = TileKriging if design.method == "tiles" else NeighborKriging
        solvers = []
        for kernel in kernels:
            covariance = covariance_of_kernel(kernel, sites.points)
            noise = sites.noise_view(compact(covariance.noise(sites.points)))
            system = (covariance, sites.points, self._values, noise)
            nearby = (*system, design.n_neighbors, self.search)
            solvers.append(
                BackedKriging(*nearby, design.n_base) if design.n_base else kind(*nearby)
            )
        return solvers
