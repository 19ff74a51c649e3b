import geopandas
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import make_data
from sklgp import KrigingRegressor
from sklgp.maps import predict_grid
from sklgp.plotting import SurfaceDisplay, VariogramDisplay

matplotlib.use("agg")

ROWS, y = make_data(50, 4)
X = pd.DataFrame(ROWS, columns=["height", "y", "x", "time"])
MODEL = KrigingRegressor(Matern() + WhiteKernel(0.01), optimizer=None).fit(X, y)
GRID = xr.Dataset(coords={"x": np.linspace(0, 1, 6), "y": np.linspace(1, 0, 6), "time": [0, 1]})
GRID["height"] = (GRID.x * GRID.y**2).where(GRID.x < GRID.y + 0.5)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("kind", ["mean", "std"])
def test_cells_have_their_own_covariates_and_mask(kind):
    display = SurfaceDisplay.from_estimator(
        MODEL, grid=GRID, kind=kind, at={"time": 0.9}, show_rows=True
    )
    expected = predict_grid(MODEL, GRID.sel(time=1))[kind].transpose("y", "x")
    assert_allclose(display.values, expected)
    assert_array_equal(display.surface_.get_array().mask, expected.isnull())
    assert display.labels[:2] == ["x", "y"]
    assert_array_equal(display.points, X[["x", "y"]])


def test_a_curved_grid_and_a_column_that_it_lacks():
    east, north = xr.broadcast(GRID.x, GRID.y)
    places = {"lon": east + 0.2 * north, "lat": north, "height": GRID.height}
    curved = xr.Dataset(coords={name: (("i", "j"), one.values) for name, one in places.items()})
    names = {"x": "lon", "y": "lat"}
    display = SurfaceDisplay.from_estimator(MODEL, grid=curved, feature_names=names, at={3: 0.5})
    expected = predict_grid(MODEL, curved.assign(time=0.5), feature_names=names)
    assert_allclose(display.values, expected["mean"])
    assert_array_equal(display.grids, [curved.lon, curved.lat])


def test_a_large_grid_is_thinned():
    axis = np.linspace(0, 1, 100_000)
    grid = xr.Dataset(coords={"x": axis, "y": axis[:40], "height": 0, "time": [0]})
    assert SurfaceDisplay.from_estimator(MODEL, grid=grid).values.shape == (40, 500)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pick one layer with at"),
        ({"at": {"depth": 1}}, "neither columns nor dimensions"),
        ({"at": {"time": 1}, "features": ["x", "time"]}, "features must be two coordinates"),
        ({"others": "project"}, "cannot go with grid"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        SurfaceDisplay.from_estimator(MODEL, grid=GRID, **options)


def test_rows_in_another_crs_are_refused():
    points = geopandas.GeoSeries.from_xy(X.x, X.y, crs=4326)
    model = KrigingRegressor(Matern() + WhiteKernel(0.01), optimizer=None).fit(points, y)
    with pytest.raises(ValueError, match="X has the CRS"):
        SurfaceDisplay.from_estimator(model, points.to_crs(3857))
    with pytest.raises(ValueError, match="X has the CRS"):
        VariogramDisplay.from_estimator(model, points.to_crs(3857), y)


@pytest.mark.parametrize(("west", "start"), [(170, -180), (-10, 0)])
def test_a_region_at_the_end_of_the_longitudes_is_drawn_whole(west, start):
    def wrapped(longitudes):
        return (longitudes - start) % 360 + start

    sites = pd.DataFrame({"lon": wrapped(west + 20 * X.x), "lat": X.y})
    model = KrigingRegressor(Matern(0.1), coordinates="lonlat", optimizer=None).fit(sites, y)
    whole = xr.Dataset(coords={"lon": west + np.arange(0, 21, 2), "lat": np.linspace(0, 1, 4)})
    expected = predict_grid(model, whole)["mean"]
    cut = whole.assign_coords(lon=wrapped(whole.lon))
    for grid in (whole, cut, cut.sortby("lon").isel(lat=[2, 0, 3, 1])):
        display = SurfaceDisplay.from_estimator(model, grid=grid, show_rows=True)
        assert_array_equal(display.grids[0], whole.lon)
        assert_allclose(display.values, expected, atol=1e-6)
        assert_allclose(display.points[:, 0], west + 20 * X.x)


def test_the_nearest_layer_in_another_calendar():
    days = xr.date_range("2025-01-01", periods=2, freq="10D", calendar="noleap", use_cftime=True)
    grid = GRID.assign(height=GRID.height + GRID.time).rename(time="day").assign_coords(day=days)
    display = SurfaceDisplay.from_estimator(MODEL, grid=grid, at={"day": "2025-01-09", "time": 0})
    expected = SurfaceDisplay.from_estimator(MODEL, grid=grid.isel(day=1), at={"time": 0})
    assert_array_equal(display.values, expected.values)


def test_what_cannot_be_placed_is_named():
    holed = GRID.assign_coords(x=GRID.x.where(GRID.x > 0))
    with pytest.raises(ValueError, match="no place in the picture"):
        SurfaceDisplay.from_estimator(MODEL, grid=holed, at={"time": 0})
    rows = X[["x"]].assign(time=pd.date_range("2025-01-01", periods=len(X)))
    model = KrigingRegressor(Matern(), optimizer=None).fit(rows, y)
    grid = xr.Dataset(coords={"x": GRID.x, "time": rows.time.values})
    with pytest.raises(ValueError, match="numbers on both axes"):
        SurfaceDisplay.from_estimator(model, grid=grid, show_rows=True)
