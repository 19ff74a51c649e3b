"""Narrow peaks, which one kernel takes for noise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import sklgp
from estimators import VARIANTS, short_chains
from sklgp import LocalApproxGPRegressor, StackedSpatialRegressor
from sklgp._data.columns import Rows
from sklgp._data.training import TrainingData
from sklgp._fitting.structure.peaks import FittedModel
from sklgp._fitting.structure.value_peaks import find_peaks
from sklgp._solvers.peaks import feature_orders, peak_features
from sklgp.datasets import make_ripples

TOP = np.array([[0.3, 0.7]])
AROUND = TOP + np.random.default_rng(0).normal(0, 0.02, (12, 2))


def surface(X):
    return np.sin(4 * X[:, 0]) * np.cos(3 * X[:, -1])


def bell(X, width, top=TOP):
    return np.exp(-((X - top) ** 2).sum(axis=1) / (2 * width**2))


def peaked(X):
    return surface(X) + 4 * bell(X, 0.02)


def noisy_peak(n_rows=8000):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 2))
    return X, peaked(X) + rng.normal(size=n_rows)


def peaks_over(mean, X, y):
    """Search beside a model whose mean is given."""
    n_rows = len(y)
    numbers = np.arange(n_rows)
    rows = Rows(X, np.empty((n_rows, 0)))
    blank = np.zeros((n_rows, 1))
    data = TrainingData(rows, y[:, None], blank, blank > 0, numbers, numbers, numbers, False, False)
    return find_peaks(data, FittedModel(lambda some: mean(some.points), None))


@pytest.fixture(scope="module")
def model():
    return LocalApproxGPRegressor().fit(*noisy_peak())


def test_the_features_are_orthogonal_and_their_slopes_match_differences():
    steps = np.linspace(-9, 9, 91)
    grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    features = peak_features(grid)
    assert_allclose(features.T @ features * 0.04 / np.pi, np.eye(len(feature_orders(2))), atol=1e-9)
    for axis, step in enumerate(1e-6 * np.eye(2)):
        differences = (peak_features(grid + step) - peak_features(grid - step)) / 2e-6
        assert_allclose(peak_features(grid, axis), differences, atol=1e-8)


def test_a_peak_is_kept_and_named_and_the_search_can_be_turned_off(model):
    X, y = noisy_peak()
    mean, std = model.predict(AROUND, return_std=True, include_noise=False)
    assert np.abs((mean - peaked(AROUND)) / std).max() < 3 and std.max() < 0.7
    row = np.linalg.norm(X - model._structure.learned.peaks[0][0].center, axis=1).argmin()
    assert model.structure_ == [f"a narrow peak near row {row} of X"]
    plain = LocalApproxGPRegressor(structure=None).fit(X, y)
    assert plain.structure_ == [] and plain.predict(TOP) < peaked(TOP) - 2


def test_every_kind_of_prediction_has_the_peak(model):
    mean, std = model.predict(AROUND, return_std=True, include_noise=False)
    joint_mean, covariance = model.predict(AROUND, return_cov=True, include_noise=False)
    assert_allclose([joint_mean, np.diag(covariance)], [mean, std**2], 1e-6)
    draws = model.sample_y(AROUND, 3000, include_noise=False)
    assert_allclose(np.cov(draws), covariance, atol=0.1 * covariance.max())
    assert_allclose(model.predict_average(AROUND), mean.mean())
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(AROUND), mean)
    moved = [
        model.predict(AROUND + step) - model.predict(AROUND - step) for step in np.eye(2) / 1e6
    ]
    assert_allclose(model.predict_gradient(AROUND), np.transpose(moved) / 2e-6, atol=1e-3)
    assert np.isfinite(model.predict([[1e300, -1e300]], return_std=True)).all()


def test_units_the_order_of_rows_and_a_sign_do_not_matter(model):
    X, y = noisy_peak()
    other = LocalApproxGPRegressor().fit(X[::-1] * [1e6, 1e-5] + [4e9, 3], -1e4 * y[::-1])
    assert "dip" in other.structure_[0]
    mean = other.predict(AROUND * [1e6, 1e-5] + [4e9, 3])
    assert_allclose(mean / -1e4, model.predict(AROUND), atol=0.05)


@pytest.mark.parametrize("name", sorted(VARIANTS.keys() - {"ProductPartitionRegressor"}))
def test_every_model_of_a_surface_keeps_a_burst(name):
    make = getattr(sklgp, name)
    X = np.linspace(0, 1, 400)[:, None]
    f = np.sin(4 * X[:, 0]) + 4 * bell(X, 0.005, 0.3)
    y = f + np.random.default_rng(0).normal(size=400)
    fitted = make(**short_chains(make, n_chains=1, n_burn=20, n_draws=20, n_kept=5)).fit(X, y)
    mean, std = fitted.predict(X[115:125], return_std=True, include_noise=False)
    assert np.abs((mean - f[115:125]) / std).max() < 3


def test_the_stacked_model_draws_the_peak_in_its_field():
    X, y = noisy_peak()
    fitted = StackedSpatialRegressor().fit(X, y)
    mean, std = fitted.predict_latent(AROUND, return_std=True)
    draws = fitted.sample_posterior(AROUND, 1000).latent
    assert len(fitted.structure_) == 1
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.15)
    assert_allclose(draws.std(axis=1), std, 0.15)


@pytest.mark.parametrize(("level", "height"), [(0.7, 2.5), (5, 1.5), (2, -3)])
def test_a_hot_spot_in_counts_is_neither_lost_nor_overshot(level, height):
    def rate(X):
        return np.exp(level + height * bell(X, 0.025))

    rng = np.random.default_rng(0)
    X = rng.random((5000, 2))
    counts = rng.poisson(rate(X))
    fitted = LocalApproxGPRegressor(likelihood="poisson").fit(X, counts)
    assert len(fitted.structure_) == 1
    low, high = fitted.predict_interval(AROUND, 0.99, include_noise=False)
    assert np.mean((low < rate(AROUND)) & (rate(AROUND) < high)) > 0.8
    assert_allclose(fitted.predict(AROUND).mean(), rate(AROUND).mean(), 0.35)


def test_a_hot_spot_is_found_beside_exposures_at_repeated_sites():
    rng = np.random.default_rng(0)
    places = np.repeat(rng.random((1000, 2)), 3, axis=0)
    X = np.column_stack([places, rng.normal(0, 1.5, 3000)])
    counts = rng.poisson(np.exp(X[:, 2] + 2 * bell(places, 0.04)))
    fitted = LocalApproxGPRegressor(likelihood="poisson", spatial_features=[0, 1]).fit(X, counts)
    assert len(fitted.structure_) == 1
    assert_allclose(fitted.predict(np.insert(TOP, 2, 0, axis=1)), np.exp(2), 0.25)


def test_the_classifier_keeps_a_pocket_of_a_rare_class():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 2))
    labels = rng.random(4000) < expit(7 * bell(X, 0.04) - 4)
    fitted = sklgp.LocalApproxGPClassifier().fit(X, labels)
    assert len(fitted.estimators_[0].structure_) == 1
    assert_allclose(fitted.predict_proba([*TOP, [0.5, 0.5]])[:, 1], expit([3, -4]), atol=0.05)


@pytest.mark.parametrize(
    ("likelihood", "draw"),
    [
        ("bernoulli", lambda rng, X: rng.random(len(X)) < 0.02),
        ("bernoulli", lambda rng, X: X[:, 0] > 0.5),
        ("poisson", lambda rng, X: rng.negative_binomial(0.3, 0.05, len(X))),
        ("poisson", lambda rng, X: rng.poisson(np.where(X.sum(axis=1) > 1, 20, 0.2))),
    ],
    ids=["rare", "a border", "clumped", "a cliff"],
)
def test_chance_clusters_and_edges_are_no_peaks(likelihood, draw):
    rng = np.random.default_rng(0)
    X = rng.random((1500, 2))
    assert LocalApproxGPRegressor(likelihood=likelihood).fit(X, draw(rng, X)).structure_ == []


@pytest.mark.thorough
def test_a_rough_field_of_counts_has_no_peaks():
    rng = np.random.default_rng(0)
    X = rng.random((25_000, 2))
    frequencies = rng.standard_normal((2, 1000)) / (0.05 * np.sqrt(rng.chisquare(3, 1000) / 3))
    waves = np.cos(X @ frequencies + rng.uniform(0, 2 * np.pi, 1000))
    counts = rng.poisson(np.exp(np.sqrt(2 / 1000) * waves.sum(axis=1)))
    fitted = LocalApproxGPRegressor(likelihood="poisson").fit(X[:20_000], counts[:20_000])
    assert fitted.structure_ == []


def test_a_burst_is_found_beside_a_cycle_in_dates():
    days = np.arange(600.0)
    f = np.sin(2 * np.pi * days / 7) + 4 * np.exp(-((days - 300) ** 2) / 18)
    X = pd.DataFrame({"day": pd.Timestamp("2020") + pd.to_timedelta(days, "D")})
    fitted = LocalApproxGPRegressor().fit(X, f + np.random.default_rng(0).normal(size=600))
    assert [words.split()[1] for words in fitted.structure_] == ["cycle", "narrow"]
    assert_allclose(fitted.predict(X[295:305]), f[295:305], atol=1.2)


def test_many_peaks_are_all_found_unless_the_model_has_them():
    rng = np.random.default_rng(0)
    X = rng.random((30_000, 2))
    tops = np.stack(np.meshgrid(*[[0.2, 0.4, 0.6, 0.8]] * 2), axis=-1).reshape(-1, 2)

    def whole(X):
        return surface(X) + sum(4 * bell(X, 0.012, top) for top in tops)

    y = whole(X) + rng.normal(size=len(X))
    centers = np.array([peak.center for peak in peaks_over(surface, X, y)])
    assert len(centers) == 16
    assert np.abs(centers[:, None] - tops).max(axis=2).min(axis=0).max() < 0.01
    assert len(peaks_over(whole, X, y)) <= 1


NOISES = {
    "normal": lambda rng, X: rng.normal(size=len(X)),
    "Cauchy": lambda rng, X: rng.standard_cauchy(len(X)),
    "skewed": lambda rng, X: rng.lognormal(size=len(X)) - np.exp(0.5),
    "rare": lambda rng, X: (rng.random(len(X)) < 0.02) - 0.02,
    "a noisy patch": lambda rng, X: rng.normal(size=len(X)) * (1 + 10 * bell(X, 0.03)),
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_of_any_shape_has_no_peak(noise):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.random((4000, 2))
        assert not peaks_over(lambda X: np.zeros(len(X)), X, NOISES[noise](rng, X))


def test_waves_that_the_mean_nearly_follows_are_no_peaks():
    X, y = make_ripples(20_000, random_state=0)

    def shrunk(X):
        return surface(X) + 0.88 * (make_ripples(X=X, noise=0)[1] - surface(X))

    assert peaks_over(surface, X, y) and not peaks_over(shrunk, X, y)
