import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data, rmse, truth
from estimators import DEFAULTS, require_parameter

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


@pytest.mark.parametrize("code", [-9999, 999999, 1e20, 9.96921e36])
def test_codes_do_not_set_the_prior_mean_or_the_scale(make, code):
    X, y = make_data()
    clean = make().fit(X[5:], y[5:])
    y[:5] = code
    model = make().fit(X, y)
    assert_set_aside(model, np.arange(5))
    assert abs(model.y_train_[5:].mean()) < 1e-9 and abs(model.y_train_[5:].std() - 1) < 0.02
    if "leaf_priors" not in model.get_params():
        assert_allclose(model.predict([[1e6, 1e6]]), clean.predict([[1e6, 1e6]]), atol=0.3)


def test_a_wild_value_of_one_target_leaves_the_others_alone(make):
    X, y = make_data()
    both = np.column_stack([y, 2 * truth(X) + 2 * (y - truth(X))[::-1]])
    both[7, 1] = -9999
    model = make().fit(X, both)
    assert_array_equal(model.outliers_, [7])
    assert rmse(model.predict(Z) / [1, 2], truth(Z)[:, None]) < 0.04


def test_a_large_effect_of_a_covariate_is_not_wild(make):
    require_parameter(make, "spatial_features")
    X, y = make_data()
    is_treated = np.arange(200) < 2
    model = make(spatial_features=[0, 1]).fit(
        np.column_stack([X, is_treated]), y + 500 * is_treated
    )
    assert model.outliers_.size == 0 and abs(model.coef_[0] - 500) < 0.2


def test_rare_events_are_kept_though_a_code_among_them_is_not(make):
    X = make_data(300)[0]
    counts = np.random.default_rng(0).poisson(0.03, 300).astype(float)
    counts[7] = -9999
    assert_array_equal(make().fit(X, counts).outliers_, [7])
