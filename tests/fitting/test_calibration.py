import numpy as np
from numpy.testing import assert_allclose

from common import central_differences
from sklgp._fitting.calibration import HeldOutErrors, VarianceModel, constant_factor, hat_functions

KNOTS = np.array([0.0, 1.0, 3.0])


def held_out(factors, rng, other=0.5):
    variance, ones = rng.uniform(0.5, 2, len(factors)), np.ones(len(factors))
    errors = np.sqrt(factors * variance + other) * rng.standard_normal(len(factors))
    return HeldOutErrors(errors, variance, other * ones, ones)


def test_hat_functions_interpolate_and_hold_their_ends():
    values, heights = np.linspace(-1, 4, 21), np.array([2.0, -1.0, 5.0])
    assert_allclose(hat_functions(KNOTS, values) @ heights, np.interp(values, KNOTS, heights))


def test_gradient_of_the_loss():
    rng = np.random.default_rng(0)
    trials = held_out(np.append(np.ones(9), 1e4), rng)._replace(worth=rng.random(10))
    point = rng.standard_normal(10)
    numeric = central_differences(lambda logs: trials.loss(logs)[0], point)
    assert_allclose(trials.loss(point)[1], numeric, rtol=1e-6)


def test_a_known_factor_is_recovered():
    rng = np.random.default_rng(0)
    truth = VarianceModel(KNOTS, np.array([0.0, 1.0, -0.5]), np.array([0.0, 0.3, 0.8]))
    gaps, roughness = rng.uniform(0, 3, 30000), rng.standard_normal(30000)
    trials = held_out(truth(gaps, roughness), rng)
    found = VarianceModel.fit(trials, KNOTS, gaps, roughness, (0, 1), trusts_first_knot=True)
    assert found.shifts[0] == found.powers[0] == 0
    assert_allclose(found, truth, atol=0.08)
    faded = found.fading_by(5.0).times(2.0)
    assert_allclose(faded(np.array([1.0, 9.0]), 0.0), [2 * np.exp(found.shifts[1]), 2])


def test_one_outlier_does_not_widen_every_interval():
    trials = held_out(np.ones(1000), np.random.default_rng(0))
    trials.errors[0] = 1000
    assert constant_factor(trials) < 1.2


def test_a_few_trials_move_the_factor_only_a_little():
    zeros, ones = np.zeros(2), np.ones(2)
    assert 0.5 < constant_factor(HeldOutErrors(zeros, ones, zeros, ones)) < 1


def test_exact_predictions_leave_some_variance():
    zeros, ones = np.zeros(2000), np.ones(2000)
    assert 1e-5 < constant_factor(HeldOutErrors(zeros, ones, zeros, ones)) < 1e-3


def test_rows_that_are_known_to_be_noise_have_no_say():
    trials = held_out(np.full(1000, 2.0), np.random.default_rng(0))
    masked = HeldOutErrors(*np.repeat([[0.0], [1.0], [1e6], [1.0]], 3000, axis=1))
    assert_allclose(
        constant_factor(HeldOutErrors(*np.hstack([trials, masked]))),
        constant_factor(trials),
        rtol=0.001,
    )
