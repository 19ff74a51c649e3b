"""Dense and neighbour kriging, through their one interface."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from common import KERNELS, dense_kriging, make_data
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.columns import Rows
from sklgp._data.labels import label_sites
from sklgp._data.sites import Sites
from sklgp._data.trend_basis import TrendBasis
from sklgp._predictive.joint import covariance_of
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.leave_out import solve_within
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.trend import fit_trend
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.parallel import Runner

SOLVERS = {"dense": DenseKriging, "neighbors": partial(NeighborKriging, n_neighbors=1000)}


def solver_of(kind, kernel, sites):
    covariance = covariance_of_kernel(kernel, sites.points)
    noise = sites.noise(covariance.noise(sites.points))
    return SOLVERS[kind](covariance, sites.points, sites.values, noise)


@pytest.mark.parametrize("name", ["rotated", "product"])
@pytest.mark.parametrize("kind", SOLVERS)
def test_pooled_sites_give_the_universal_kriging_of_their_rows(kind, name):
    kernel, rng = KERNELS[name], np.random.default_rng(0)
    X, Z = rng.random((25, 3))[rng.integers(25, size=50)], rng.random((9, 3))
    rows, queries = Rows(X, rng.random((50, 1))), Rows(Z, rng.random((9, 1)))
    y, known = rng.standard_normal((50, 2)), rng.choice([0, 0.3], 50)
    basis = TrendBasis.from_rows(rows, "linear")
    white = covariance_of_kernel(kernel, X).noise(X)
    sites = Sites.of_rows(X, y, known, basis(rows)).pool(label_sites(X), white)
    posterior = UniversalKriging.condition(solver_of(kind, kernel, sites), sites, basis, Runner())

    mean, covariance = dense_kriging(kernel, X, y, Z, known, basis(rows), basis(queries))
    marginals = posterior.marginals(queries, include_noise=True, with_spread=True)
    assert_allclose(marginals.mean(), mean, atol=1e-9)
    assert_allclose(marginals.total_std()[:, 1] ** 2, np.diag(covariance), rtol=1e-9)
    joint = posterior.joint(queries, include_noise=True, runner=Runner())
    # Errors that are drawn in sequence take the earlier ones as slightly noisy.
    tolerance = 1e-10 if kind == "dense" else 1e-4
    assert_allclose(covariance_of(joint)[..., 1], covariance, atol=tolerance)


def test_the_trend_from_neighbours_is_near_the_exact_one():
    kernel, (X, y) = KERNELS["matern12"], make_data(700, 3)
    terms = np.column_stack([np.ones(700), np.cos(9 * X[:, 2])])
    sites = Sites.of_rows(X, y[:, None], np.zeros(700), terms)
    weighted = np.linalg.solve(kernel(X), terms)
    covariance = np.linalg.inv(terms.T @ weighted)
    std = np.sqrt(np.diag(covariance))
    found = fit_trend(solver_of("neighbors", kernel, sites), sites, Runner())
    assert (np.abs(found.coefficients[:, 0] - covariance @ weighted.T @ y) < 0.1 * std).all()
    assert_allclose(np.linalg.norm(found.root, axis=1), std, rtol=0.1)


def test_hidden_rows_are_predicted_as_by_a_refit():
    kernel, (X, y) = KERNELS["rbf"], make_data(30, 3)
    precision = np.linalg.inv(kernel(X))
    is_hidden = np.random.default_rng(0).random((12, 30)) < 0.1
    is_hidden[0] = False
    duals = np.broadcast_to((precision @ y)[:, None], (12, 30, 1))
    errors = solve_within(precision, is_hidden, duals)[..., 0]
    assert not errors[~is_hidden].any()
    for hidden, found in zip(is_hidden[1:], errors[1:], strict=True):
        mean = dense_kriging(kernel, X[~hidden], y[~hidden], X, 0)[0]
        assert_allclose(found[hidden], (y - mean)[hidden], atol=1e-10)
