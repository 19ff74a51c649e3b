import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import haversine_distances
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from common import make_data
from sklgp import KrigingRegressor
from sklgp.model_selection import SpatialBlockKFold, cross_val_predict_distribution

X, y = make_data(400)
MODEL = KrigingRegressor(Matern(0.4) + WhiteKernel(0.01), optimizer=None)


def folds_of(splitter, rows):
    folds = np.full(len(rows), -1)
    for fold, (_, test) in enumerate(splitter.split(rows)):
        assert (folds[test] == -1).all()
        folds[test] = fold
    assert (folds >= 0).all()
    return folds


def test_blocks_stay_whole_and_folds_are_even():
    pixels = np.indices((30, 20)).reshape(2, -1).T
    folds = folds_of(SpatialBlockKFold(4, block_size=[0.3, 0.5]), 0.1 * pixels + [5e5, 4e6])
    by_block = pd.Series(folds).groupby([pixels[:, 0] // 3, pixels[:, 1] // 5])
    assert (by_block.nunique() == 1).all()
    assert_array_equal(np.bincount(folds), 150)
    square = np.indices((20, 20)).reshape(2, -1).T
    assert_array_equal(np.bincount(folds_of(SpatialBlockKFold(), square)), 80)
    assert np.ptp(np.bincount(folds_of(SpatialBlockKFold(), X**2))) < 20


def test_the_buffer_drops_just_the_rows_within_it():
    for train, test in SpatialBlockKFold(buffer=0.07).split(X):
        assert_array_equal(train, np.flatnonzero(cdist(X, X[test]).min(axis=1) > 0.07))


def test_on_the_globe_sizes_are_kilometres():
    places = np.column_stack([170 + 20 * X[:, 0], 70 + 20 * X[:, 1]])
    places[:2] = [[0, 90], [100, 90]]
    splitter = SpatialBlockKFold(block_size=300, buffer=80, coordinates="lonlat")
    kilometres = 6371.0088 * haversine_distances(np.radians(places[:, ::-1]))
    for train, test in splitter.split(places):
        assert_array_equal(train, np.flatnonzero(kilometres[:, test].min(axis=1) > 80))
    folds = folds_of(splitter, places)
    assert folds[0] == folds[1]
    places[places[:, 0] > 180, 0] -= 360
    assert_array_equal(folds_of(splitter, places), folds)
    is_same = folds[:, None] == folds
    assert is_same[kilometres < 30].mean() > 0.8 and is_same[kilometres > 500].mean() < 0.3


def test_folds_follow_the_places_alone():
    folds = folds_of(SpatialBlockKFold(), X)
    table = {"soil": ["a", None] * 200, "east": X[:, 0], "north": X[:, 1]}
    named = SpatialBlockKFold(spatial_features=["east", "north"])
    for frame in (pd.DataFrame(table), pl.DataFrame(table)):
        assert_array_equal(folds_of(named, frame), folds)
    for rows in (1e4 * X + 4e6, X.tolist(), np.column_stack([X, np.full(400, np.nan)])):
        assert_array_equal(folds_of(SpatialBlockKFold(), rows), folds)
    assert_array_equal(folds_of(SpatialBlockKFold(), X[::-1]), folds[::-1])
    assert_array_equal(folds_of(SpatialBlockKFold(), np.tile(X, (2, 1))), np.tile(folds, 2))
    assert (folds_of(SpatialBlockKFold(random_state=1), X) != folds).any()


@pytest.mark.parametrize("rows", [X * [100, 1], X + 1e6 * (X[:, :1] > 0.5), X[:, :1], X[:5]])
def test_default_blocks_suit_any_shape(rows):
    folds = folds_of(SpatialBlockKFold(), rows)
    assert np.bincount(folds).min() > 0.6 * len(rows) / 5
    nearest = cdist(rows, rows).argsort(axis=1)[:, 1]
    assert len(rows) == 5 or np.mean(folds[nearest] == folds) > 0.75


def test_dates_are_seconds():
    rows = pd.DataFrame({"x": X[:, 0], "day": pd.date_range("2025-01-01", periods=400)})
    folds = folds_of(SpatialBlockKFold(block_size=[2, 40 * 86400]), rows)
    assert_array_equal(folds, np.repeat(folds[::40], 40))
    with pytest.raises(ValueError, match="mix dates"):
        folds_of(SpatialBlockKFold(), rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_splits": 1}, "n_splits"),
        ({"n_splits": 10**9}, "400 blocks, too few"),
        ({"block_size": 0.6}, "4 blocks, too few"),
        ({"block_size": [1, 2, 3]}, "block_size must be"),
        ({"block_size": 0}, "block_size must be"),
        ({"buffer": -1}, "buffer must be"),
        ({"buffer": 2}, "no training rows"),
        ({"spatial_features": ["east"]}, "no column names"),
        ({"spatial_features": [0], "coordinates": "lonlat"}, "two columns"),
    ],
)
def test_splitter_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        folds_of(SpatialBlockKFold(**options), X)


def test_leaving_one_out_gives_the_closed_form():
    held_out = cross_val_predict_distribution(MODEL, X[:20], y[:20], cv=LeaveOneOut())
    assert_allclose([held_out.mean, held_out.std], clone(MODEL).fit(X[:20], y[:20]).loo_predict())


@pytest.mark.parametrize("is_routed", [False, True])
def test_each_row_comes_from_its_own_fold(is_routed):
    rows = X[:60]
    targets = np.exp(np.column_stack([y, -y])[:60])
    model = clone(MODEL).set_params(warp=True)
    noise = np.linspace(0, 0.1, 60)
    groups = np.arange(60) % 3
    options = {"cv": GroupKFold(3), "quantiles": [0.9, 0.2], "include_noise": False}
    params = {"noise_variance": noise}
    (params if is_routed else options)["groups"] = groups
    with config_context(enable_metadata_routing=is_routed):
        found = cross_val_predict_distribution(model, rows, targets, params=params, **options)
    for train, test in GroupKFold(3).split(rows, groups=groups):
        model.fit(rows[train], targets[train], noise[train])
        moments = model.predict(rows[test], return_std=True, include_noise=False)
        assert_allclose([found.mean[test], found.std[test]], moments)
        assert_allclose(
            found.quantiles[test], model.predict_quantiles(rows[test], [0.9, 0.2], False)
        )


def test_wrappers_give_the_units_of_y():
    search = GridSearchCV(make_pipeline("passthrough", MODEL), {}, cv=SpatialBlockKFold(2))
    wrapped = TransformedTargetRegressor(search, transformer=StandardScaler())
    found, expected = (
        cross_val_predict_distribution(model, X[:60], 300 + 50 * y[:60], cv=KFold(3))
        for model in (wrapped, clone(MODEL).set_params(normalize_y=True))
    )
    for name in ("mean", "std", "quantiles"):
        assert_allclose(found[name], expected[name])


def test_prediction_refusals():
    with pytest.raises(ValueError, match="must take return_std"):
        cross_val_predict_distribution(Ridge(), X, y)
    with pytest.raises(ValueError, match="partitions"):
        cross_val_predict_distribution(MODEL, X, y, cv=ShuffleSplit(2, random_state=0))
    with pytest.raises(ValueError, match="strictly between"):
        cross_val_predict_distribution(MODEL, X, y, quantiles=95)
