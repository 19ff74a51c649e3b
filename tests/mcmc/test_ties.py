"""The squared errors that tied rows bring to their region."""

import numpy as np
from numpy.testing import assert_allclose

from sklgp._mcmc.ties import squared_misses, tie_steps


def test_steps_between_tied_values():
    values = np.array([0, 0, 0, 0, 0.001, 0.5, 0.7, 2, 2, 2, 3])
    assert_allclose(tie_steps(values, 3), [0.5] * 4 + [0] * 3 + [1] * 3 + [0])
    assert not tie_steps(values, 5).any()
    assert not tie_steps(np.ones(9), 3).any()


def test_a_miss_is_at_most_three_errors_of_a_stationary_process():
    misses = squared_misses(np.array([0, 0.2, 5]), stationary_error=0.1**2)
    assert_allclose(misses, 3 * np.array([0, 0.2, 0.3]) ** 2)
