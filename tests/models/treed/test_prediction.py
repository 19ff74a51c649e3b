"""Predictions against dense algebra on the kept draws, and against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.gaussian_process.kernels import ConstantKernel as C

from common import make_data, rmse, truth
from sklgp import TreedGPRegressor

QUICK = {"n_chains": 2, "n_burn": 16, "n_draws": 12, "n_trees": 6}
X, y = make_data(90, noise=0.1)
y = y + 3 * (X[:, 1] > 0.55)
Z = make_data(150, seed=1)[0] * 1.2 - 0.1


def rows_by_leaf(rules, table):
    places = np.cumsum(rules.left < 0) - 1
    return {places[node]: rows for node, rows in rules.descend(table) if rules.left[node] < 0}


def routed(model, draw):
    """Return the places by which a draw routes the queries: their own, or nearby rows'."""
    hedge = model._learned[0].hedge
    if hedge is None or hedge.picks[draw] < 0:
        return Z
    squares = (((Z[:, None] - X) * hedge.metric) ** 2).sum(axis=2)
    nearest = np.argsort(squares, axis=1)[:, :8]
    ends = np.cumsum(1 / np.take_along_axis(squares, nearest, axis=1), axis=1)
    picked = (ends > hedge.picks[draw] * ends[:, -1:]).argmax(axis=1)
    return np.where(hedge.metric > 0, X[nearest[np.arange(len(Z)), picked]], Z)


def dense_draw(model, draw):
    """Return a draw's mean, covariance with noise and degrees of freedom, by the textbook."""
    mixture = model._posteriors[0].source
    rules, leaves = model._learned[0].trees[draw]
    sites = mixture.sites
    columns = mixture.units.columns
    members = rows_by_leaf(rules, mixture.table)
    mean, degrees, covariance = np.empty(len(Z)), np.empty(len(Z)), np.zeros((len(Z), len(Z)))
    for leaf, queries in rows_by_leaf(rules, routed(model, draw)).items():
        rows, factors, n = members[leaf], leaves.factors[leaf], len(members[leaf])
        points = np.vstack([sites.points[rows], columns.points(Z[queries])])
        points = points @ factors[:, None] if model.single_index else points * factors
        basis = np.vstack([sites.terms[rows], columns.basis(Z[queries])])
        joint = 2 + 0.5 * basis @ basis.T + leaves.own_noise[leaf] * np.eye(len(points))
        joint += factors.any() * Matern(nu=leaves.nus[leaf])(points)
        joint[:n, :n] += np.diag(leaves.per_known_noise[leaf] * sites.known_noise[rows])
        weights, values = np.linalg.solve(joint[:n, :n], joint[:n, n:]), sites.targets[rows, 0]
        variance, degrees[queries] = leaves.variances[leaf], np.inf
        if not leaves.per_known_noise[leaf]:
            prior = 6 if factors.any() else 2
            scatter = values @ np.linalg.solve(joint[:n, :n], values)
            variance, degrees[queries] = (prior * 0.7 + scatter) / (prior + n - 2), prior + n
        mean[queries] = weights.T @ values
        covariance[np.ix_(queries, queries)] = variance * (joint[n:, n:] - joint[n:, :n] @ weights)
    return y.mean() + y.std() * mean, y.var() * covariance, degrees


@pytest.mark.parametrize(
    ("options", "noise_variance"),
    [
        ({}, None),
        ({}, np.linspace(0.001, 0.02, 90)),
        ({"kernel": Matern(0.4, nu=0.8) + WhiteKernel(0.1), "optimizer": None}, None),
        ({"single_index": True}, None),
        ({"leaf_model": "linear"}, None),
        ({"leaf_model": "constant"}, None),
    ],
)
def test_the_mixture_matches_dense_algebra(instruction_set, options, noise_variance):
    priors = {"trend_ratio": (0.5, 0, 0), "intercept_ratio": (2.5, 0, 0)}
    priors |= {"variance": (0.7, 2, 0), "degrees": (6, 2)}
    model = TreedGPRegressor(leaf_priors=priors, **QUICK, **options).fit(X, y, noise_variance)
    assert model.tree_.n_leaves > 1
    means, covariances, degrees = map(
        np.array, zip(*(dense_draw(model, d) for d in range(6)), strict=True)
    )
    expected = covariances.mean(axis=0) + np.cov(means.T, bias=True)
    mean, covariance = model.predict(Z, return_cov=True)
    assert_allclose(mean, means.mean(axis=0), atol=1e-7)
    assert_allclose(covariance, expected, atol=1e-7)
    assert_allclose(model.predict(Z, return_std=True)[1] ** 2, np.diag(expected), rtol=1e-6)
    scales = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2) * (1 - 2 / degrees))
    density = stats.t.pdf(mean + 0.1, degrees, means, scales).mean(axis=0)
    assert_allclose(np.exp(model.log_predictive_density(Z, mean + 0.1)), density, atol=1e-6)


def test_a_fixed_kernel_without_a_tree_gives_scikit_learns_numbers():
    kernel = C(1.3, "fixed") * Matern([0.3, 0.6], "fixed") + WhiteKernel(0.02, "fixed")
    no_trend = dict.fromkeys(["trend_ratio", "intercept_ratio"], (1e-20, 0, 0))
    options = {"leaf_model": "gp", "max_depth": 0, "leaf_priors": no_trend}
    for normalize_y in (True, False):
        shared = {"alpha": 0.01, "normalize_y": normalize_y}
        model = TreedGPRegressor(kernel, **shared, **options, **QUICK).fit(3 * X, y)
        peer = GaussianProcessRegressor(kernel, **shared).fit(3 * X, y)
        for ours, theirs in zip(
            *(m.predict(Z, return_cov=True) for m in (model, peer)), strict=True
        ):
            assert_allclose(ours, theirs, atol=1e-7)


@pytest.mark.parametrize("max_exact_samples", [256, 16])
def test_draws_have_the_predicted_moments(max_exact_samples):
    rows, values = make_data(200, noise=0.1)
    model = TreedGPRegressor(max_exact_samples=max_exact_samples, **QUICK)
    model.fit(rows, values + 3 * (rows[:, 1] > 0.55))
    queries = np.vstack([Z[:12], Z[:1], Z[:3] + 0.02])
    mean, covariance = model.predict(queries, return_cov=True, include_noise=False)
    draws, std = model.sample_y(queries, 20000, include_noise=False), np.sqrt(np.diag(covariance))
    assert_allclose(std, model.predict(queries, return_std=True, include_noise=False)[1])
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.03)
    assert_allclose((np.cov(draws) - covariance) / np.outer(std, std), 0, atol=0.06)
    assert_allclose(draws[0], draws[12], atol=1e-4)


def test_draws_of_many_rows_are_smooth():
    line = np.column_stack([np.linspace(1, 1.3, 2500), np.full(2500, 0.2)])
    model = TreedGPRegressor(max_depth=0, **QUICK).fit(X, truth(X) + 0.1 * np.sin(1e4 * y))
    mean, std = model.predict(line, return_std=True, include_noise=False)
    errors = (model.sample_y(line, 2, include_noise=False) - mean[:, None]) / std[:, None]
    assert np.abs(np.diff(errors, axis=0)).mean() < 0.05 < np.abs(errors).mean()


def test_large_leaves_predict_nearly_as_exact_ones():
    rows, values = make_data(300)
    options = {"kernel": 1.0 * RBF([0.3, 1]) + WhiteKernel(0.01), "optimizer": None, **QUICK}
    exact, near = (
        TreedGPRegressor(max_exact_samples=size, **options).fit(rows, values).predict(X, True)
        for size in (300, 32)
    )
    assert 0 < rmse(exact[0], near[0]) < 0.015
    assert_allclose(near[1], exact[1], rtol=0.1)


def test_the_trend_extrapolates_with_growing_doubt():
    values = 5 + 2 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 90)
    model = TreedGPRegressor(leaf_model="linear", max_depth=0).fit(X, values)
    mean, std = model.predict([[0.5, 0.5], [20, 0.5]], return_std=True)
    assert (np.abs(mean - [6, 45]) < 3 * std).all() and std[1] > 5 * std[0]


def test_a_large_leaf_takes_its_neighbors_along_the_columns_that_matter():
    rows, values = make_data(400, 8)
    values += np.sin(40 * rows[:, 0])
    options = {"max_depth": 0, "n_chains": 1, "n_burn": 8, "n_draws": 8}
    exact, near = (
        TreedGPRegressor(max_exact_samples=size, **options).fit(rows, values).trace_
        for size in (400, 16)
    )
    assert exact["log_likelihood"].mean() - near["log_likelihood"].mean() < 20


def test_leaves_that_go_through_pivots_predict_as_exact_ones():
    rows, values = make_data(500, noise=0.1)
    model = TreedGPRegressor(**QUICK).fit(rows, values + 3 * (rows[:, 1] > 0.55))
    assert model._posteriors[0].packed.sizes.max() < 150
    mean, std = model.predict(Z, return_std=True, include_noise=False)
    (forest,) = model._learned
    exact = forest._replace(solvers=forest.solvers._replace(min_pivoted=np.inf))
    model._posteriors = [model._condition(model._data, exact, model._runner)]
    assert model._posteriors[0].packed.sizes.max() > 200
    exact_mean, exact_std = model.predict(Z, return_std=True, include_noise=False)
    assert_allclose((mean - exact_mean) / exact_std, 0, atol=0.1)
    assert_allclose(std, exact_std, rtol=0.02)
