"""Tiles against dense algebra, and against their definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import KERNELS, dense_kriging, make_data, random_field, rmse
from sklgp._covariance.gibbs_parts import adapt_kernel
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.tiles import TileKriging
from sklgp._solvers.tiling import NEARBY_WEIGHT, surroundings
from sklgp.kernels import Gibbs

ROUGH = Matern(0.3, nu=0.5) + WhiteKernel(1e-3)


def tiled(kernel, X, y, size=30):
    covariance = covariance_of_kernel(kernel, X)
    return TileKriging(covariance, X, y.reshape(len(X), -1), covariance.noise(X) + 0.01, size)


def with_gap(n_rows, n_columns=2):
    X, y = make_data(n_rows, max(n_columns, 2))
    is_kept = np.linalg.norm(X[:, :n_columns] - 0.5, axis=1) > 0.25
    return np.ascontiguousarray(X[is_kept, :n_columns]), y[is_kept]


@pytest.mark.parametrize("name", [*KERNELS, "gibbs"])
def test_the_blend_of_dense_posteriors(instruction_set, name):
    (X, y), rng = with_gap(300, 3), np.random.default_rng(0)
    # The first lie in one tile, so that they fill more than a panel.
    Z = np.vstack([0.4 + rng.random((45, 3)) / 100, rng.uniform(-0.5, 1.5, (6, 3))])
    kernel = KERNELS.get(name)
    if kernel is None:
        kernel = adapt_kernel(Gibbs(0.5), X)
        kernel = kernel.clone_with_theta(kernel.theta + rng.normal(0, 0.2, kernel.n_dims))
    y = np.column_stack([y, X[:, 2]])
    solver = tiled(kernel, X, y)
    plan = solver.tiling.plan(Z)
    means, variances = np.zeros((len(Z), 2)), np.zeros(len(Z))
    for tile, design in enumerate(plan.designs):
        rows, own = design[design >= 0], plan.owners == tile
        members, weights = plan.members[own], plan.weights[own]
        mean, covariance = dense_kriging(kernel, X[rows], y[rows], Z[members], 0.01)
        means[members] += weights[:, None] * mean
        variances[members] += weights * np.diag(covariance)
    found = solver.predict(Z)
    assert_allclose(found[0], means, atol=1e-8)
    assert_allclose(found[1] + solver.covariance.noise(Z), variances, rtol=1e-8)


@pytest.mark.parametrize("n_columns", [1, 2, 3, 4])
def test_a_design_holds_every_site_that_its_tile_has_a_share_in(n_columns):
    X, y = with_gap(1500, n_columns)
    solver = tiled(ROUGH, X, y)
    plan = solver.tiling.plan(X)
    assert_allclose(np.bincount(plan.members, plan.weights), 1)
    assert len(plan.designs) > 30
    assert (plan.designs[plan.owners] == plan.members[:, None]).any(axis=1).all()
    for design in plan.designs:
        assert (np.diff(design[design >= 0]) > 0).all()


def test_means_and_variances_are_continuous():
    """A jump would not shrink with the step."""
    solver = tiled(ROUGH, *with_gap(1500))
    steps = []
    for n_steps in (4000, 40000):
        line = np.linspace([-3, -2.1], [4, 3.2], n_steps)
        steps.append([np.abs(np.diff(part.ravel())).max() for part in solver.predict(line)])
    assert (np.divide(*steps) > 7).all()


def test_a_query_does_not_depend_on_the_others(instruction_set):
    solver, (Z, _) = tiled(KERNELS["rotated"], *with_gap(600, 3)), make_data(300, 3, seed=1)
    together = solver.predict(Z)
    for part in (slice(7, 8), slice(None, None, -3)):
        for alone, whole in zip(solver.predict(Z[part].copy()), together, strict=True):
            assert_array_equal(alone, whole[part])


@pytest.mark.parametrize("layout", ["wild entry", "far clusters", "flat", "one place"])
def test_awkward_sites_are_predicted_as_by_the_exact_gp(layout):
    X, y = make_data(400)
    if layout == "wild entry":
        X[0] = 1e30
    elif layout == "far clusters":
        X[::2] += 1e7
    else:
        X[:, layout == "flat" :] = 0.3
    kernel = Matern(0.2) + WhiteKernel(0.01)
    covariance = covariance_of_kernel(kernel, X)
    whole = NeighborKriging(covariance, X, y[:, None], covariance.noise(X))
    Z = X[1:40] + 0.01
    mean, exact = dense_kriging(kernel, X, y, Z, 0)
    found, variances = TileKriging.like(whole).predict(Z)
    assert (np.abs(found[:, 0] - mean) < 0.3 * np.sqrt(np.diag(exact) - 0.01)).all()
    assert_allclose(variances, np.diag(exact) - 0.01, rtol=0.1)


def test_pools_bring_heavy_noise_near_the_exact_gp(monkeypatch):
    monkeypatch.setattr("sklgp._solvers.pooling._LEAST_POOLS", 50)
    rng = np.random.default_rng(0)
    X = rng.random((1550, 2))
    y = random_field(X, rng, 1.0, 2.5) + 2 * rng.standard_normal(1550)
    kernel = Matern(1.0, nu=2.5) + WhiteKernel(4.0)
    (Z, X), y = np.split(X, [50]), y[50:]
    mean, covariance = dense_kriging(kernel, X, y, Z, 0)
    std = np.sqrt(np.diag(covariance) - 4)
    unpooled = tiled(kernel, X, y, 112)
    pooled = TileKriging.like(unpooled)
    assert len(pooled.points) < 200
    assert pooled.whole is unpooled
    found, variances = pooled.predict(Z)
    assert (
        rmse(found[:, 0] / std, mean / std)
        < 0.2
        < rmse(unpooled.predict(Z)[0][:, 0] / std, mean / std)
    )
    assert_allclose(np.sqrt(variances), std, rtol=0.05)


def test_surroundings_follow_their_formula(instruction_set):
    (X, y), (Z, _) = with_gap(600), make_data(40, seed=1)
    solver = tiled(ROUGH, X, y, 60)
    plan = solver.tiling.plan(Z)
    gaps, averages = surroundings(solver.search, X, Z, plan, y[plan.designs, None])
    expected = np.zeros((2, 40))
    for design, query, weight in zip(plan.designs[plan.owners], *plan[2:4], strict=True):
        rows = design[design >= 0]
        (distances,) = cdist(Z[[query]], X[rows]) / 0.3

        def shares(radius, distances=distances):
            return np.maximum(1 - (distances / radius) ** 2, 0) ** 2 / NEARBY_WEIGHT

        radius = brentq(lambda radius, shares=shares: shares(radius).sum() - 1, 1e-6, 100)
        expected[:, query] += weight * np.array([distances.min(), shares(radius) @ y[rows]])
    assert_allclose([gaps, averages[:, 0]], expected, atol=1e-5)
