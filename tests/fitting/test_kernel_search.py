"""Each step of the search for a kernel, on data that need it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import make_data, random_field
from sklgp import KrigingRegressor
from sklgp._data.sites import Sites
from sklgp._fitting import kernel_choice
from sklgp._fitting.budgets import GAP_TILT, THOROUGH
from sklgp._fitting.kernel_choice import KernelChooser
from sklgp._fitting.kernel_search import Families, KernelSearch
from sklgp._fitting.optimize import Optimizer
from sklgp._utils.parallel import Runner
from sklgp.metrics import interval_coverage


def choose(X, y, kernel=None, terms=None, budget=THOROUGH, families=None):
    rows = Sites.of_rows(X, y[:, None], np.full(len(y), 1e-10), terms)
    search = KernelSearch(budget, Optimizer("fmin_l_bfgs_b", 0), Runner())
    chooser = KernelChooser(rows, np.arange(len(y)), search)
    return chooser.choose(kernel, np.random.default_rng(0), families)


def log_likelihood(kernel, X, y):
    covariance = kernel(X)
    return -(y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]) / 2


def two_scales(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 2))
    y = 0.5 * random_field(X, rng, 0.02, 2.5) + 2 * random_field(X, rng, 0.5, 1.5)
    return X, y - y.mean() + rng.normal(0, 0.02, n_rows)


@pytest.mark.parametrize("nu", [0.5, 1.5, np.inf])
def test_the_family_is_found(nu):
    rng = np.random.default_rng(0)
    X = rng.random((500, 2))
    y = np.linalg.cholesky((Matern(0.2, nu=nu) + WhiteKernel(1e-5))(X)) @ rng.normal(size=500)
    assert choose(X, y, families=Families(two_scales=False)).defaults.candidates[0].nu == nu


def test_a_field_with_two_scales_gets_both():
    X, y = two_scales(1200, 0)
    one_scale = choose(X, y, families=Families(two_scales=False)).kernel
    assert log_likelihood(choose(X, y).kernel, X, y) > log_likelihood(one_scale, X, y) + 10


def test_a_tilt_makes_the_kernel_serve_a_sparse_sample_better():
    X, y = two_scales(6000, 1)
    kernel = 1.0 * Matern(0.1, nu=2.5) + WhiteKernel(0.01)
    plain = choose(X, y, kernel).kernel
    tilted = choose(X, y, kernel, budget=THOROUGH._replace(tilt=GAP_TILT)).kernel
    sparse = X[:200], y[:200]
    assert log_likelihood(tilted, *sparse) > log_likelihood(plain, *sparse) + 1


def test_a_short_range_is_not_taken_for_noise():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 1))
    y = np.sin(900 * X[:, 0]) + rng.normal(0, 0.05, 1500)
    assert_allclose(choose(X, y).kernel.k2.noise_level, 0.05**2, rtol=0.3)


def test_neighbours_are_found_again_in_the_fitted_metric():
    rng = np.random.default_rng(0)
    X = rng.random((1200, 3))
    true = 1.0 * Matern([0.01, 3, 3], nu=2.5) + WhiteKernel(0.01)
    y = np.linalg.cholesky(true(X)) @ rng.normal(size=1200)
    found = choose(X, y, 1.0 * Matern([0.1, 0.1, 0.1], nu=2.5) + WhiteKernel(0.1)).kernel
    assert log_likelihood(found, X, y) > log_likelihood(true, X, y) - 1


@pytest.mark.parametrize("kernel", [None, 1.0 * Matern(0.05) + WhiteKernel(1.0)])
def test_the_trend_and_the_kernel_gain_from_being_fitted_in_turns(kernel, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.random((250, 2))
    field = random_field(X, rng, 0.15, 3.5)
    covariate = field + 0.3 * random_field(X, rng, 0.02, 0.5)
    y = field + 2 * covariate + rng.normal(0, 0.003, 250)
    terms = np.column_stack([np.ones(250), covariate])

    def likelihood_of_the_fit():
        fitted = choose(X, y, kernel, terms).kernel
        weighted = np.linalg.solve(fitted(X), terms)
        coefficients = np.linalg.solve(terms.T @ weighted, weighted.T @ y)
        return log_likelihood(fitted, X, y - terms @ coefficients)

    in_turns = likelihood_of_the_fit()
    monkeypatch.setattr(kernel_choice, "_SETTLED", np.inf)
    assert in_turns > likelihood_of_the_fit() + 1


@pytest.mark.parametrize(("n_rows", "n_columns"), [(8, 2), (30, 4)])
def test_a_few_rows_do_not_make_the_exact_model_too_sure(n_rows, n_columns):
    coverage = []
    for seed in range(40):
        X, y = make_data(n_rows, n_columns, seed=seed)
        Z, z = make_data(200, n_columns, seed=100 + seed)
        coverage.append(interval_coverage(z, *KrigingRegressor().fit(X, y).predict(Z, True)))
    assert np.mean(coverage) > 0.92
