"""The approximate posteriors, against importance sampling and quadrature on tiny problems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from common import make_data, rmse, truth
from sklgp import KrigingRegressor, LocalApproxGPRegressor
from sklgp._fitting.observations import pilot, propagation
from sklgp._fitting.observations.likelihoods import Intervals, Poisson

X = np.array([[0.0], [0.3], [0.4], [0.9], [1.3], [1.3]])
QUERIES = np.array([[0.35], [0.7], [2.0]])
KERNEL = ConstantKernel(1.5) * RBF(0.5)
NOISE = 0.3
GRID = np.linspace(-30, 30, 600_001)


def sampled_posterior(log_likelihood):
    """Return draws of the field at the queries, and their weights."""
    points = np.vstack([X, QUERIES])
    root = np.linalg.cholesky(KERNEL(points) + 1e-10 * np.eye(len(points)))
    draws = np.random.default_rng(0).standard_normal((300_000, len(points))) @ root.T
    return draws[:, len(X) :], special.softmax(log_likelihood(draws[:, : len(X)]).sum(axis=1))


def moments(values, weights):
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def exact_and_local(kernel, **options):
    shared = {"optimizer": None, "normalize_y": False, **options}
    return KrigingRegressor(kernel, **shared), LocalApproxGPRegressor(kernel, **shared)


def test_counts():
    y = np.array([0, 2, 5, 1, 0, 0])
    f, weights = sampled_posterior(lambda f: y * f - np.exp(f))
    for model in exact_and_local(KERNEL, likelihood="poisson"):
        model.fit(X, y)
        mean, std = model.predict(QUERIES, return_std=True, include_noise=False)
        assert_allclose(mean, weights @ np.exp(f), rtol=0.03)
        assert_allclose(std, moments(np.exp(f), weights)[1], rtol=0.15)
        assert_allclose(model.predict_cdf(QUERIES, 0), weights @ np.exp(-np.exp(f)), atol=0.01)


def test_labels_have_the_posterior_of_a_logistic_link():
    y = np.array([1, 1, 1, 0, 0, 1])
    f, weights = sampled_posterior(lambda f: special.log_expit((2 * y - 1) * f))
    for model in exact_and_local(KERNEL, likelihood="bernoulli"):
        assert_allclose(model.fit(X, y).predict(QUERIES), weights @ special.expit(f), atol=0.01)


def test_censored_rows():
    y = np.array([0, 0, 0.5, 1.5, 0, 0.2])

    def log_likelihood(f):
        below = stats.norm.logcdf(0, f, NOISE)
        above = stats.norm.logsf(1.5, f, NOISE)
        return np.select([y == 0, y == 1.5], [below, above], stats.norm.logpdf(y, f, NOISE))

    f, weights = sampled_posterior(log_likelihood)
    new = np.clip(f + np.random.default_rng(1).normal(0, NOISE, f.shape), 0, 1.5)
    for model in exact_and_local(KERNEL + WhiteKernel(NOISE**2), bounds=(0, 1.5)):
        model.fit(X, y)
        assert_allclose(model.predict(QUERIES, return_std=True), moments(new, weights), atol=0.02)
        assert_allclose(model.predict_cdf(QUERIES, 0), weights @ (new == 0), atol=0.04)


@pytest.mark.parametrize(("mean", "variance"), [(0.5, 2.0), (-6.0, 0.5), (4.0, 0.01)])
@pytest.mark.parametrize(
    ("likelihood", "logs"),
    [
        (Poisson(np.array([0.0])), -np.exp(GRID)),
        (Poisson(np.array([300.0])), 300 * GRID - np.exp(GRID)),
        (Intervals(np.array([-np.inf]), np.array([1.0])), np.where(GRID < 1, 0, -np.inf)),
        (Intervals(np.array([1.0]), np.array([2.0])), np.where(abs(GRID - 1.5) < 0.5, 0, -np.inf)),
        (Intervals(np.array([0.0]), np.array([np.inf]), 1.7), special.log_ndtr(GRID / 1.7)),
    ],
)
def test_tilted_moments_against_a_fine_grid(likelihood, logs, mean, variance):
    exact_mean, std = moments(GRID, special.softmax(logs - (GRID - mean) ** 2 / (2 * variance)))
    found_mean, found_variance = likelihood.tilt(np.array([mean]), np.array([variance]))
    assert_allclose([found_mean[0], np.sqrt(found_variance[0])], [exact_mean, std], atol=2e-4)


def test_updates_from_neighbors_give_nearly_the_exact_posterior(monkeypatch):
    rows = make_data(300)[0]
    counts = np.random.default_rng(0).poisson(np.exp(truth(rows)))
    model = KrigingRegressor(RBF(0.3), optimizer=None, likelihood="poisson")
    exact = model.fit(rows, counts).predict(rows)
    for module in (pilot, propagation):
        monkeypatch.setattr(module, "MAX_EXACT", 10)
    assert 0 < rmse(model.fit(rows, counts).predict(rows) / exact, 1) < 0.02
