"""Spatial cells, against the exact model and against data simulated from it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import dense_kriging, make_data, rmse, truth
from sklgp import StackedSpatialRegressor
from sklgp._models.stacked import fitting, gate
from sklgp._models.stacked.broad_field import BroadField
from sklgp._models.stacked.forgetting import hidden_means, hidden_variances
from sklgp._models.stacked.grid import Candidate
from sklgp._models.stacked.priors import Prior
from sklgp._utils.parallel import Runner

FIXED = {"nu": [0.5], "length_scale": [0.2], "noise_ratio": [0.2]}


def simulator(n_rows, seed=0):
    """Return rows with a rough covariate and a smooth one, and a function that draws a field."""
    rng = np.random.default_rng(seed)
    S = rng.random((n_rows, 2))
    X = np.column_stack([S, rng.standard_normal(n_rows), np.sin(4 * S[:, 0]) + S[:, 1] ** 2])
    root = np.linalg.cholesky(Matern(0.2, nu=0.5)(S) + 0.2 * np.eye(n_rows))
    return X, lambda *shape: root @ rng.standard_normal((n_rows, *shape))


@pytest.fixture(scope="module")
def two_targets():
    X, field = simulator(1200)
    Y = X[:, 2:] @ [[1.0, -2.0], [0.5, 0.0]] + field(2) @ [[1, 1.6], [0, 1.2]]
    return X, Y, StackedSpatialRegressor(spatial_features=[0, 1], partition_size=60).fit(X, Y)


def test_cells_come_close_to_the_exact_model(two_targets):
    (X, Y, _), (Z, _) = two_targets, simulator(300, seed=1)
    options = {"spatial_features": [0, 1], "grid": FIXED}
    cells = StackedSpatialRegressor(**options).fit(X, Y)
    exact = StackedSpatialRegressor(partition=None, **options).fit(X, Y)
    assert len(cells.weights_) >= 10
    for name in ("intercept_", "coef_"):
        std = getattr(exact, f"{name}std_")
        assert_allclose((getattr(cells, name) - getattr(exact, name)) / std, 0, atol=0.25)
        assert_allclose(getattr(cells, f"{name}std_"), std, rtol=0.04)
    assert_allclose(cells.covariance_, exact.covariance_, rtol=0.01)
    for method in ("predict", "predict_latent"):
        (mean, std), expected = (getattr(one, method)(Z, return_std=True) for one in (cells, exact))
        assert rmse(mean / std, expected[0] / std) < 0.12
        assert rmse(std / expected[1], 1) < 0.08


def test_sites_from_all_over_tie_cells_that_have_no_halo():
    X, field = simulator(500)
    y, options = field(), {"spatial_features": [0, 1], "grid": FIXED}
    cells = StackedSpatialRegressor(partition_size=25, halo=0, **options).fit(X, y)
    exact = StackedSpatialRegressor(**options).fit(X, y)
    assert_allclose(cells.intercept_std_, exact.intercept_std_, rtol=0.1)
    assert_allclose(cells.coef_std_, exact.coef_std_, rtol=0.1)


def test_one_cell_counts_the_uncertainty_of_the_intercept_once():
    X, field = simulator(40)
    y, options = field(), {"spatial_features": [0, 1], "grid": FIXED}
    cell = StackedSpatialRegressor(partition_size=40, **options).fit(X, y)
    exact = StackedSpatialRegressor(**options).fit(X, y)
    # Beyond the data, but short of where the global experts take over.
    Z = np.array([[1.2, 0.5, 0, 0], [-0.2, 0.3, 1, 2]])
    assert_allclose(cell.partition_weights(Z).sum(axis=1), 1)
    assert_allclose(cell.predict(Z, return_std=True), exact.predict(Z, return_std=True), rtol=2e-3)


def test_small_data_make_one_exact_model():
    for n_rows, n_partitions in [(1000, 1), (1001, 8)]:
        model = StackedSpatialRegressor(grid=FIXED).fit(*make_data(n_rows))
        assert len(model.weights_) == n_partitions


@pytest.mark.thorough
def test_intervals_for_coefficients_cover_when_the_kernel_misses_a_scale():
    (X, _), rng, scores = simulator(500), np.random.default_rng(0), []
    kernel = Matern(0.03) + 0.3 * Matern(0.4) + WhiteKernel(0.05)
    root, slopes = np.linalg.cholesky(kernel(X[:, :2])), np.array([1.0, -2.0])
    for _ in range(25):
        model = StackedSpatialRegressor(spatial_features=[0, 1], partition_size=125, halo=0.5)
        model.fit(X, 3 + X[:, 2:] @ slopes + root @ rng.standard_normal(500))
        errors = np.r_[model.intercept_ - 3, model.coef_ - slopes]
        scores.append(errors / np.r_[model.intercept_std_, model.coef_std_])
    # Under the fitted kernel alone these are 2.5, 0.9 and 1.9.
    spreads = np.sqrt(np.mean(np.square(scores), axis=0))
    assert (spreads > 0.7).all() and (spreads < [1.6, 1.3, 1.35]).all()


def test_the_broad_field_is_integrated_out_exactly():
    X, field = simulator(80)
    sites, terms, y = X[:, :2].copy(), X[:, 2:], field() + 3 * np.sin(3 * X[:, 1])
    broad = BroadField(sites[:20], Candidate(0.5, np.ones(2), 0.0))
    prior = Prior(np.zeros((2, 1)), np.eye(2) / 9, np.eye(1), 4.0)
    found = broad.integrate_out(prior, np.column_stack([y, terms, broad(sites)]), 80)
    shape = broad(sites) @ np.linalg.solve(broad(sites[:20]), broad(sites).T)
    logs, moments = [], []
    for amplitude in broad.amplitudes:
        covariance = np.eye(80) + 9 * terms @ terms.T + amplitude**2 * shape
        logs.append(stats.multivariate_t(shape=covariance / 4, df=4).logpdf(y) + np.log(amplitude))
        gain = 9 * np.linalg.solve(covariance, terms).T
        variance = (1 + y @ np.linalg.solve(covariance, y)) / 82
        moments.append([gain @ y, (gain @ y) ** 2 + 9 * (1 - np.diag(gain @ terms)) * variance])
    mean, square = np.tensordot(special.softmax(logs), moments, 1)
    assert_allclose(found.mean[:, 0], mean, rtol=1e-5)
    assert_allclose((found.root**2).sum(axis=1) * found.covariance[0], square - mean**2, rtol=1e-5)


def test_neither_the_mean_nor_the_draws_jump_at_borders(two_targets):
    _, _, model = two_targets
    # The line runs on far beyond the data, to where the global experts have taken over.
    along = np.r_[np.linspace(0.3, 0.7, 4001), np.geomspace(0.7001, 30, 6000)]
    Z = np.column_stack([along, 0.2 + along / 2, np.zeros((len(along), 2))])
    weights = model.partition_weights(Z)
    assert len(set(weights[:4001].toarray().argmax(axis=1))) > 2 and weights[[-1]].sum() == 0
    assert_allclose(weights[:4001].sum(axis=1), 1)
    assert abs(weights[1:] - weights[:-1]).max() < 0.03
    # A jump would survive when the largest steps are divided.
    for which, values in enumerate(model.predict(Z, return_std=True)):
        for at in np.abs(np.diff(values[:, 0])).argsort()[-5:]:
            finer = model.predict(np.linspace(Z[at], Z[at + 1], 1000), return_std=True)[which]
            assert np.abs(np.diff(finer[:, 0])).max() < 3e-4
    steps = np.diff(model.sample_posterior(Z[:4001], 100).latent[:, 0], axis=0).std(axis=1)
    assert steps.max() < 1.5 * np.median(steps) < 0.1


def test_draws_agree_with_the_predictions(two_targets):
    model, (Z, _) = two_targets[2], simulator(12, seed=1)
    Z[:, :2] = 0.9 + Z[:, :2] / 3
    mean, covariance = model.predict(Z, return_cov=True)
    draws, std = model.sample_y(Z, 20000), model.predict(Z, return_std=True)[1]
    assert_allclose((draws.mean(axis=2) - mean) / std, 0, atol=0.03)
    for t in range(2):
        errors = np.cov(draws[:, t]) - covariance[..., t]
        assert_allclose(errors / np.outer(std[:, t], std[:, t]), 0, atol=0.04)
    assert_allclose([np.corrcoef(row)[0, 1] for row in draws], 0.8, atol=0.1)

    posterior = model.sample_posterior(Z, 20000)
    assert_allclose(posterior.latent.std(axis=2), model.predict_latent(Z, True)[1], rtol=0.03)
    assert_allclose(posterior.coef.std(axis=2), model.coef_std_, rtol=0.03)
    assert_allclose(posterior.covariance.mean(axis=2), model.covariance_, rtol=0.01)


def test_replicates_are_pooled_without_loss():
    rng, (sites, _) = np.random.default_rng(0), make_data(40)
    X = np.repeat(sites, rng.integers(1, 9, 40), axis=0)
    X = np.column_stack([X, rng.standard_normal(len(X))])
    y = truth(X) + 2 * X[:, 2] + rng.normal(0, 0.2, len(X))
    options = {"spatial_features": [0, 1], "grid": FIXED}
    cell = StackedSpatialRegressor(partition_size=40, **options).fit(X, y)
    exact = StackedSpatialRegressor(partition=None, **options).fit(X, y)
    for name in ("coef_", "coef_std_", "noise_level_"):
        assert_allclose(getattr(cell, name), getattr(exact, name), rtol=1e-5)
    assert_allclose(cell.predict(X, return_std=True), exact.predict(X, return_std=True), atol=2e-3)


def patchy(n_rows, seed):
    """A field with no structure beyond 0.03, on a broad slope."""
    X = np.random.default_rng(seed).random((n_rows, 2))
    rng = np.random.default_rng(0)
    waves = np.cos(X @ rng.normal(0, 50, (2, 200)) + rng.uniform(0, 7, 200)).sum(axis=1) / 10
    return X, waves + 3 * X[:, 0] + np.random.default_rng(seed).normal(0, 0.1, n_rows)


@pytest.mark.parametrize("with_coarse_field", [False, True])
def test_a_wide_gap_is_filled_honestly(with_coarse_field, monkeypatch):
    if with_coarse_field:
        monkeypatch.setattr(fitting, "_MIN_SITES_FOR_COARSE", 0)
    X, y = patchy(12000, 1)
    gap = (np.abs(X - 0.5) < [0.12, 0.4]).all(axis=1)
    model = StackedSpatialRegressor(partition_size=50).fit(X[~gap], y[~gap])
    model = pickle.loads(pickle.dumps(model))
    mean, std = model.predict(X[gap], return_std=True)
    assert rmse(mean, y[gap]) < 1.05 * rmse(3 * X[gap, 0], y[gap])
    assert 0.9 < np.mean(np.abs(mean - y[gap]) < 1.96 * std) < 0.995
    Z, z = patchy(500, 2)
    outside = np.abs(Z[:, 0] - 0.5) > 0.13
    assert rmse(model.predict(Z[outside]), z[outside]) < 0.14


def test_global_experts_forget_a_block_exactly():
    X, y = make_data(150)
    kernel = Matern(0.3) + WhiteKernel(0.1)
    model = StackedSpatialRegressor(
        kernel, grid={"length_scale": [0.3], "noise_ratio": [0.1]}, normalize_y=False, alpha=0
    )
    level = model.fit(X, y)._posteriors[0].global_experts
    table, values = level.table.take(level.members[0]), y[level.members[0]]
    hidden = np.linalg.norm(table.points[:5, None] - table.points, axis=2) < 0.2
    rim = table.points[5:10] + 0.01
    shares = sparse.csc_array(np.eye(5))
    means, (fields,) = hidden_means(level, 0, table.take(np.arange(5)), hidden, rim, [shares])
    mean, field = means[:, 0], fields[:, 0]
    for i, kept in enumerate(~hidden):
        queries = np.array([table.points[i], rim[i]])
        without = dense_kriging(kernel, table.points[kept], values[kept], queries, 0)[0]
        whole = dense_kriging(kernel, table.points, values, queries, 0)[0]
        assert_allclose([mean[i], field[i]], [without[0], without[0] + whole[1] - without[1]])


def test_the_variance_of_a_global_expert_in_a_block():
    X, y = make_data(40)
    level = StackedSpatialRegressor(grid=FIXED, alpha=0).fit(X, y)._posteriors[0].global_experts
    table, hidden = level.table.take(level.members[0]), np.arange(40) < 10
    distances = np.tile(np.where(hidden, np.inf, 1), (5, 1))
    found = hidden_variances(level, 0, table.take(np.arange(5)), distances)[..., 0]
    around, queries = table.points[10:], table.points[:5]
    field = np.diag(dense_kriging(Matern(0.2, nu=0.5), around, np.zeros(30), queries, 0.2)[1])
    assert_allclose(found / level.experts[0].posterior.covariance[0], [field, np.full(5, 0.2)])


def test_held_out_blocks_correct_the_variance_of_global_experts(monkeypatch):
    monkeypatch.setattr(gate, "_best_takeover", lambda one, *_: one._replace(start=1e-9, end=1e-8))
    # Between neighbours this candidate suits the field, but its variance is many times too large.
    (X, y), grid = patchy(2400, 1), {"nu": [0.5], "length_scale": [1], "noise_ratio": [0.01]}
    y -= 3 * X[:, 0]
    gap = np.hypot(*(X - 0.5).T) < 0.15
    model = StackedSpatialRegressor(grid=grid, partition_size=40).fit(X[~gap], y[~gap])
    ratio = np.mean(model.predict(X[gap], return_std=True)[1] ** 2) / y.var()
    assert 0.6 < ratio < 1.3


def test_tasks_do_not_grow_and_the_model_grows_linearly(monkeypatch):
    sizes, stream = {}, Runner.stream

    def spy(runner, function, tasks, label):
        if label in ("Pooling cells", "Fitting partitions"):
            sizes[n_rows] = max(sizes.get(n_rows, 0), *(len(pickle.dumps(t)) for t in tasks or [0]))
        return stream(runner, function, tasks, label)

    monkeypatch.setattr(Runner, "stream", spy)
    saved = []
    for n_rows in (13000, 39000):
        X, y = make_data(n_rows)
        model = StackedSpatialRegressor(grid=FIXED, partition_size=64, halo=0.5).fit(X, y)
        assert np.bincount(model.partition_labels_).max() <= 64
        assert_array_equal(model.partition_labels_.shape, n_rows)
        saved.append(len(pickle.dumps(model)))
    assert sizes[39000] < 1.2 * sizes[13000]
    assert 2.5 < saved[1] / saved[0] < 3.1


def test_a_row_is_predicted_alike_alone_and_in_a_crowd(instruction_set, two_targets):
    model, Z = two_targets[2], np.random.default_rng(0).random((3000, 4))
    crowd = np.array(model.predict(Z, return_std=True))
    assert_allclose(model.predict(Z[:20], return_std=True), crowd[:, :20], rtol=1e-9)
    assert_allclose(model.predict(Z[:20]), crowd[0, :20], rtol=1e-9)
