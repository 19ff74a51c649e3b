"""Every figure of y's distribution, against a simulation that shares no code with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklgp._predictive.linked_covariance import SCORES, hermite_loadings, link_covariance
from sklgp._predictive.links import Warp
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.response import Events, Response
from sklgp._predictive.steps import Steps

N_DRAWS = 400_000
RNG = np.random.default_rng(0)
NORMAL, OTHER, UNIFORM = (
    RNG.standard_normal(N_DRAWS),
    RNG.standard_normal(N_DRAWS),
    RNG.random(N_DRAWS),
)
IS_FIRST = RNG.random(N_DRAWS) < 0.7
CENTERS = np.where(IS_FIRST, 0.2, 1.5)
Z = CENTERS + 0.6 * NORMAL
LOG = Warp(power=0.0, origin=-1.0, span=1.0, low=1e-6, high=1e6)
STEPS = Steps(np.array([0.0, 1, 2, 3]), np.array([0.0, 0.5, 2.0]), blur=0.5)
CASES = {
    "warp": (Response(LOG), np.expm1(Z)),
    "mirrored": (Response(Warp(0.0, 1.0, -1.0, 1e-6, 1e6, slope=-1.0)), -np.expm1(-Z)),
    "line beyond the data": (
        Response(LOG._replace(high=2.0)),
        np.where(np.log(2) > Z, np.expm1(Z), 1 + 2 * (Z - np.log(2))),
    ),
    "bounds": (Response(LOG, (0.0, 4.0)), np.clip(np.expm1(Z), 0, 4)),
    "tails": (
        Response(bounds=(0.0, np.inf), degrees=5.0),
        np.maximum(CENTERS + 0.6 * np.sqrt(3 / 5) * RNG.standard_t(5, N_DRAWS), 0),
    ),
    "events": (
        Response(events=Events(np.array([-9.0, 20.0]), np.array([0.03, 0.04]))),
        Z - 9 * (UNIFORM < 0.03) + 20 * (UNIFORM > 0.96),
    ),
    "steps": (Response(steps=STEPS), 1.0 * np.digitize(Z + 0.5 * OTHER, STEPS.thresholds)),
    "counts": (Response(is_poisson=True), 1.0 * RNG.poisson(np.exp(Z))),
}


def latent(std=0.6):
    location = np.array([0.2, 1.5]).reshape(2, 1, 1)
    return Marginals(location, np.array(std), weights=np.array([0.7, 0.3]).reshape(2, 1, 1))


def at(value):
    return np.array([[value]], dtype=float)


def assert_describes(distribution, y):
    close = {"rtol": 0.01, "atol": 0.01}
    assert_allclose(distribution.mean(), y.mean(), **close)
    assert_allclose(distribution.total_std(), y.std(), **close)
    for threshold in (-3, 0, 0.7, 2, 50):
        assert_allclose(distribution.cdf(at(threshold)), np.mean(y <= threshold), atol=0.004)
        assert_allclose(
            distribution.shortfall(at(threshold)), np.maximum(threshold - y, 0).mean(), **close
        )
    for level in (0.1, 0.55, 0.93):
        assert_allclose(distribution.quantile(level), np.quantile(y, level), **close)


@pytest.mark.parametrize("case", CASES)
def test_measurements(case):
    response, y = CASES[case]
    distribution = response.measured(latent())
    assert_describes(distribution, y)
    for value in (0.0, 2.0):
        mass = np.mean(y == value) or np.mean(np.abs(y - value) < 0.05) / 0.1
        assert_allclose(np.exp(distribution.log_density(at(value))), mass, atol=0.005)


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"tails"}))
def test_draws(case):
    response, y = CASES[case]
    rng = np.random.default_rng(1)
    draws = response.measure(Z[None, :40000], latent(), response.tail_factors(40000, rng), rng)
    assert stats.ks_2samp(draws[0].round(9), y[40000:80000].round(9)).statistic < 0.015


def test_heavy_tailed_draws():
    rng = np.random.default_rng(1)
    response = Response(degrees=5.0)
    standard = Marginals(np.zeros((1, 1, 1)), np.ones(1))
    draws = response.measure(NORMAL[None], standard, response.tail_factors(N_DRAWS, rng), rng)
    assert_describes(response.measured(standard), draws[0])


@pytest.mark.parametrize(
    ("case", "mean_given"),
    [
        ("warp", lambda f: np.exp(f + 0.18) - 1),
        ("counts", lambda f: np.exp(f + 0.18)),
        ("events", lambda f: f + 0.53),
        ("steps", lambda f: sum(stats.norm.sf(one, f, np.sqrt(0.61)) for one in STEPS.thresholds)),
    ],
)
def test_the_function_is_the_mean_of_endless_measurements(case, mean_given):
    response = CASES[case][0]
    noisy, field = latent(np.hypot(0.6, 0.6)), latent()
    assert_describes(response.noise_free(noisy, field), mean_given(Z))
    assert_allclose(
        response.function_at(Z[None, :99], noisy, field)[0], mean_given(Z[:99]), atol=0.02
    )


@pytest.mark.parametrize(("mean", "std"), [(-4.0, 2.0), (9.0, 0.003), (9.0, 0.5)])
def test_tiny_and_huge_counts(mean, std):
    rates = np.exp(mean + std * np.linspace(-8, 8, 20001))
    weights = stats.norm.pdf(np.linspace(-8, 8, 20001)) * 16 / 20000
    counts = Response(is_poisson=True).measured(Marginals(at(mean)[None], np.array(std)))
    count = counts.quantile(0.9).item()
    below, within = stats.poisson.cdf([[count - 1], [count]], rates) @ weights
    assert below < 0.9 <= within
    assert_allclose(counts.cdf(at(count)), within, atol=1e-4)
    assert_allclose(counts.log_density(at(count)), np.log(within - below), atol=2e-3)


def test_the_covariance_of_lognormal_values():
    roots = np.random.default_rng(0).normal(0, 0.5, (5, 2))
    covariance = roots @ roots.T
    variances = np.diag(covariance).copy()
    exact = np.exp(np.add.outer(variances, variances) / 2) * np.expm1(covariance)
    std = np.sqrt(np.diag(exact))
    loadings = hermite_loadings(np.exp(np.sqrt(variances)[:, None] * SCORES), std[:, None])
    link_covariance(covariance, loadings, std)
    assert_allclose(covariance, exact, rtol=1e-3, atol=1e-5)
