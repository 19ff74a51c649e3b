"""One stationary GP on a sample of the rows, which tells the chains where to start."""

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.labels import label_sites, shuffled_sites
from sklgp._data.sites import Sites
from sklgp._fitting.budgets import QUICK
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.kernel_search import KernelFit, KernelSearch
from sklgp._solvers.dense import DenseKriging

# The exact likelihood of so many rows takes about a millisecond, and a start needs no more.
N_START_ROWS = 256
START_BUDGET = QUICK.exact_up_to(N_START_ROWS)
# In log likelihood per row. The chains round the start and then leave it, so it can be rough.
_START_TOLERANCE = 1e-3
# From here on, idle columns can hide the ones that matter from a search that starts with all.
_MANY_COLUMNS = 6
# A row with more noise than this counts for nothing, and its square would overflow.
_LARGEST_NOISE = 1e100


def fit_stationary(
    kernel: Kernel | None, rows: Sites, search: KernelSearch, rng: np.random.Generator
) -> KernelFit:
    """Fit a user's kernel or, without one, a Gaussian kernel with noise, to rows in random order.

    The first rows are enough, unless all of them show a signal in what those take for noise.
    """
    sample = rows.take(np.arange(min(len(rows), N_START_ROWS)))
    sites = sample.pool_equals(label_sites(sample.points))
    if kernel is not None:
        return search.fit_given(kernel, sites, rng)
    variance = float(np.mean(sample.targets**2))
    kernels = DefaultKernels(sites.points, variance, on_sphere=False, rotate=False)
    likelihood = search.pilot_likelihood(kernels, sites)
    starts = kernels.starts(np.inf, likelihood)
    if kernels.n_dims >= _MANY_COLUMNS:
        starts.append(kernels.best_single_column(np.inf, likelihood))
    starts += search.restarts(kernels, starts[0], rng)
    fits = search.fit_each(kernels, starts, likelihood, _START_TOLERANCE)
    best = search.believed(kernels, fits, likelihood, _START_TOLERANCE)[0]
    if len(rows) > len(sample):
        shuffled = rows.pool_equals(shuffled_sites(rows.points, rng))
        likelihood = search.pilot_likelihood(kernels, shuffled)
        (best,) = kernels.score([best], likelihood)
    best = search.checked(kernels, best, likelihood, _START_TOLERANCE)
    return KernelFit(kernels.kernel(best, all_columns=True))


def leave_one_out_error(kernel: Kernel, rows: Sites) -> float:
    """Return the mean squared error of predicting each row from the others."""
    covariance = covariance_of_kernel(kernel, rows.points)
    noise = np.minimum(rows.noise(covariance.noise(rows.points)), _LARGEST_NOISE)
    solver = DenseKriging(covariance, rows.points, rows.targets, noise)
    errors = solver.dual[:, 0] / np.diag(solver.precision())
    return float(np.mean(errors**2))
