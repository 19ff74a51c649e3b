"""Columns as users hold them: categories, text, dates and durations."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data, rmse
from estimators import DEFAULTS, require_parameter
from sklgp import KrigingRegressor
from sklgp._data.categories import as_corners
from sklgp._data.columns import indicator_groups

every_estimator = pytest.mark.parametrize("make", DEFAULTS)
X, BASE = make_data(450)
SOIL = np.random.default_rng(3).integers(1, 4, 450)
y = BASE + 3 * (SOIL == 2)


def frame(soil, rows=X):
    return pd.DataFrame({"a": rows[:, 0], "b": rows[:, 1], "soil": soil})


@every_estimator
@pytest.mark.parametrize("spatial", [None, ["a", "b"]], ids=["kernel", "covariate"])
def test_labels_are_not_numbers(make, spatial):
    options = {}
    if spatial:
        require_parameter(make, "spatial_features")
        options = {"spatial_features": spatial}
    answers = []
    for soil in (pd.Categorical(SOIL), np.array(["clay", "loam", "sand"])[SOIL - 1]):
        table = frame(soil)
        model = make(**options).fit(table[:250], y[:250])
        assert model.score(table[250:], y[250:]) > 0.99
        answers.append(pickle.loads(pickle.dumps(model)).predict(table[250:]))
    assert_array_equal(*answers)
    if spatial:
        assert model.coef_names_.tolist() == ["soil=loam", "soil=sand"]
        assert_allclose(model.coef_, [3, 0], atol=0.04)


@every_estimator
@pytest.mark.parametrize("spatial", [None, ["a", "b"]], ids=["kernel", "covariate"])
def test_an_unseen_label_is_as_uncertain_as_the_labels_differ(make, spatial):
    options = {}
    if spatial:
        require_parameter(make, "spatial_features")
        options = {"spatial_features": spatial}
    rng = np.random.default_rng(0)
    site = rng.integers(0, 6, 300)
    effects = np.array([-1.5, -1, -0.3, 0.3, 1, 1.5])
    table = frame(np.array(list("uvwxyz"))[site], X[:300])
    model = make(**options).fit(table, BASE[:300] + effects[site])
    mean, std = model.predict(frame("new", X[300:]), return_std=True)
    assert rmse(mean, BASE[300:]) < 0.7 and 0.6 < std.mean() < 2.5


def test_rows_of_one_unseen_label_share_its_effect():
    model = KrigingRegressor(spatial_features=["a", "b"]).fit(frame(pd.Categorical(SOIL)), y)
    queries = frame(pd.Categorical([7, 7, 8, 1]), X[:4])
    std = model.predict(queries, return_std=True)[1]
    covariance = model.predict(queries, return_cov=True)[1]
    between = np.var([0, 3, 0], ddof=1) * 4 / 3
    expected = between * np.array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]])
    assert_allclose(covariance, expected, atol=0.1)
    assert_allclose(np.diag(covariance), std**2)
    assert_allclose(np.cov(model.sample_y(queries, 20000)), covariance, atol=0.15)


@pytest.mark.parametrize("n_labels", [1, 2, 7])
def test_an_unseen_label_is_as_far_from_each_as_they_are_apart(n_labels):
    corners = as_corners(np.arange(-1, n_labels), n_labels)
    squares = ((corners[:, None] - corners) ** 2).sum(axis=2)
    assert_allclose(squares, 2 * (1 - np.eye(n_labels + 1)), atol=1e-12)


def test_the_columns_of_each_category_are_found():
    rng = np.random.default_rng(0)
    first, second = np.eye(3)[SOIL - 1], np.eye(2)[rng.integers(0, 2, 450)]
    flag = rng.random(450) < 0.5
    table = np.column_stack([X[:, 0], flag, first, second, X[:, 1], flag])
    assert indicator_groups(table) == [slice(2, 5), slice(5, 7)]


DAYS = np.datetime64("2020-01-01") + np.arange(80).astype("m8[D]")
SERIES = np.sin(np.arange(80) / 6) + np.random.default_rng(0).normal(0, 0.05, 80)
TIMES = {
    "numpy": DAYS[:, None],
    "numpy ns": DAYS.astype("datetime64[ns]")[:, None],
    "pandas": pd.DataFrame({"day": DAYS}),
    "zoned": pd.DataFrame({"day": pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo")}),
    "polars date": pl.DataFrame({"day": DAYS}),
    "arrow date": pa.table({"day": DAYS}),
    "duration": pd.DataFrame({"day": DAYS - np.datetime64(0, "D")}),
    "polars duration": pl.DataFrame({"day": (DAYS - np.datetime64(0, "D")).astype("m8[us]")}),
}


@pytest.mark.parametrize("times", TIMES)
def test_times_in_any_unit_are_seconds(times):
    model = KrigingRegressor().fit(TIMES[times], SERIES)
    assert_array_equal(model.X_train_[:, 0], DAYS.astype("datetime64[s]").astype(float))


@every_estimator
def test_a_query_may_keep_its_dates_in_another_unit(make):
    model = make().fit(pd.DataFrame({"day": DAYS[::2].astype("datetime64[ns]")}), SERIES[::2])
    assert rmse(model.predict(pl.DataFrame({"day": DAYS[1:-1:2]})), SERIES[1:-1:2]) < 0.12


def test_dates_are_refused_where_they_have_no_one_meaning():
    with pytest.raises(ValueError, match="X holds dates"):
        KrigingRegressor().fit(np.arange(80.0)[:, None], SERIES).predict(DAYS[:, None])
    with pytest.raises(ValueError, match="y holds dates"):
        KrigingRegressor().fit(SERIES[:, None], DAYS)
