import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from common import rmse
from sklgp import KrigingRegressor, LocalApproxGPRegressor, MultiFidelityRegressor
from sklgp._simulators import joint
from sklgp.design import expected_improvement, select_batch, variance_reduction

LOW = 1.5 * Matern(0.4, nu=2.5)
DIFFERENCE = 0.3 * RBF([0.6, 0.9])
LOW_NOISE = 0.01
HIGH_NOISE = 0.002
SCALE = 1.7


def cheap(X):
    return np.sin(7 * X[:, 0]) * np.cos(4 * X[:, 1])


def accurate(X):
    return 2 * cheap(X) + 3 + 0.3 * X[:, 1] ** 2


def at_level(X, level):
    return np.column_stack([X, np.broadcast_to(level, len(X))])


def runs(n_low=60, n_high=10, low=cheap, high=accurate, seed=0):
    rng = np.random.default_rng(seed)
    many = rng.random((n_low, 2))
    few = rng.random((n_high, 2))
    return np.vstack([at_level(many, 0), at_level(few, 1)]), np.r_[low(many), high(few)]


QUERIES = at_level(np.random.default_rng(9).random((150, 2)), 1)


def dense_posterior(X, y, queries, n_levels):
    """Krige all levels at once, with a constant of flat prior for each step."""

    def weights(rows, step):
        return np.where(rows[:, 2] >= step, SCALE ** (rows[:, 2] - step), 0)

    def prior(a, b):
        kernels = [LOW] + [DIFFERENCE] * (n_levels - 1)
        return sum(
            np.outer(weights(a, step), weights(b, step)) * kernel(a[:, :2], b[:, :2])
            for step, kernel in enumerate(kernels)
        )

    def terms(rows):
        return np.array([weights(rows, step) for step in range(1, n_levels)])

    noisy = prior(X, X) + np.diag(np.where(X[:, 2], HIGH_NOISE, LOW_NOISE))
    system = np.block([[noisy, terms(X).T], [terms(X), np.zeros((n_levels - 1,) * 2)]])
    cross = np.vstack([prior(X, queries), terms(queries)])
    solved = np.linalg.solve(system, cross)
    return solved[: len(X)].T @ y, prior(queries, queries) - solved.T @ cross


def fixed_model():
    lowest = KrigingRegressor(LOW + WhiteKernel(LOW_NOISE), optimizer=None, alpha=0)
    kernel = DIFFERENCE + WhiteKernel(HIGH_NOISE)
    return MultiFidelityRegressor(lowest, kernel, scale=SCALE, optimizer=None)


@pytest.mark.parametrize("is_nested", [True, False])
@pytest.mark.parametrize("sizes", [(25, 8), (25, 12, 5)])
def test_fixed_parameters_give_the_dense_joint_posterior(is_nested, sizes):
    rng = np.random.default_rng(0)
    first = rng.random((25, 2))
    designs = [first[:size] if is_nested else rng.random((size, 2)) for size in sizes]
    X = np.vstack([at_level(design, level) for level, design in enumerate(designs)])
    X = np.vstack([X, X[-1]])
    y = rng.standard_normal(len(X))
    queries = at_level(rng.random((15, 2)), np.arange(15) % len(sizes))
    mean, covariance = dense_posterior(X, y, queries, len(sizes))

    model = fixed_model().fit(X, y)
    found = model.predict(queries, return_cov=True, include_noise=False)
    assert_allclose(found[0], mean, atol=1e-8)
    assert_allclose(found[1], covariance, atol=1e-8)
    noise = np.where(queries[:, 2], HIGH_NOISE, LOW_NOISE)
    std = model.predict(queries, return_std=True)[1]
    assert_allclose(std**2, np.diag(covariance) + noise, atol=1e-8)
    average_std = model.predict_average(queries, return_std=True)[1]
    assert_allclose(average_std**2, covariance.mean(), rtol=1e-6)


@pytest.mark.parametrize("max_exact", [2000, 10])
def test_draws_have_the_covariance(max_exact, monkeypatch):
    monkeypatch.setattr(joint, "_MAX_EXACT", max_exact)
    monkeypatch.setattr(joint, "_N_ANCHORS", 100)
    model = fixed_model().fit(*runs(25, 8))
    mean, covariance = model.predict(QUERIES, return_cov=True)
    draws = model.sample_y(QUERIES, 4000)
    std = np.sqrt(np.diag(covariance))
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.07)
    assert rmse((np.cov(draws) - covariance) / np.outer(std, std), 0) < 0.03


@pytest.mark.parametrize("n_high", [8, 70])
def test_a_scale_is_recovered(n_high):
    model = MultiFidelityRegressor().fit(*runs(100, n_high, high=lambda X: 2 * cheap(X) + 3))
    assert_allclose(model.scales_, 2, atol=0.01)
    assert rmse(model.predict(QUERIES), 2 * cheap(QUERIES) + 3) < 0.01


def test_an_unrelated_level_does_no_harm():
    def smooth(X):
        return np.exp(X[:, 0]) + np.sin(3 * X[:, 1])

    ratios = []
    for seed in range(3):
        X, y = runs(n_high=14, high=smooth, seed=seed)
        both = MultiFidelityRegressor().fit(X, y).predict(QUERIES)
        alone = KrigingRegressor().fit(X[60:, :2], y[60:]).predict(QUERIES[:, :2])
        ratios.append(rmse(both, smooth(QUERIES)) / rmse(alone, smooth(QUERIES)))
    assert np.mean(ratios) < 1.1


def test_four_accurate_runs_find_a_linear_difference():
    def high(x):
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    many = np.linspace(0, 1, 11)
    few = np.array([0, 0.4, 0.6, 1])
    X = np.vstack([at_level(many, 0), at_level(few, 1)])
    y = np.r_[high(many) / 2 + 10 * many - 10, high(few)]
    grid = np.linspace(0, 1, 100)
    mean, std = MultiFidelityRegressor().fit(X, y).predict(at_level(grid, 1), return_std=True)
    assert rmse(mean, high(grid)) < 0.15
    assert np.mean(np.abs(mean - high(grid)) < 2 * std) > 0.85


@pytest.mark.parametrize(
    ("estimator", "error"),
    [
        (LocalApproxGPRegressor(method="nn", n_neighbors=30), 0.05),
        (make_pipeline(StandardScaler(), KrigingRegressor()), 0.05),
        (ExtraTreesRegressor(20, random_state=0), 0.3),
    ],
)
def test_any_estimator_fits_the_cheapest_level(estimator, error):
    X, y = runs(300)
    model = MultiFidelityRegressor(estimator, noise_level=0).fit(X, y)
    together = model.predict(QUERIES, return_std=True)
    assert rmse(together[0], accurate(QUERIES)) < error
    assert_allclose(model.predict(X[300:]), y[300:], atol=1e-3)
    alone = model.predict(QUERIES[:1], return_std=True)
    assert_allclose(alone, np.array(together)[:, :1], rtol=1e-4)


def test_units_frames_and_the_place_of_the_level_change_nothing():
    X, y = runs()
    expected = np.array(MultiFidelityRegressor().fit(X, y).predict(QUERIES, return_std=True))

    def table(rows):
        return pd.DataFrame(
            {"cells": 100 + 900 * rows[:, 2], "a": 1e4 * rows[:, 0], "b": rows[:, 1]}
        )

    model = MultiFidelityRegressor(fidelity_feature="cells").fit(table(X), 1e-5 * y)
    assert_array_equal(model.levels_, [100, 1000])
    assert list(model.estimator_.feature_names_in_) == ["a", "b"]
    mean, std = 1e5 * np.array(model.predict(table(QUERIES), return_std=True))
    assert np.all(np.abs(mean - expected[0]) < 0.5 * expected[1])
    assert_allclose(std, expected[1], rtol=0.3)


def test_labels_are_inputs_too():
    def table(rows):
        kinds = np.where(np.arange(len(rows)) % 2, "steel", "brass")
        return pd.DataFrame({"a": rows[:, 0], "kind": kinds, "b": rows[:, 1], "level": rows[:, 2]})

    X, y = runs(120, 14)
    model = MultiFidelityRegressor().fit(table(X), y + np.arange(len(y)) % 2)
    assert rmse(model.predict(table(QUERIES)), accurate(QUERIES) + np.arange(150) % 2) < 0.1


def test_a_column_of_many_values_is_an_ordinary_input():
    X = QUERIES[:40, :2]
    with pytest.warns(UserWarning, match="ordinary input"):
        model = MultiFidelityRegressor().fit(X, cheap(X))
    assert_allclose(model.predict(X + 0.01), KrigingRegressor().fit(X, cheap(X)).predict(X + 0.01))


def test_the_next_run_is_chosen_by_its_cost():
    X, y = runs(15, 5)
    model = fixed_model().fit(X, y)
    sites = QUERIES[:20, :2]
    candidates = np.vstack([at_level(sites, 0), at_level(sites, 1)])
    scores = variance_reduction(model, candidates, cost={0: 1, 1: 8})

    def total_variance(rows):
        return np.diag(dense_posterior(rows, np.zeros(len(rows)), QUERIES[:20], 2)[1]).mean()

    for place, cost in [(3, 1), (25, 8)]:
        drop = total_variance(X) - total_variance(np.vstack([X, candidates[place]]))
        assert_allclose(scores[place], drop / cost, rtol=1e-6)
    assert not candidates[select_batch(model, candidates, 3, cost={0: 1, 1: 50}), 2].any()
    assert candidates[select_batch(model, candidates, 3, cost=np.repeat([50, 1], 20)), 2].all()
    best = model.predict(at_level(X[:, :2], 1)).min()
    assert_allclose(
        expected_improvement(model, QUERIES), expected_improvement(model, QUERIES, best)
    )
    for options, cause in [({"cost": {0: 1}}, "level 1"), ({"cost": [1, 2]}, "40 candidates")]:
        with pytest.raises(ValueError, match=cause):
            variance_reduction(model, candidates, **options)


def test_bad_input_is_named():
    X, y = runs(15, 5)
    for options, cause in [
        ({"fidelity_feature": 3}, "fidelity_feature"),
        ({"fidelity_feature": [0, 1]}, "fidelity_feature"),
        ({"scale": [1, 2]}, "scale"),
        ({"estimator": "kriging"}, "estimator"),
    ]:
        with pytest.raises(ValueError, match=cause):
            MultiFidelityRegressor(**options).fit(X, y)
    words = pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(level=["low"] * 15 + ["high"] * 5)
    with pytest.raises(ValueError, match="levels in fidelity_feature must hold numbers"):
        MultiFidelityRegressor().fit(words, y)
    with pytest.raises(ValueError, match="level 2 in column 2"):
        fixed_model().fit(X, y).predict([[0.5, 0.5, 2]])
    with pytest.raises(ValueError, match="Only the cheapest level"):
        MultiFidelityRegressor().fit(*runs(10, 20000))


def test_levels_may_be_categories_that_are_numbers():
    X, y = runs(30, 6)
    frame = pd.DataFrame(X, columns=["a", "b", "level"])
    expected = MultiFidelityRegressor().fit(frame, y).predict(frame)
    frame = frame.astype({"level": "category"})
    assert_allclose(MultiFidelityRegressor().fit(frame, y).predict(frame), expected, atol=1e-6)


@pytest.mark.parametrize("n_high", [10, 70])
def test_an_input_that_the_accurate_runs_never_vary_stays_in_doubt(n_high):
    X, _ = runs(60, n_high)
    X[60:, 1] = 0.5
    model = MultiFidelityRegressor().fit(X, cheap(X) + X[:, 1] * X[:, 2] / 2)
    mean, std = model.predict(QUERIES, return_std=True)
    assert np.mean(np.abs(mean - cheap(QUERIES) - QUERIES[:, 1] / 2) < 2 * std) > 0.9
    assert model.predict([[0.5, 0.5, 1]], return_std=True)[1] < 0.02


def test_one_accurate_run_gives_error_bars_of_the_size_of_y():
    model = MultiFidelityRegressor().fit(*runs(60, 1))
    mean, std = model.predict(QUERIES, return_std=True)
    assert np.mean(np.abs(mean - accurate(QUERIES)) < 2 * std) > 0.9
    assert std.max() < 20
