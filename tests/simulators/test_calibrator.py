import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from common import rmse
from sklgp import KrigingRegressor, LocalApproxGPRegressor, SimulatorCalibrator
from sklgp._simulators.calibration import kernel_log_weights
from sklgp.datasets import make_ball_drop

SIGNAL = 0.05 * RBF(0.3)
NOISE = 0.01
GRID = np.linspace(0, 1, 9)[:, None]


def terms(X):
    return np.column_stack([X[:, 0], np.sin(9 * X[:, 0])])


def linear(X, U):
    return (terms(X) * U).sum(axis=1)


def fall(X, U):
    return np.sqrt(2 * X[:, 0] / U[:, 0])


def field_data(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 1))
    X[-2:] = X[:2]
    return X, terms(X) @ [1.0, -0.5] + rng.normal(0, np.sqrt(NOISE), n_rows)


def test_a_linear_simulator_gives_the_closed_form():
    X, y = field_data(20)
    kernel = SIGNAL + WhiteKernel(NOISE)
    bounds = [(-np.inf, np.inf)] * 2
    model = SimulatorCalibrator(linear, bounds, stats.norm(0, 2), kernel=kernel, optimizer=None)
    model.fit(X, y)

    F = terms(X)
    covariance = np.linalg.inv(F.T @ np.linalg.solve(kernel(X), F) + np.eye(2) / 4)
    mean = covariance @ F.T @ np.linalg.solve(kernel(X), y)
    std = np.sqrt(np.diag(covariance))
    assert_allclose((model.parameters_ - mean) / std, 0, atol=0.01)
    assert_allclose((model.parameter_samples_.mean(axis=0) - mean) / std, 0, atol=0.15)
    assert_allclose(model.parameter_samples_.std(axis=0), std, rtol=0.1)
    trials = np.array([mean, [0, 0], [2, -1]])
    exact = stats.multivariate_normal(mean, covariance).logpdf(trials)
    assert_allclose(np.diff(model.log_posterior(trials)), np.diff(exact), rtol=1e-7)

    whole = kernel(X) + 4 * F @ F.T
    cross = SIGNAL(GRID, X) + 4 * terms(GRID) @ F.T
    prior = kernel(GRID) + 4 * terms(GRID) @ terms(GRID).T
    expected = prior - cross @ np.linalg.solve(whole, cross.T)
    found_mean, found = model.predict(GRID, return_cov=True)
    assert_allclose(found_mean, cross @ np.linalg.solve(whole, y), atol=0.003)
    assert_allclose(found, expected, atol=3e-4, rtol=0.08)
    own = SIGNAL(GRID, X)
    own_variances = np.diag(SIGNAL(GRID) - own @ np.linalg.solve(whole, own.T))
    discrepancy, spread = model.predict_discrepancy(GRID, return_std=True)
    assert_allclose(discrepancy, own @ np.linalg.solve(whole, y), atol=0.03)
    assert_allclose(spread, np.sqrt(own_variances), rtol=0.15)


def test_an_emulators_own_covariance_is_in_the_likelihood():
    X, y = field_data(8)
    runs = np.random.default_rng(1).random((15, 2))
    emulator = KrigingRegressor(Matern(0.5), optimizer=None).fit(runs, runs.prod(axis=1))
    kernel = SIGNAL + WhiteKernel(NOISE)
    model = SimulatorCalibrator(emulator, [(0, 1)], kernel=kernel, optimizer=None)
    model = clone(model).fit(X, y)

    settings = np.linspace(0.005, 0.995, 100)
    logs = []
    means = []
    for setting in settings:
        rows = np.column_stack([np.vstack([X, GRID]), np.full(17, setting)])
        mean, covariance = emulator.predict(rows, return_cov=True)
        whole = covariance + kernel(rows[:, :1])
        logs.append(stats.multivariate_normal(mean[:8], whole[:8, :8]).logpdf(y))
        means.append(mean[8:] + whole[8:, :8] @ np.linalg.solve(whole[:8, :8], y - mean[:8]))
    assert_allclose(np.diff(model.log_posterior(settings[:, None])), np.diff(logs), atol=1e-6)
    assert_allclose(model.predict(GRID), special.softmax(logs) @ means, atol=0.03)
    assert model.log_posterior([1.1]) == -np.inf


@pytest.mark.parametrize("n_rows", [12, 400])
def test_without_discrepancy_the_posterior_is_that_of_least_squares(n_rows):
    X, y = field_data(n_rows)
    model = SimulatorCalibrator(linear, [(-30, 30)] * 2, discrepancy=False).fit(X, y)
    best, (squares,), *_ = np.linalg.lstsq(terms(X), y)
    std = np.sqrt(np.diag(np.linalg.inv(terms(X).T @ terms(X))) * squares / (n_rows - 2))
    ends = (np.quantile(model.parameter_samples_, [0.05, 0.95], axis=0) - best) / std
    assert_allclose(np.abs(ends), stats.t(n_rows - 2).ppf(0.95), atol=0.3)
    assert_allclose((model.parameters_ - best) / std, 0, atol=0.02)
    assert_allclose(model.noise_level_, squares / (n_rows - 4), rtol=0.2 if n_rows == 12 else 0.02)
    assert not model.predict_discrepancy(GRID).any()


def test_kernel_weights_undo_each_kernels_evidence():
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 1, 300)
    settings = rng.normal(centers, 1)
    log_sizes = rng.normal(0, 5, 300)
    weights = kernel_log_weights(log_sizes + stats.norm.logpdf(settings[:, None], centers))
    assert np.std(weights + log_sizes) < 0.1


@pytest.mark.parametrize("n_rows", [40, 150])
def test_a_discrepancy_mends_predictions_but_not_gravity(n_rows):
    X, y = make_ball_drop(n_rows, random_state=0)
    heights, times = make_ball_drop(X=np.linspace(0.3, 4.4, 50)[:, None], noise=0)
    trusting = SimulatorCalibrator(fall, [(3, 15)], discrepancy=False).fit(X, y)
    doubting = SimulatorCalibrator(fall, [(3, 15)]).fit(X, y)
    assert trusting.parameter_samples_.max() < 7.5
    assert rmse(doubting.predict(heights), times) < 0.012
    assert rmse(trusting.predict(heights), times) > 0.04
    assert_allclose(doubting.noise_level_, 0.02**2, rtol=0.5)


def test_both_of_two_modes_are_kept_and_failed_runs_are_ruled_out():
    def squared(X, U):
        return np.where(np.abs(U[:, 0]) < 0.5, np.nan, U[:, 0] ** 2 * X[:, 0])

    X = np.linspace(0, 1, 15)[:, None]
    y = X[:, 0] + np.random.default_rng(0).normal(0, 0.05, 15)
    model = SimulatorCalibrator(squared, [(-2, 2)], discrepancy=False).fit(X, y)
    assert_allclose(np.abs(model.parameter_samples_), 1, atol=0.1)
    assert 0.25 < np.mean(model.parameter_samples_ > 0) < 0.75
    assert model.log_posterior([0.0]) == -np.inf


def test_a_frozen_local_emulator_with_named_columns():
    rng = np.random.default_rng(0)
    runs = pd.DataFrame({"height": rng.uniform(0.1, 4.6, 300), "g": rng.uniform(6, 14, 300)})
    emulator = LocalApproxGPRegressor().fit(runs, np.sqrt(2 * runs.height / runs.g))
    X = pd.DataFrame({"height": np.linspace(0.5, 4, 6)})
    y = np.sqrt(2 * X.height / 9.8) + rng.normal(0, 0.002, 6)
    model = SimulatorCalibrator(FrozenEstimator(emulator), [(6, 14)], discrepancy=False)
    assert_allclose(model.fit(X, y).parameters_, 9.8, atol=0.1)
    with pytest.raises(ValueError, match="must start with the columns"):
        model.fit(X.rename(columns={"height": "g"}), y)
    with pytest.raises(ValueError, match="2 columns, but X has 1 and bounds has 2"):
        model.set_params(bounds=[(0, 1)] * 2).fit(X, y)
    assert model.parameters_.shape == (1,)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bounds": [(1, 0)]}, "bounds must be"),
        ({"bounds": (0, 1)}, "bounds must be"),
        ({"bounds": [(0, np.inf)]}, "finite bounds, or a prior"),
        ({"bounds": [(0, 1)] * 21}, "limit is 20"),
        ({"prior": [stats.norm()] * 2}, "prior must be"),
        ({"prior": stats.uniform(50, 1)}, "no weight"),
        ({"simulator": KrigingRegressor()}, "not fitted"),
        ({"simulator": "fall"}, "simulator must be"),
        ({"simulator": lambda X, U: X[:3]}, "one number for each"),
        ({"simulator": lambda X, U: np.sqrt(2 * X[:, 0] / U[0])}, "same settings for all rows"),
        ({"simulator": lambda X, U: np.nan * U}, "NaN or infinity for all"),
        ({"kernel": RBF(), "discrepancy": False}, "discrepancy=True"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        SimulatorCalibrator(**{"simulator": fall, "bounds": [(3, 15)], **options}).fit(
            *make_ball_drop(10, random_state=0)
        )


@pytest.mark.parametrize(
    ("simulator", "bounds", "truth"),
    [
        (lambda X, U: U[:, 0] * np.exp(-U[:, 1] * X[:, 0]), [(0, 1e4)] * 2, [2, 3]),
        (lambda X, U: U[:, 0] * X[:, 0] / (U[:, 1] + X[:, 0]), [(0, 1e4)] * 2, [2, 0.2]),
    ],
)
@pytest.mark.parametrize("discrepancy", [False, True])
def test_generous_bounds_do_not_hide_the_settings_that_fit(simulator, bounds, truth, discrepancy):
    rng = np.random.default_rng(0)
    X = rng.random((25, 1))
    y = simulator(X, np.array([truth])) + rng.normal(0, 0.02, 25)
    model = SimulatorCalibrator(simulator, bounds, discrepancy=discrepancy).fit(X, y)
    shares = np.quantile(model.parameter_samples_ / truth, [0.1, 0.9] if discrepancy else [0, 1], 0)
    assert_allclose(shares, 1, atol=0.2)
    assert_allclose(model.predict(GRID), simulator(GRID, np.array([truth])), atol=0.15)


def test_bounds_stay_for_a_prior_an_idle_setting_and_a_rival_fit():
    def simulator(X, U):
        return U[:, 0] * X[:, 0] + U[:, 1] * np.sin(9 * X[:, 0]) + U[:, 2] ** 2

    X, y = field_data(30)
    bounds = [(-1e3, 1e3), (-1e3, 1e3), (-1e3, 1e3), (0, 1e3)]
    priors = [None, stats.norm(0, 100), None, None]
    model = SimulatorCalibrator(simulator, bounds, priors, discrepancy=False).fit(X, y + 100)
    assert np.abs(model.bounds_[0]).max() < 20
    assert_allclose(model.bounds_[1:], [bounds[1], (-10, 10), bounds[3]], atol=1)


def test_the_discrepancy_is_in_doubt_along_a_column_that_never_varied():
    X, y = field_data(20)
    model = SimulatorCalibrator(lambda X, U: U[:, 0] * X[:, 0], [(0, 2)])
    model.fit(np.column_stack([X, np.full(20, 20.0)]), y)
    queries = [[0.5, 20.0], [0.5, 90.0]]
    seen, unseen = model.predict(queries, return_std=True, include_noise=False)[1]
    assert unseen > 3 * seen
    assert_allclose(
        model.predict(queries, return_cov=True, include_noise=False)[1][1, 1], unseen**2
    )
    assert np.diff(model.predict_discrepancy(queries, return_std=True)[1]) > 0.05
