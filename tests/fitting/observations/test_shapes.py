"""Which bounds, warps and tails are adopted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from common import make_data, rmse, truth
from sklgp import KrigingRegressor, LocalApproxGPRegressor
from sklgp._fitting.observations.support import find_bounds, find_steps
from sklgp._fitting.observations.tails import tail_degrees

X, y = make_data(150, noise=0.3)
Z = make_data(200, seed=1)[0]
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        (y + 2, (-np.inf, np.inf)),
        (RNG.random(500), (-np.inf, np.inf)),
        (np.repeat(np.arange(1.0, 14), 13), (-np.inf, np.inf)),
        (RNG.exponential(size=100), (0, np.inf)),
        (-RNG.exponential(size=100), (-np.inf, 0)),
        (np.clip(y, -0.2, 1.2), (-0.2, 1.2)),
    ],
)
def test_bounds(values, bounds):
    assert find_bounds(values) == bounds


def test_steps_are_open_where_few_rows_are_and_never_negative():
    steps = find_steps(np.repeat([1.0, 2, 3, 4, 5], [1, 9, 20, 30, 40]))
    assert_array_equal(steps.values, [0, 1, 2, 3, 4, 5])
    assert (np.diff(steps.thresholds) > 0).all()
    assert find_steps(np.repeat([0.0, 1, 2], [80, 18, 2])).values.max() > 20
    assert find_steps(np.repeat([0.0, 1, 2.7], [80, 18, 2])) is None


def test_an_exact_step_is_a_map_and_not_a_label():
    model = KrigingRegressor().fit(X, 1.0 * (X[:, 0] > 0.5))
    assert model._responses[0].steps is None and not model._data.has_pseudo_rows
    assert_array_equal(model.bounds_, [0, 1])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_tail_on_either_side_is_warped(sign):
    model = KrigingRegressor().fit(X, 7 + sign * np.exp(y))
    assert model.warp_.power <= 0.25
    lower, median, upper = model.predict_quantiles(Z, [0.025, 0.5, 0.975]).T
    assert (sign * (upper + lower - 2 * median) > 0).all()
    assert rmse(model.predict(Z), 7 + sign * np.exp(truth(Z) + 0.045)) < 0.3


def test_skew_that_the_inputs_explain_is_not_warped():
    assert KrigingRegressor().fit(X, np.exp(2 * truth(X)) + y - truth(X)).warp_ is None


def test_numbers_in_the_units_of_y_turn_the_warp_off_unless_it_is_asked_for():
    rows = np.column_stack([X, np.arange(150) % 2])
    amounts = np.exp(y + 0.5 * rows[:, 2])
    assert KrigingRegressor(spatial_features=[0, 1]).fit(rows, amounts).warp_ is None
    assert KrigingRegressor().fit(rows, amounts, noise_variance=0.01).warp_ is None
    assert KrigingRegressor(RBF() + WhiteKernel()).fit(rows, amounts).warp_ is None
    forced = KrigingRegressor(spatial_features=[0, 1], warp=True).fit(rows, amounts)
    ratios = forced.predict(np.insert(Z, 2, 1, axis=1)) / forced.predict(np.insert(Z, 2, 0, axis=1))
    assert_allclose(np.median(ratios), np.exp(0.5), rtol=0.1)


def test_a_slope_between_bounds_is_not_flattened_by_them():
    rows, values = make_data(300, 3, noise=0.3)
    model = LocalApproxGPRegressor(spatial_features=[0, 1])
    model.fit(rows, np.maximum(values + 2 * rows[:, 2] - 1.5, 0))
    assert abs(model.coef_[0] - 2) < 0.25


def test_degrees():
    rng = np.random.default_rng(0)
    assert tail_degrees(rng.standard_t(5, 2000) * np.sqrt(3 / 5)) in (4, 5, 7)
    assert tail_degrees(rng.normal(0, 1, 2000)) == tail_degrees(rng.normal(0, 0.5, 2000)) == np.inf


@pytest.mark.parametrize(
    ("options", "values", "message"),
    [
        ({"outliers": "clip"}, y, "outliers"),
        ({"warp": "log"}, y, "warp"),
        ({"bounds": (1, 0)}, y, "bounds must"),
        ({"bounds": 0}, y, "bounds must"),
        ({"bounds": (0, None)}, y, "outside bounds"),
        ({"likelihood": "gamma"}, y, "likelihood"),
        ({"likelihood": "poisson"}, np.abs(y), "whole and not negative"),
        ({"likelihood": "poisson"}, np.rint(y), "whole and not negative, got -"),
        ({"likelihood": "poisson", "warp": True}, np.ones(150), "neither warp"),
        ({"likelihood": "poisson", "alpha": 0.1}, np.ones(150), "nor alpha"),
        ({"likelihood": "bernoulli"}, np.full(150, 2), "0 or 1"),
    ],
)
def test_refusals(options, values, message):
    with pytest.raises(ValueError, match=message):
        KrigingRegressor(**options).fit(X, values)
