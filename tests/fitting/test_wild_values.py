import numpy as np
import pytest
from numpy.testing import assert_array_equal

from common import make_data, rmse, truth
from estimators import DEFAULTS

pytestmark = pytest.mark.parametrize("make", DEFAULTS)
Z = make_data(500, seed=1)[0]


def assert_set_aside(model, rows):
    mean, std = model.predict(Z, return_std=True)
    assert_array_equal(model.outliers_, rows)
    assert rmse(mean, truth(Z)) < 0.04 and np.median(std) < 0.1


@pytest.mark.parametrize(("glitch", "noise"), [(30, 0.05), (-9999, 0.05), (-9999, 0)])
def test_a_glitch_is_set_aside(make, glitch, noise):
    X, y = make_data(noise=noise)
    y[7] = glitch
    assert_set_aside(make().fit(X, y), [7])


def test_many_codes_are_set_aside_though_two_are_neighbors(make):
    X, y = make_data()
    X[1], y[:8] = X[0] + 0.01, -9999
    assert_set_aside(make().fit(X, y), np.arange(8))


def test_a_peak_in_noise_free_data_is_kept(make):
    X, y = make_data(100, noise=0)
    y[7] = 30
    assert make().fit(X, y).outliers_.size == 0


def test_a_small_region_of_gross_values_is_kept(make):
    X, y = make_data()
    y[np.argsort(np.linalg.norm(X - 0.5, axis=1))[:8]] += 1000
    assert make().fit(X, y).outliers_.size == 0


def test_a_needle_with_flanks_is_kept(make):
    X = make_data()[0]
    y = np.exp(-2000 * ((X - X[7]) ** 2).sum(axis=1))
    assert make().fit(X, y).outliers_.size == 0
