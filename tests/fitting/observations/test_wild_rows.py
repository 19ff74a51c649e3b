"""Which rows are set aside. Every estimator shares this search, so none is fitted here."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sklgp
from common import make_data, truth


class Reader(sklgp.KrigingRegressor):
    def _fit(self, data, measured, rng):
        pass


def read(X, y, noise_variance=None, **options):
    """Return a model that has read the rows, and its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = Reader(**options).fit(X, y, noise_variance)
    return model, [str(one.message) for one in caught]


@pytest.mark.parametrize("code", [-9999, -99, 999999, 1e20, np.float32(9.96921e36), -5000])
@pytest.mark.parametrize(("n_rows", "n_codes"), [(10, 2), (49, 1), (200, 11), (200, 50)])
def test_codes_are_dropped_and_named(code, n_rows, n_codes):
    X, y = make_data(n_rows)
    y[:n_codes] = code
    model, (message,) = read(X, y)
    assert_array_equal(model.dropped_, np.arange(n_codes))
    assert f"y = {code:g} in {n_codes} row" in message


def test_a_patch_is_dropped_if_it_is_a_usual_code_and_else_reported():
    X, y = make_data()
    is_patch = X[:, 0] < 0.6
    assert_array_equal(read(X, np.where(is_patch, -9999, y))[0].dropped_, np.flatnonzero(is_patch))
    model, (message,) = read(X, np.where(X[:, 0] < 0.1, -5000, y))
    assert model.outliers_.size == 0 and "fills a region" in message


def test_two_equal_values_side_by_side_are_no_plateau():
    X, y = make_data()
    X[1], y[:2] = X[0] + 1e-3, -5000
    assert_array_equal(read(X, y)[0].dropped_, [0, 1])


def test_a_usual_code_among_like_values_is_a_value():
    X, y = make_data()
    prices = np.round(500 + 250 * y)
    prices[prices.argmax()] = 999
    assert read(X, np.minimum(prices, 999))[1] == []


@pytest.mark.parametrize(
    ("noise", "glitch", "n_rows", "is_dropped"),
    [(0.05, 30, 200, True), (0, 30, 200, False), (0, 3000, 200, True), (0.05, 30, 25, False)],
)
def test_a_lone_peak_in_exact_or_few_rows_must_be_gross(noise, glitch, n_rows, is_dropped):
    X, y = make_data(n_rows, noise=noise)
    y[7] = glitch
    assert list(read(X, y)[0].dropped_) == [7] * is_dropped


def test_known_noise_explains_a_far_value():
    X, y = make_data()
    y[7] = 30
    assert read(X, y, np.where(np.arange(200) == 7, 400, 0))[1] == []


@pytest.mark.parametrize(
    ("options", "n_set_aside", "n_dropped", "n_warnings"),
    [
        ({}, 4, 1, 1),
        ({"outliers": "drop"}, 4, 4, 0),
        ({"outliers": "keep"}, 0, 0, 0),
        ({"noise_level": 0}, 1, 1, 1),
        ({"kernel": sklgp.kernels.FreeMatern()}, 0, 0, 0),
        ({"kernel": sklgp.kernels.FreeMatern(), "outliers": "drop"}, 4, 4, 0),
    ],
)
def test_the_user_decides(options, n_set_aside, n_dropped, n_warnings):
    X, y = make_data()
    y[:4] = -9999, 190, 200, 230
    model, messages = read(X, y, **options)
    assert (len(model.outliers_), len(model.dropped_)) == (n_set_aside, n_dropped)
    assert len(messages) == n_warnings


def test_one_warning_covers_all_targets_and_counts_the_copies():
    X, y = make_data()
    both = np.column_stack([y, -y])
    both[7] = -9999, 1e20
    model, (message,) = read(np.vstack([X, X]), np.vstack([both, both]))
    assert_array_equal(model.dropped_, [7, 207])
    assert "target 0, y = -9999 in 2 rows" in message and "target 1, y = 1e+20" in message


def real_extremes():
    X, y = make_data()
    distances = np.linalg.norm(X - X[7], axis=1)
    yield "region", X, y + 1000 * (distances <= np.sort(distances)[7])
    yield "pair", X, y + 30 * (distances <= np.sort(distances)[1])
    yield "needle", X, np.exp(-2000 * distances**2)
    yield "peak with flanks", X, y + 30 * (distances == 0) + 2 * (distances < 0.07)
    sites = np.repeat(X[:60], 2, axis=0)
    yield "replicates", sites, truth(sites) + y[:120] / 20 + 30 * (np.arange(120) < 12)
    rows, values = make_data(500, 8)
    yield "thin slice", rows, values + 30 * (rows[:, 7] < 0.015)
    days = np.column_stack([np.tile(X[:20], (30, 1)), np.repeat(np.arange(30), 20)])
    is_struck = np.tile(distances[:20] <= np.sort(distances[:20])[2], 30) & (days[:, 2] % 9 == 4)
    yield "small storms", days, np.random.default_rng(0).normal(40 * is_struck)
    yield "heavy skew", X, np.exp(2 * np.random.default_rng(0).standard_normal(200))


@pytest.mark.parametrize(("X", "y"), [pytest.param(*one[1:], id=one[0]) for one in real_extremes()])
def test_rows_that_others_agree_with_are_kept(X, y):
    model, messages = read(X, y)
    assert model.outliers_.size == 0 and messages == []


def test_a_large_effect_of_a_covariate_is_not_wild_but_a_glitch_under_it_is():
    X, y = make_data()
    covariates = np.column_stack([np.arange(200) < 2, np.arange(200)])
    y += covariates @ [500, 3]
    y[100] += 40
    assert list(read(np.hstack([X, covariates]), y, spatial_features=[0, 1])[0].dropped_) == [100]


def test_rare_counts_are_kept_though_a_code_among_them_is_not():
    counts = np.random.default_rng(0).poisson(0.03, 300).astype(float)
    counts[7] = -9999
    assert_array_equal(read(make_data(300)[0], counts)[0].outliers_, [7])


def test_an_episode_covers_only_the_gauges_that_it_struck():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.tile(rng.random((30, 2)), (100, 1)), np.repeat(np.arange(100), 30)])
    y = rng.normal(0, 1, 3000) + 40 * ((X[:, 2] == 99) & (X[:, 0] < 0.5))
    model, messages = read(X, y)
    queries = np.array([[0.1, 5, 99], [0.9, 0.5, 99], [0.1, 0.5, 98], [0.1, 0.5, 100]])
    assert_allclose(model._responses[0].offsets(queries), [40, 0, 0, 0], atol=1)
    assert messages == []


def test_minus_one_is_a_code_only_below_a_floor():
    X, y = make_data()
    rain = np.maximum(y, 0)
    rain[:2] = -1
    assert_array_equal(read(X, rain)[0].dropped_, [0, 1])
    assert read(X, np.sign(np.rint(y)))[1] == []
