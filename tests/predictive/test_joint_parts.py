"""Each part's covariance and draws, against the matrix that it stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklgp._predictive import covariance_sum
from sklgp._predictive.correlation import SameWithinSites
from sklgp._predictive.joint import (
    Correlated,
    HeavyTailed,
    Independent,
    JointMixture,
    JointSum,
    LowRank,
    OnRows,
    SideBySide,
    allot_draws,
    covariance_of,
)

RNG = np.random.default_rng(0)
SITES, SOME = np.array([0, 1, 0, 2, 1]), np.array([1, 2, 4])
MEAN, STD, ROOTS, LOADINGS = (RNG.random(shape) for shape in [(5, 2), (5, 2), (5, 2, 2), (5, 3)])
SAME, EYE = SITES[:, None] == SITES, np.eye(5)


# Reference covariances have the axes (row, target, row, target).
def of_std(correlation, std):
    return np.einsum("ij,it,jt,tu->itju", correlation, std, std, np.eye(2))


def of_roots(correlation):
    return np.einsum("ij,itk,juk->itju", correlation, ROOTS, ROOTS)


def on_some(matrix):
    is_in = np.isin(np.arange(5), SOME)
    return matrix * is_in[:, None, None, None] * is_in[:, None]


LOW_RANK = of_std(LOADINGS @ LOADINGS.T, np.tile([1.0, 0.5], (5, 1)))
PARTS = {
    "noise": (Independent(STD), of_std(EYE, STD)),
    "noise shared by targets": (Independent(ROOTS), of_roots(EYE)),
    "field": (Correlated(STD, SameWithinSites(SITES)), of_std(SAME, STD)),
    "field of one spread": (
        Correlated(STD[:, :1], SameWithinSites(SITES)),
        of_std(SAME, STD[:, [0, 0]]),
    ),
    "field shared by targets": (Correlated(ROOTS, SameWithinSites(SITES)), of_roots(SAME)),
    "low rank": (LowRank(LOADINGS, np.array([1.0, 0.5])), LOW_RANK),
    "some rows": (OnRows(SOME, LowRank(LOADINGS[SOME], np.array([1.0, 0.5]))), on_some(LOW_RANK)),
    "heavy tails": (HeavyTailed([Independent(STD)], 9.0), of_std(EYE, STD)),
}


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(covariance_sum, "_BLOCK_ROWS", 2)


def assert_distribution(joint, mean, covariance):
    assert_allclose(covariance_of(joint), np.einsum("itjt->ijt", covariance), atol=1e-13)
    draws = joint.sample(40000, np.random.default_rng(1)).reshape(mean.size, -1)
    assert_allclose(draws.mean(axis=1), mean.ravel(), atol=0.03)
    assert_allclose(np.cov(draws), covariance.reshape(mean.size, -1), atol=0.03, rtol=0.03)


@pytest.mark.parametrize("name", PARTS)
def test_a_part(name):
    part, covariance = PARTS[name]
    assert_distribution(JointSum(MEAN, [part]), MEAN, covariance)


def test_a_mixture_of_sums():
    (field, of_field), (noise, of_noise) = PARTS["field"], PARTS["noise"]
    components = [JointSum(MEAN, [field, noise]), JointSum(-MEAN, [noise])]
    mixture = JointMixture((5, 2), np.array([0.25, 0.75]), components.__getitem__)
    between = 0.75 * np.multiply.outer(MEAN, MEAN)
    assert_distribution(mixture, -MEAN / 2, of_field / 4 + of_noise + between)


def test_targets_side_by_side():
    groups = [JointSum(MEAN[:, [t]], [Independent(STD[:, [t]])]) for t in range(2)]
    assert_distribution(SideBySide(groups), MEAN, of_std(EYE, STD))


def test_heavy_tails_are_those_of_students_t():
    joint = JointSum(np.zeros((1, 1)), [HeavyTailed([Independent(np.ones((1, 1)))], 4.0)])
    draws = joint.sample(20000, np.random.default_rng(0)).ravel()
    assert stats.kstest(draws, stats.t(4, scale=0.5**0.5).cdf).pvalue > 0.01


def test_components_get_their_share_of_the_draws():
    weights, rng = np.array([0.5, 0.3, 0.2]), np.random.default_rng(0)
    assert {k: len(own) for k, own in allot_draws(weights, 100, rng)} == {0: 50, 1: 30, 2: 20}
    lone_draws = [next(allot_draws(weights, 1, rng))[0] for _ in range(2000)]
    assert_allclose(np.bincount(lone_draws) / 2000, weights, atol=0.03)
