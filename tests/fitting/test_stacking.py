import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from sklgp import stacking_weights


def problem(kind, seed):
    rng = np.random.default_rng(seed)
    y = rng.standard_t(3, (200, 1))
    if kind == "alike":
        return stats.norm.logpdf(y, rng.normal(0, 1e-4, 12), rng.choice([1.0, 3.0], 12))
    if kind == "copies":
        return np.repeat(stats.norm.logpdf(y, 0, [0.5, 1, 4]), 3, axis=1)
    if kind == "sharp":
        return stats.norm.logpdf(y, rng.normal(0, 2, 20), 0.02) - 1e4
    if kind == "more models than rows":
        return stats.norm.logpdf(y[:15], rng.normal(0, 2, 300), rng.uniform(0.1, 2, 300))
    return stats.norm.logpdf(y, rng.normal(0, 1, 9), rng.uniform(0.3, 3, 9))


def score(logs, weights):
    return special.logsumexp(logs, b=weights, axis=1).mean()


@pytest.mark.parametrize("kind", ["plain", "alike", "copies", "sharp", "more models than rows"])
def test_the_certificate_holds(instruction_set, kind):
    for seed in range(20):
        logs = problem(kind, seed)
        weights, gap = stacking_weights(logs)
        densities = np.exp(logs - logs.max(axis=1, keepdims=True))
        slopes = (densities / (densities @ weights)[:, None]).mean(axis=0)
        assert weights.min() >= 0 and abs(weights.sum() - 1) < 1e-12
        assert gap <= 1e-9 and np.log(slopes.max()) <= gap + 1e-12


def test_a_general_optimiser_finds_nothing_better():
    logs = problem("plain", 0)
    weights, _ = stacking_weights(logs)
    other = optimize.minimize(lambda z: -score(logs, special.softmax(z)), np.zeros(9))
    assert 0 <= score(logs, weights) + other.fun + 1e-9 < 1e-3
    assert (weights == 0).any()


def test_rows_that_some_models_rule_out():
    logs = np.where(np.eye(3)[[0, 0, 0, 1]], 0.0, -np.inf)
    assert_allclose(stacking_weights(logs)[0], [0.75, 0.25, 0], atol=1e-8)


@pytest.mark.parametrize(
    "bad", [[1.0], [[]], [[np.nan, 0]], [[np.inf, 0]], [[-np.inf]], [["a"]], np.zeros((1, 20001))]
)
def test_bad_densities_are_refused(bad):
    with pytest.raises(ValueError, match="log_densities"):
        stacking_weights(bad)
