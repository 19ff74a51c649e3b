"""What ``structure="auto"`` finds in one target, and what it leaves alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data, random_field, rmse, truth
from sklgp import KrigingRegressor, LocalApproxGPRegressor, StackedSpatialRegressor
from structured import seasons, stations, tracks

COLUMNS = ["east", "north", "day", "height"]
MODELS = [KrigingRegressor, LocalApproxGPRegressor, StackedSpatialRegressor]


@pytest.fixture(scope="module", params=MODELS)
def network(request):
    """A model of twelve stations, and the rows of four others."""
    X, y, station = stations(16, 30)
    X = pd.DataFrame(X, columns=COLUMNS)
    is_new = station >= 12
    model = request.param(spatial_features=COLUMNS[:3]).fit(X[~is_new], y[~is_new])
    return model, X[is_new], y[is_new], station[is_new]


def test_stations_and_days_are_found_and_named(network):
    assert sorted(network[0].structure_) == [
        "an effect for each of 12 values of (east, north)",
        "an effect for each of 30 values of day",
    ]


def test_a_new_station_and_the_slope_are_as_uncertain_as_twelve_stations_leave_them(network):
    model, X, y, station = network
    mean, std = model.predict_average(X, station, return_std=True)
    assert np.all((std > 0.2) & (std < 0.7))
    assert np.abs((mean - y.reshape(4, -1).mean(axis=1)) / std).max() < 3
    assert 0.2 < model.coef_std_[0] < 0.8
    assert abs(model.coef_[0] - 2) < 2.5 * model.coef_std_[0]


def test_the_std_the_covariance_and_the_draws_agree(network):
    model, X, *_ = network
    mean, std = model.predict(X[::5], return_std=True)
    assert_allclose(np.diag(model.predict(X[::5], return_cov=True)[1]), std**2, 1e-6)
    draws = model.sample_y(X[::5], 4000)
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.07)
    assert_allclose(draws.std(axis=1), std, 0.07)


def test_a_pickle_predicts_the_very_same(network):
    model, X, *_ = network
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict(X, return_std=True), model.predict(X, return_std=True))


def test_the_stacked_posterior_carries_the_effects():
    X, y, _ = stations(12, 30)
    model = StackedSpatialRegressor(spatial_features=[0, 1, 2]).fit(X, y)
    queries = X[::40] + 0.05 * np.eye(4)[0]
    latent, latent_std = model.predict_latent(queries, return_std=True)
    whole = model.intercept_ + queries[:, 3] * model.coef_ + latent
    assert_allclose(whole, model.predict(queries), atol=1e-6)
    draws = model.sample_posterior(queries, 4000)
    assert_allclose(draws.coef.std(), model.coef_std_, 0.06)
    assert_allclose(draws.intercept.std(), model.intercept_std_, 0.06)
    assert_allclose(draws.latent.std(axis=1), latent_std, 0.06)


def test_dates_the_globe_known_noise_and_row_order():
    X, y, _ = stations(12, 30, slope_std=2.0)
    frame = pd.DataFrame({"lon": 175 + 10 * X[:, 0], "lat": 60 + 5 * X[:, 1], "height": X[:, 3]})
    frame.insert(2, "date", pd.Timestamp("2020-01-01") + pd.to_timedelta(X[:, 2], "D"))
    model = LocalApproxGPRegressor(spatial_features=["lon", "lat", "date"], coordinates="lonlat")
    noise = np.linspace(0, 0.01, len(y))
    mean = model.fit(frame, y, noise_variance=noise).predict(frame[::7])
    assert {
        "an effect for each of 12 values of (lon, lat)",
        "a slope in height for each of 30 values of date",
    } <= set(model.structure_)
    model.fit(frame[::-1], y[::-1], noise_variance=noise[::-1])
    assert_allclose(model.predict(frame[::7]), mean, atol=1e-3)


def test_new_days_join_a_fitted_model():
    X, y, station = stations(12, 36)
    is_late = X[:, 2] >= 30
    is_hidden = is_late & (station == 0)
    model = LocalApproxGPRegressor(spatial_features=[0, 1, 2]).fit(X[~is_late], y[~is_late])
    kernel = model.kernel_
    model.partial_fit(X[is_late & ~is_hidden], y[is_late & ~is_hidden])
    assert model.kernel_ == kernel
    assert "an effect for each of 36 values of x2" in model.structure_
    assert rmse(model.predict(X[is_hidden]), y[is_hidden]) < 0.3


@pytest.mark.parametrize("make", MODELS)
def test_a_season_is_forecast(make):
    t, f, y = seasons(240 + 36, period=12.3)
    model = make().fit(t[:240], y[:240])
    (found,) = model.structure_
    assert abs(float(found.removeprefix("a cycle in x0 with period ")) - 12.3) < 0.03
    mean, std = model.predict(t[240:], return_std=True)
    assert rmse(mean, f[240:]) < 0.25
    assert std.mean() < 0.45
    far, far_std = model.predict([[1e9]], return_std=True)
    assert abs(far) < 100 and far_std > std.max()


def test_two_cycles_in_dates():
    hours = np.arange(24 * 70)
    f = np.sin(2 * np.pi * hours / 24) + 0.8 * (hours // 24 % 7 >= 5)
    y = f + np.random.default_rng(0).normal(0, 0.3, len(f))
    X = pd.DataFrame({"time": pd.Timestamp("2021-03-01") + pd.to_timedelta(hours, "h")})
    model = LocalApproxGPRegressor().fit(X[:-168], y[:-168])
    assert rmse(model.predict(X[-168:]), f[-168:]) < 0.2
    assert all("hours" in one or "days" in one for one in model.structure_)


def test_tracks_keep_their_offsets_out_of_the_map():
    X, y, _ = tracks(2)
    model = LocalApproxGPRegressor().fit(X, y)
    assert "an offset for each of 8 tracks in (x0, x1)" in model.structure_
    queries = np.random.default_rng(0).random((500, 2))
    mean, std = model.predict(queries, return_std=True, include_noise=False)
    assert rmse(mean, truth(queries)) < 0.07
    assert np.mean(np.abs(mean - truth(queries)) < 2 * std) > 0.88


@pytest.mark.parametrize("make", MODELS[:2])
def test_a_ridge_is_found_in_any_units(make):
    rng = np.random.default_rng(0)
    units = np.geomspace(0.01, 100, 6)
    direction = np.array([1, -1, 1, 0.5, 0, 1]) / units
    X = rng.standard_normal((550, 6)) * units
    f = np.sin(X @ direction)
    y = f + rng.normal(0, 0.05, len(f))
    model = make().fit(X[:350], y[:350])
    assert model.structure_ == ["rotated axes in (x0, x1, x2, x3, x4, x5)"]
    assert abs(np.corrcoef(X @ model.directions_[0], X @ direction)[0, 1]) > 0.999
    assert rmse(model.predict(X[350:]), f[350:]) < 0.08
    again = make(model.kernel_, optimizer=None).fit(X[:350], y[:350])
    assert rmse(again.predict(X[350:]), f[350:]) < 0.08


@pytest.mark.parametrize("layout", ["scatter", "grid", "series", "network", "table"])
def test_a_plain_field_is_fitted_as_without_the_search(layout):
    rng = np.random.default_rng(0)
    X = {
        "scatter": make_data(300)[0],
        "grid": np.mgrid[:18, :18].reshape(2, -1).T / 18,
        "series": np.linspace(0, 6, 300)[:, None],
        "network": stations(12, 25)[0][:, :3] / [1, 1, 20],
        "table": rng.random((300, 5)) / 2,
    }[layout]
    y = random_field(X, rng, 0.3, 1.5, 2000) + rng.normal(0, 0.1, len(X))
    model = LocalApproxGPRegressor().fit(X, y)
    assert model.structure_ == [] and model.directions_ is None
    plain = LocalApproxGPRegressor(structure=None).fit(X, y)
    assert_array_equal(model.predict(X + 0.01), plain.predict(X + 0.01))


@pytest.mark.parametrize("make", MODELS)
def test_the_search_can_be_switched_off(make):
    t, _, y = seasons(120)
    assert make(structure=None).fit(t, y).structure_ == []
    with pytest.raises(ValueError, match="structure"):
        make(structure="yes").fit(t, y)


def test_short_tracks_that_cross_often_are_found():
    rng = np.random.default_rng(0)
    line = np.arange(750) // 50
    angles = rng.uniform(0, np.pi, 15)[line]
    along = np.tile(np.linspace(-0.4, 0.4, 50), 15)[:, None]
    X = rng.random((15, 2))[line] + along * np.column_stack([np.cos(angles), np.sin(angles)])
    y = truth(X) + rng.normal(0, 0.4, 15)[line] + rng.normal(0, 0.05, 750)
    (found,) = LocalApproxGPRegressor().fit(X, y).structure_
    assert found.startswith("an offset for each of 1")
