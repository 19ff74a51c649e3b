"""R-hat and the effective sample size, on chains whose answers are known."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import signal

from sklgp._mcmc.diagnostics import effective_size, r_hat

NOISE = np.random.default_rng(0).standard_normal((4, 5000))
IS_FIRST = np.eye(4, 1)


def test_effective_sizes():
    assert_allclose(effective_size(NOISE), 20000, rtol=0.1)
    # A correlation of 0.8 between neighbours divides the size by (1 + 0.8) / (1 - 0.8).
    assert_allclose(effective_size(signal.lfilter([1], [1, -0.8], NOISE)), 20000 / 9, rtol=0.15)
    assert effective_size(NOISE + 3 * IS_FIRST) < 20


def test_alternating_draws_have_a_bounded_size():
    alternating = signal.lfilter([1], [1, 0.99], NOISE)
    assert_allclose(effective_size(alternating), 20000 * np.log10(20000))


def test_r_hat_sees_another_location_another_spread_and_a_drift():
    assert r_hat(NOISE) < 1.005
    assert r_hat(NOISE + IS_FIRST) > 1.05
    assert r_hat(NOISE * (1 + 3 * IS_FIRST)) > 1.05
    assert r_hat(NOISE + np.linspace(0, 2, 5000)) > 1.05


def test_constant_stuck_and_short_chains():
    assert r_hat(np.ones((2, 8))) == 1
    assert effective_size(np.ones((2, 8))) == 16
    assert r_hat(np.repeat(IS_FIRST, 8, axis=1)) == np.inf
    assert np.isnan(r_hat(NOISE[:, :3]))
    assert np.isnan(effective_size(NOISE[:, :3]))
