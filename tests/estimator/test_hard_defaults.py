"""Ordinary data on which defaults can be confidently wrong, each with its right answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data, rmse, truth
from estimators import DEFAULTS, require_parameter
from sklgp.metrics import interval_coverage

pytestmark = pytest.mark.parametrize("make", DEFAULTS)
X, y = make_data()
Z, z = make_data(300, seed=1)


def answer(model, queries=Z):
    return np.array(model.predict(queries, return_std=True))


def test_a_weekly_cycle_under_a_trend_is_not_noise(make):
    rng = np.random.default_rng(0)
    days = np.arange(1000.0)[:, None]
    sales = 2 * np.sin(2 * np.pi * days[:, 0] / 7) + 0.006 * days[:, 0] + rng.normal(0, 0.3, 1000)
    hidden = rng.random(1000) < 0.1
    assert (
        rmse(make().fit(days[~hidden], sales[~hidden]).predict(days[hidden]), sales[hidden]) < 0.55
    )


def test_far_clusters_are_each_fitted(make):
    model = make().fit(np.vstack([X, X + 1e6]), np.r_[y, -y])
    assert rmse(model.predict(np.vstack([Z, Z + 1e6])), np.r_[truth(Z), -truth(Z)]) < 0.07


@pytest.mark.parametrize("code", [1e20, -3.4e38])
def test_codes_in_the_first_rows_of_X(make, code):
    spoiled = X.copy()
    spoiled[:2, 0] = code
    assert rmse(make().fit(spoiled, y).predict(Z), truth(Z)) < 0.06


def test_the_average_of_pure_noise_is_in_doubt(make):
    rng = np.random.default_rng(0)
    scores = []
    for _ in range(12):
        model = make().fit(X[:100], rng.standard_normal(100))
        mean, covariance = model.predict(Z[:60], return_cov=True, include_noise=False)
        scores.append([mean.mean(), np.sqrt(covariance.mean())])
    errors, stds = np.transpose(scores)
    # The mean of 100 rows has a standard error of 0.1.
    assert np.median(stds) > 0.08 and np.mean(np.abs(errors) < 2 * stds) > 0.8


@pytest.mark.parametrize("slope", [2e4, 1e7])
def test_a_steep_covariate_does_not_swallow_the_noise(make, slope):
    require_parameter(make, "spatial_features")
    rows, values = make_data(500, 3)
    values = values + slope * rows[:, 2]
    mean, std = answer(make(spatial_features=[0, 1]).fit(rows[:200], values[:200]), rows[200:])
    assert rmse(mean, values[200:]) < 0.062 and 0.045 < std.mean() < 0.07


def test_one_height_in_two_units_has_no_slope_of_its_own(make):
    require_parameter(make, "spatial_features")
    metres = np.random.default_rng(0).random(500)
    rows = np.column_stack([np.vstack([X, Z]), metres, metres / 0.3048])
    model = make(spatial_features=[0, 1]).fit(rows[:200], y + metres[:200])
    assert (model.coef_std_ > [1, 0.3]).all()
    mean, std = answer(model, rows[200:])
    assert interval_coverage(z + metres[200:], mean, std) > 0.9 and std.mean() < 0.07


@pytest.mark.parametrize("junk", [0.0, -9999.0])
def test_masked_rows_are_as_good_as_dropped(make, junk):
    rows = np.vstack([make_data(600, seed=2)[0], X])
    variances = np.repeat([1e6, 0], [600, 200])
    model = make().fit(rows, np.r_[np.full(600, junk), y], variances)
    assert_array_equal(answer(model), answer(make().fit(X, y)))
    assert model.outliers_.size == 0


def test_a_copy_in_single_precision_is_a_copy(make):
    model = make().fit(np.vstack([X, X.astype(np.float32)]), np.r_[y, y.astype(np.float32)])
    assert_array_equal(answer(model), answer(make().fit(X, y)))


def test_a_doubled_table_keeps_its_honest_replicates_and_ties(make):
    rows = np.vstack([X, np.tile(X[0], (100, 1))])
    values = np.r_[y, np.full(99, y[0]), y[0] + 0.2]
    doubled = make().fit(np.vstack([rows, rows]), np.r_[values, values])
    assert_allclose(answer(doubled), answer(make().fit(rows, values)), atol=0.01)
