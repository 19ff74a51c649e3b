"""Adding rows: exactly under the present hyperparameters, or by a fit of all when that is due."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import dense_kriging, make_data
from sklgp import KrigingRegressor, LocalApproxGPRegressor, OutlierWarning

X, y = make_data(200)
Z, _ = make_data(20, seed=1)
KERNEL = 1.0 * Matern(0.4) + WhiteKernel(0.003)
both = pytest.mark.parametrize("kind", [KrigingRegressor, LocalApproxGPRegressor])


def assert_same(first, second, queries=Z, tolerance=1e-8):
    assert_allclose(first.predict(queries, True), second.predict(queries, True), atol=tolerance)


@both
def test_added_rows_give_the_exact_posterior(kind):
    rows = np.vstack([X[:60], X[[3, 59]]])
    values = np.column_stack([y[:62], rows[:, 0]])
    noise = np.r_[np.zeros(45), np.linspace(0, 0.1, 17)]
    model = kind(KERNEL, optimizer=None, normalize_y=False).partial_fit(rows[:45], values[:45])
    for part in (slice(45, 46), slice(46, 59), slice(59, 62)):
        model.partial_fit(rows[part], values[part], noise[part])
    mean, covariance = dense_kriging(KERNEL, rows, values, Z, noise + 1e-10)
    found = model.predict(Z, return_std=True)
    assert_allclose(found[0], mean, atol=1e-8)
    assert_allclose(found[1][:, 1] ** 2, np.diag(covariance), rtol=1e-8)
    assert_array_equal(model.X_train_, rows)
    assert_array_equal(model.y_train_, values)


def test_the_exact_models_attributes_follow():
    model = KrigingRegressor(KERNEL, optimizer=None, trend="linear")
    whole = clone(model).fit(X, y)
    model.fit(X[:150], y[:150]).partial_fit(X[150:], y[150:])
    assert_same(model, whole)
    for name in ("L_", "alpha_", "log_marginal_likelihood_value_"):
        assert_allclose(getattr(model, name), getattr(whole, name), atol=1e-8)


@pytest.mark.parametrize(
    "model",
    [
        KrigingRegressor(),
        KrigingRegressor(warp=True),
        LocalApproxGPRegressor(),
        LocalApproxGPRegressor(method="tiles", n_neighbors=40),
        LocalApproxGPRegressor(method="alc", n_neighbors=20),
    ],
    ids=str,
)
def test_hyperparameters_stay_and_loading_conditions_from_scratch(model):
    model = clone(model).fit(X[:150], y[:150])
    before = copy.copy(model)
    for row in range(150, 170):
        model.partial_fit(X[[row]], y[[row]])
    assert model.kernel_ == before.kernel_
    assert_array_equal(model.y_train_[:150], before.y_train_)
    stds = [one.predict(X[150:170], True, include_noise=False)[1] for one in (model, before)]
    assert stds[0].mean() < 0.98 * stds[1].mean()
    loaded = pickle.loads(pickle.dumps(model))
    assert_same(model, loaded)
    assert_same(model.partial_fit(X[170:], y[170:]), loaded.partial_fit(X[170:], y[170:]))


@both
@pytest.mark.parametrize("reason", ["growth", "disagreement", "past a bound"])
def test_all_rows_are_fitted_afresh(kind, reason):
    size = 150 if reason == "growth" else 110
    values = np.maximum(y[:size], 0) if reason == "past a bound" else y[:size].copy()
    values[100:] += {"growth": 0, "disagreement": 0.4, "past a bound": -1e-3}[reason]
    model = kind().fit(X[:100], values[:100]).partial_fit(X[100:size], values[100:])
    assert_same(model, kind().fit(X[:size], values), tolerance=0)


def test_a_code_is_left_out_and_a_copy_adds_nothing():
    model = KrigingRegressor().fit(X[:100], y[:100])
    before = copy.copy(model)
    assert_same(model.partial_fit(X[:5], y[:5]), before)
    with pytest.warns(OutlierWarning):
        model.partial_fit(X[[100]], [-9999])
    assert_array_equal(model.dropped_, [105])
    assert_same(model, before)


def test_a_new_label_is_learned():
    frame = pd.DataFrame({"x": X[:, 0], "kind": ["a", "b"] * 40 + ["c"] * 120})[:90]
    model = KrigingRegressor().fit(frame[:70], y[:70]).partial_fit(frame[70:80], y[70:80])
    model.partial_fit(frame[80:], y[80:90])
    assert list(model.categories_[1]) == ["a", "b", "c"]
    assert_same(model, KrigingRegressor().fit(frame, y[:90]), frame[::9], tolerance=0)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"likelihood": "poisson"}, np.random.default_rng(0).poisson(np.exp(1 + y))),
        ({"bounds": (0, None)}, np.maximum(y, 0)),
    ],
    ids=["counts", "censored"],
)
def test_counts_and_censored_rows_move_the_fit_as_a_whole_one_would(options, values):
    model = KrigingRegressor(**options).fit(X[:140], values[:140])
    kernel, before = model.kernel_, model.predict(X[140:])
    after = model.partial_fit(X[140:], values[140:]).predict(X[140:])
    assert model.kernel_ == kernel
    whole = KrigingRegressor(**options).fit(X, values).predict(X[140:])
    assert np.abs(after - whole).mean() < 0.6 * np.abs(before - whole).mean()


@both
def test_bad_rows_leave_the_model_as_it_was(kind):
    model = kind(KERNEL, optimizer=None, bounds=(-5, 5)).fit(X[:50], y[:50])
    before = copy.deepcopy(model)
    for arguments, cause in [
        ((X[:1, :1], y[:1]), "features"),
        ((X[:1], [[1, 2]]), "2 targets"),
        ((X[:1], [np.nan]), "NaN"),
        ((X[:1], [7]), "outside bounds"),
        ((X[:1], y[:1], -1), "negative"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(*arguments)
    assert len(model.X_train_) == 50
    assert_same(model, before, tolerance=0)


def test_a_fixed_kernel_does_not_keep_the_scaling_of_its_first_row():
    model = KrigingRegressor(KERNEL, optimizer=None, normalize_y=True)
    for row in range(27):
        model.partial_fit(X[[row]], 100 * y[[row]])
    assert_same(model, clone(model).fit(X[:27], 100 * y[:27]))
