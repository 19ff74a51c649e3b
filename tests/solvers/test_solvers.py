"""Dense and neighbour kriging, through their one interface."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern

from common import KERNELS, dense_kriging, make_data
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.columns import Rows
from sklgp._data.labels import label_sites
from sklgp._data.sites import Sites
from sklgp._data.trend_basis import TrendBasis
from sklgp._predictive.joint import covariance_of
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.leave_out import solve_within
from sklgp._solvers.low_rank import low_rank_kriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.tiles import TileKriging
from sklgp._solvers.trend import fit_trend
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.parallel import Runner

SOLVERS = {
    "dense": DenseKriging,
    "neighbors": partial(NeighborKriging, n_neighbors=1000),
    "tiles": partial(TileKriging, n_neighbors=1000),
}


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


@pytest.mark.parametrize("name", ["two_terms", "rotated"])
@pytest.mark.parametrize("size", [1, 7, 40, 90])
def test_designs_of_any_size_equal_dense_kriging(instruction_set, name, size):
    """Small ones run side by side in vector lanes. Some here are cut short."""
    kernel, (X, y), (Z, _) = KERNELS[name], make_data(120, 3), make_data(11, 3, seed=1)
    solver = solver_of("neighbors", kernel, Sites.of_rows(X, y[:, None], np.full(120, 0.01)))
    designs = solver.search.query(Z, size)
    designs[::3, size // 2 + 1 :] = -1
    errors = np.zeros((11, size, 1))
    found = solver.krige(Z, designs, errors)
    for query, rows, own_errors, mean, variance in zip(Z, designs, errors, *found, strict=True):
        rows = rows[rows >= 0]
        expected = dense_kriging(kernel, X[rows], y[rows], query[None], 0.01)
        assert_allclose(mean, expected[0], atol=1e-10)
        assert_allclose(variance + solver.covariance.white, expected[1][0, 0], rtol=1e-10)
        factor = np.linalg.cholesky(kernel(X[rows]) + 0.01 * np.eye(len(rows)))
        assert_allclose(own_errors[: len(rows), 0], np.linalg.solve(factor, y[rows]), atol=1e-9)


@pytest.mark.parametrize("kernel", [RBF(0.4), Matern(1.5, nu=2.5)])
def test_pivots_come_within_their_tolerance_of_the_exact_posterior(instruction_set, kernel):
    (X, y), Z = make_data(400, noise=0.1), make_data(30, seed=1)[0] * 1.4 - 0.2
    noise = np.linspace(0.005, 0.02, 400)
    system = (covariance_of_kernel(kernel, X), X, y[:, None], noise)
    mean, covariance = dense_kriging(kernel, X, y, Z, noise)
    variance = np.diag(covariance)
    for tolerance in (1e-1, 1e-3):
        solver = low_rank_kriging(*system, 380, tolerance)
        found = solver.predict(Z)
        assert len(solver.points) < (150 if tolerance == 0.1 else 380)
        assert ((found[0][:, 0] - mean) ** 2 < 2 * tolerance * variance).all()
        assert_allclose(found[1], variance, rtol=tolerance)


def test_a_rough_kernel_gets_no_pivots():
    X, y = make_data(400)
    system = (covariance_of_kernel(Matern(nu=0.5), X), X, y[:, None], np.full(400, 0.01))
    assert low_rank_kriging(*system, 300, 0.1) is None
