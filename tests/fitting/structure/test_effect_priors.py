"""The gain from an effect, against the dense likelihood, and its gradient."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process.kernels import ConstantKernel as C
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import central_differences
from sklgp import KrigingRegressor
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.structure.priors import CycleLoss, LevelLoss
from sklgp._fitting.structure.trial import KernelTrial, Sample
from sklgp._solvers.effects.kinds import Axis, Cycle, Levels
from structured import stations

FIELD = C(0.3) * Matern([0.5, 0.4, 2.0]) + WhiteKernel(0.03)
SITES = Levels(np.array([0, 1]), C(0.2) * Matern([0.4, 0.6]) + WhiteKernel(0.1))
DAYS = Levels(np.array([2]), C(0.6) * Matern(3.0, nu=0.5) + WhiteKernel(0.2))


def make_trial():
    X, y, _ = stations(8, 15)
    data = KrigingRegressor(FIELD, optimizer=None).fit(X[:, :3], y)._data
    return KernelTrial(Sample(data, TrendBasis.from_rows(data.rows, None)), FIELD)


def dense_evidence(sample, effects):
    X = sample.rows.points
    covariance = FIELD(X)
    for effect in effects:
        keys = X[:, effect.columns]
        same = (keys[:, None] == keys).all(axis=2)
        covariance += effect.kernel(keys, keys) + effect.kernel.k2.noise_level * same
    return stats.multivariate_normal(cov=covariance).logpdf(sample.y)


def test_the_evidence_and_the_gain_beside_other_effects_are_the_dense_ones():
    trial = make_trial()
    sample = trial.sample
    constant = len(sample) * np.log(2 * np.pi) / 2
    both, days = (dense_evidence(sample, effects) for effects in ([DAYS, SITES], [DAYS]))
    assert_allclose(trial.given([DAYS, SITES]).log_evidence - constant, both, 1e-7)

    block = sample.levels(SITES)
    signal = trial.given([DAYS]).signal(block.columns)
    loss = LevelLoss(kernel_form(SITES.kernel, block.points), block.points, signal)
    theta = SITES.kernel.theta
    assert_allclose(-loss(theta)[0], both - days, 1e-6)
    assert_allclose(loss(theta)[1], central_differences(lambda x: loss(x, False), theta), atol=1e-6)


def test_the_gradient_of_a_cycle():
    trial = make_trial()
    cycle = Cycle(Axis.of(trial.sample.rows, 2), 0.8, np.ones(14))
    loss = CycleLoss(cycle, trial.given().signal(cycle.features(trial.sample.rows)))
    theta = np.array([-1, 0.3, -2, -3, -1])
    assert_allclose(loss(theta)[1], central_differences(lambda x: loss(x)[0], theta), atol=1e-6)
