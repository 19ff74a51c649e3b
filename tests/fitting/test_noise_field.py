"""The noise variance as a field over space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from common import central_differences
from sklgp._core.lattice import Lattice
from sklgp._fitting.noise_field import NoiseField, Residuals
from sklgp._solvers.features import NOISE_FLOOR

LATTICE = Lattice(np.zeros(2), np.ones(2), (6, 6))
START = NoiseField(LATTICE, np.log(0.1), np.zeros(LATTICE.size))
POINTS = np.random.default_rng(0).random((3000, 2))
RISING = 0.001 * 100 ** POINTS[:, 0]


def refit(variances, known=0.0, degrees=1.0, varies=True):
    """Fit a field to errors of these variances, in three rounds."""
    ones = np.ones(len(POINTS))
    errors = np.random.default_rng(1).normal(0, np.sqrt((variances + known) * degrees * ones))
    residuals = Residuals(errors**2, degrees * ones, known * ones)
    field = START
    for _ in range(3):
        field = field.refit(POINTS, residuals, varies)
    return field


def test_the_loss_is_a_normal_likelihood():
    errors, known, logs = np.random.default_rng(0).random((3, 12))
    loss = Residuals(errors**2, np.ones(12), known).loss(logs)[0]
    expected = -norm(scale=np.sqrt(known + np.exp(logs))).logpdf(errors).sum()
    assert_allclose(loss + 6 * np.log(2 * np.pi), expected)


def test_gradient_of_the_loss():
    rng = np.random.default_rng(0)
    residuals = Residuals(*rng.random((3, 12)))
    logs = rng.normal(0, 1, 12)
    numeric = central_differences(lambda point: residuals.loss(point)[0], logs)
    assert_allclose(residuals.loss(logs)[1], numeric, atol=1e-8)


def test_a_rising_noise_is_followed_only_if_it_may_vary():
    assert np.abs(np.log(refit(RISING)(POINTS) / RISING)).mean() < 0.15
    assert_allclose(refit(RISING, varies=False)(POINTS), RISING.mean(), rtol=0.1)


@pytest.mark.parametrize(("known", "degrees"), [(0.0, 1.0), (0.02, 1.0), (0.0, 0.5)])
def test_even_noise_stays_flat_beside_known_noise_and_leverage(known, degrees):
    field = refit(0.02, known, degrees)
    assert not field.nodes.any()
    assert_allclose(field(POINTS), 0.02, rtol=0.1)


def test_exact_rows_leave_the_floor():
    assert_allclose(refit(0.0)(POINTS), NOISE_FLOOR, rtol=0.1)


def test_a_flattened_field_has_the_given_variance():
    assert_allclose(refit(RISING).flattened(0.3)(POINTS), 0.3)
