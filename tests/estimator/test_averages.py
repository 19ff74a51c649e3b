"""`predict_average`, against the whole covariance, dense algebra and draws."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from common import make_data, truth
from estimators import ALL
from sklgp import KrigingRegressor, LocalApproxGPRegressor
from sklgp._solvers.dense import DenseKriging

X, y = make_data()
KERNEL = Matern(0.3, "fixed", nu=1.5)


def averaging(groups, weights):
    matrix = (np.unique(groups)[:, None] == groups) * weights
    return matrix / matrix.sum(axis=1, keepdims=True)


def std_of(matrix, covariance):
    return np.sqrt(np.einsum("gi,ij...,gj->g...", matrix, covariance, matrix, optimize=True))


@pytest.mark.parametrize("make", ALL)
def test_it_agrees_with_the_whole_covariance(make):
    model = make().fit(X, np.column_stack([y, 50 * y[::-1] + 100 * y]))
    # Some rows are repeated, and some lie beyond the data. One group is a single row.
    queries = np.random.default_rng(1).uniform(-0.3, 1.3, (24, 2))[np.arange(30) % 24]
    groups, weights = np.minimum(np.arange(30) % 7, 3) + 2 * (np.arange(30) == 5), np.arange(1, 31)
    matrix = averaging(groups, weights)
    # Neighbours link a group's rows alone, which is another approximation than linking all.
    rtol = 0.1 if model.get_params().get("n_neighbors") == 30 else 0.01
    for include_noise in (False, True):
        mean, covariance = model.predict(queries, return_cov=True, include_noise=include_noise)
        average, std = model.predict_average(queries, groups, weights, True, include_noise)
        assert_allclose(average, matrix @ mean, rtol=1e-10)
        assert_allclose(std, std_of(matrix, covariance), rtol=rtol)
    assert_array_equal(model.predict_average(queries, groups, weights), average)


@pytest.mark.parametrize(
    ("make", "max_exact", "rtol"),
    [
        (KrigingRegressor, 5000, 1e-6),
        (KrigingRegressor, 300, 0.05),
        (partial(LocalApproxGPRegressor, n_neighbors=50), 0, 0.05),
    ],
)
def test_it_agrees_with_scikit_learn(make, max_exact, rtol, monkeypatch):
    monkeypatch.setattr(DenseKriging, "max_exact_draws", max_exact)
    options = {"kernel": KERNEL, "alpha": 0.01, "normalize_y": False}
    queries = np.random.default_rng(2).random((1200, 2))
    # One large group, and small ones that are compact or scattered.
    groups = np.where(queries[:, 0] < 0.5, -1, np.floor(4 * queries[:, 1]))
    groups[:200] = 10 + np.arange(200) % 20
    covariance = GaussianProcessRegressor(**options).fit(X, y).predict(queries, return_cov=True)[1]
    std = make(**options).fit(X, y).predict_average(queries, groups, return_std=True)[1]
    assert_allclose(std, std_of(averaging(groups, np.ones(1200)), covariance), rtol=rtol)


@pytest.mark.parametrize("include_noise", [False, True])
@pytest.mark.parametrize("options", [{"warp": True}, {"likelihood": "poisson"}])
def test_under_a_curve_it_is_close_to_the_draws(options, include_noise):
    rates = np.exp(1 + truth(X))
    values = np.exp(1.5 * y) if "warp" in options else np.random.default_rng(3).poisson(rates)
    model = KrigingRegressor(**options).fit(X, values)
    queries = np.random.default_rng(4).random((60, 2))
    draws = model.sample_y(queries, 4000, include_noise=include_noise).mean(axis=0)
    average, std = model.predict_average(queries, return_std=True, include_noise=include_noise)
    assert_allclose(average, draws.mean(), atol=0.1 * draws.std())
    assert_allclose(std, draws.std(), rtol=0.06)


def test_an_unseen_label_does_not_average_out():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.resize(list("pqr"), len(X))})
    model = KrigingRegressor(spatial_features=["a", "b"])
    model.fit(frame, y + frame["kind"].map({"p": 0, "q": 1, "r": 3}))
    queries = frame[:40].assign(kind=["p", "new"] * 20)
    new, seen = model.predict_average(queries, queries["kind"], return_std=True)[1]
    assert new > 1 > 0.1 > seen


def test_memory_holds_no_matrix_over_the_rows():
    model = LocalApproxGPRegressor(KERNEL, alpha=0.01, n_neighbors=30).fit(X, y)
    queries = np.random.default_rng(5).random((10_000, 2))
    tracemalloc.start()
    model.predict_average(queries, np.maximum(np.arange(10_000), 5000), return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5000**2 / 4


@pytest.fixture(scope="module")
def model():
    return KrigingRegressor(KERNEL, alpha=0.01).fit(X, y)


@pytest.mark.parametrize(
    "groups",
    [
        ["b", "a", "b", "a"],
        [True, False, True, False],
        np.array([[2.5], [-1], [2.5], [-1]]),
        pd.Series(["b", "a", "b", "a"], index=[3, 2, 1, 0], dtype="category"),
        pd.Series(pd.to_datetime(["2021-01-01", "2020-06-01"] * 2, utc=True)),
    ],
)
def test_groups_come_in_sorted_order(model, groups):
    mean = model.predict(X[:4])
    assert_allclose(model.predict_average(X[:4], groups), [mean[1::2].mean(), mean[::2].mean()])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": [1, 2]}, "groups must have one entry for each of 3 rows"),
        ({"groups": "kind"}, "groups must have one entry"),
        ({"groups": ["a", np.nan, "b"]}, "none missing"),
        ({"groups": np.array([1, np.nan, 2])}, "none missing"),
        ({"groups": pd.Series(["a", None, "b"], dtype="string")}, "none missing"),
        ({"groups": pd.to_datetime(["2020", None, "2021"])}, "none missing"),
        ({"weights": [1, 2]}, "weights must have one entry"),
        ({"weights": [1, -1, 1]}, "cannot be negative"),
        ({"weights": [1, np.nan, 1]}, "weights contains NaN"),
        ({"groups": [0, 1, 0], "weights": [1, 0, 1]}, "all zero in the group of row 1"),
        ({"include_noise": "no"}, "include_noise must be"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.predict_average(X[:3], **arguments)
