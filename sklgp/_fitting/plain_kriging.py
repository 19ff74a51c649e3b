"""Plain kriging of the target itself, which stands in wherever another model knows less."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.solver import Solver
from sklgp._solvers.tiles import TileKriging
from sklgp._solvers.tiling import suits_tiles
from sklgp._solvers.trend import Trend, fit_trend
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.parallel import Runner

from .kernel_choice import KernelChoice, KernelChooser
from .kernel_search import KernelSearch

# Enough to average heavy noise, and to screen off the other sites in many columns.
_N_NEIGHBORS = 100
# Up to here, one factorisation costs less than a few hundred queries' own.
MAX_EXACT = 1000
# So many sites set an unknown mean as well as their field lets any do.
_N_SITES_FOR_MEAN = 2000


class LearnedStationary(NamedTuple):
    """A kernel and a trend for the normalised target. With no `n_neighbors`, it is the exact GP."""

    kernel: Kernel
    basis: TrendBasis
    trend: Trend
    n_neighbors: int | None
    is_tiled: bool = False

    def condition(self, data: TrainingData) -> UniversalKriging:
        sites = pooled_sites(self.kernel, self.basis, data).less_trend(self.trend.coefficients)
        solver = _solver(self.kernel, sites, self.n_neighbors)
        if self.is_tiled and isinstance(solver, NeighborKriging):
            solver = TileKriging.like(solver)
        return UniversalKriging(solver, self.basis, self.trend)

    def left_out(self, data: TrainingData, probes: Indices) -> tuple[Floats, Floats]:
        """Return the errors at some rows, each predicted from the others, and their std."""
        rows = data.table(self.basis).less_trend(self.trend.coefficients)
        covariance = covariance_of_kernel(self.kernel, rows.points)
        noise = rows.noise(covariance.noise(rows.points))
        solver = NeighborKriging(covariance, rows.points, rows.targets, noise, _N_NEIGHBORS)
        means, field = solver.leave_one_out(probes)
        return (rows.targets[probes] - means)[:, 0], np.sqrt(field + noise[probes]) + 1e-150


def pooled_sites(kernel: Kernel, basis: TrendBasis, data: TrainingData) -> Sites:
    """Return the sites, with their rows weighed by the noise that a kernel gives them."""
    rows = data.table(basis)
    return rows.pool(data.site_labels, covariance_of_kernel(kernel, rows.points).noise(rows.points))


def _solver(kernel: Kernel, sites: Sites, n_neighbors: int | None) -> Solver:
    covariance = covariance_of_kernel(kernel, sites.points)
    system = (covariance, sites.points, sites.values, sites.noise(covariance.noise(sites.points)))
    return DenseKriging(*system) if n_neighbors is None else NeighborKriging(*system, n_neighbors)


def from_neighbors(solver: Solver) -> NeighborKriging:
    """Return a solver of the same system that can leave sites out."""
    solver = solver.whole
    if isinstance(solver, NeighborKriging):
        return solver
    system = (solver.covariance, solver.points, solver.values, solver.noise)
    return NeighborKriging(*system, _N_NEIGHBORS)


def fit_stationary(
    kernel: Kernel | None,
    data: TrainingData,
    basis: TrendBasis,
    search: KernelSearch,
    rng: np.random.Generator,
) -> tuple[LearnedStationary, bool]:
    """Fit a user's kernel or the default ones, and say whether the search converged."""
    choice = KernelChooser(data.table(basis.as_asked()), data.site_labels, search).choose(
        kernel, rng
    )
    fitted = inflated_kernel(choice, len(data.targets))
    return learn_trend(fitted, data, basis, search.runner), choice.converged


def inflated_kernel(choice: KernelChoice, n_rows: int) -> Kernel:
    """Return the best kernel. A default one gets the variance that new rows will need."""
    if not choice.defaults:
        return choice.kernel
    kernels, (best, *_), *_ = choice.defaults
    best = best.amplified(choice.defaults.inflation(best, n_rows))
    return kernels.kernel(best, all_columns=True)


def learn_trend(
    fitted: Kernel, data: TrainingData, basis: TrendBasis, runner: Runner
) -> LearnedStationary:
    """Complete a fitted kernel with its trend and its way of kriging."""
    sites = pooled_sites(fitted, basis, data)
    n_neighbors = None if len(sites) <= MAX_EXACT else _N_NEIGHBORS
    if not len(basis.as_asked().terms):
        sites = sites.take(np.arange(min(len(sites), _N_SITES_FOR_MEAN)))
    solver = _solver(fitted, sites, n_neighbors)
    trend = fit_trend(solver, sites, runner, basis.intercept_std)
    is_tiled = suits_tiles(sites.points)
    return LearnedStationary(fitted, basis, trend, n_neighbors, is_tiled)
