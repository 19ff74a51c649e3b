import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from sklgp._predictive import marginals
from sklgp._predictive.marginals import Correlations, RaggedMixtures, padded_batches

RNG = np.random.default_rng(0)
ROWS = np.array([2, 0, 2, 1, 2, 0])
WEIGHTS = np.array([0.2, 0.4, 0.3, 1.0, 0.5, 0.6])
LOCATION, STD = RNG.standard_normal((6, 2)), 0.5 + RNG.random((6, 2))
DEGREES = 3 + 10 * RNG.random(6)
SCALES = STD * np.sqrt(1 - 2 / DEGREES)[:, None]
CORRELATION = np.array([[[1, r], [r, 1]] for r in RNG.uniform(-0.9, 0.9, 6)])
Y = RNG.standard_normal((3, 2))


def mixed(values):
    return np.bincount(ROWS, WEIGHTS * values)


def test_ragged_mixtures_of_multivariate_t():
    ragged = RaggedMixtures(
        ROWS, WEIGHTS, LOCATION, STD, DEGREES, Correlations(CORRELATION[::-1], np.arange(6)[::-1])
    )
    (batch,) = padded_batches([ragged])
    densities = [
        stats.multivariate_t(mean, correlation * np.outer(scale, scale), degrees).pdf(Y[row])
        for row, mean, scale, correlation, degrees in zip(
            ROWS, LOCATION, SCALES, CORRELATION, DEGREES, strict=True
        )
    ]
    assert_allclose(batch.joint_log_density(Y), np.log(mixed(np.array(densities))))
    second = stats.t(DEGREES, LOCATION[:, 1], SCALES[:, 1])
    assert_allclose(batch.log_density(Y)[:, 1], np.log(mixed(second.pdf(Y[ROWS, 1]))))
    assert_allclose(mixed(second.cdf(batch.quantile(0.9)[ROWS, 1])), 0.9)


def test_independent_groups_of_different_depths_in_several_batches(monkeypatch):
    monkeypatch.setattr(marginals, "_MAX_ENTRIES", 12)
    ones = Correlations(np.ones((1, 1, 1)), np.zeros(6, dtype=int))
    deep = RaggedMixtures(ROWS, WEIGHTS, LOCATION[:, :1], STD[:, :1], DEGREES, ones)
    flat = RaggedMixtures(np.arange(3), np.ones(3), Y[:, 1:], STD[:3, 1:], DEGREES[:3], ones)
    batches = list(padded_batches([deep, flat]))
    assert len(batches) == 2
    means = np.vstack([batch.mean() for batch in batches])
    assert_allclose(means, np.column_stack([mixed(LOCATION[:, 0]), Y[:, 1]]))
    assert_allclose(np.vstack([batch.total_std() for batch in batches])[:, 1], STD[:3, 1])
