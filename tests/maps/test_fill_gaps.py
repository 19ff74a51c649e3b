import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklgp import KrigingRegressor, LocalApproxGPRegressor
from sklgp.maps import fill_gaps, predict_grid

rng = np.random.default_rng(0)
AXES = xr.Dataset(coords={"y": np.linspace(1, 0, 9), "x": np.linspace(0, 1, 11)})
TRUTH = np.cos(3 * AXES.y) + np.sin(4 * AXES.x) + rng.normal(0, 0.02, (9, 11))
RASTER = TRUTH.where(rng.random((9, 11)) > 0.2).rename("rain")
GAPS = RASTER.isnull().values
# Its two length scales show which column is which.
MODEL = KrigingRegressor(Matern([0.5, 0.9]) + WhiteKernel(1e-3), optimizer=None)


@pytest.fixture(scope="module")
def expected():
    return fill_gaps(RASTER, MODEL)


def test_gaps_are_predicted_and_measurements_stay():
    result = fill_gaps(RASTER, MODEL, quantiles=0.1, thresholds=1)
    table = RASTER.to_dataframe().reset_index()
    known = table.dropna()
    assert not hasattr(MODEL, "kernel_")
    model = KrigingRegressor(**MODEL.get_params(deep=False)).fit(known[["x", "y"]], known.rain)
    moments = model.predict(table[GAPS.ravel()][["x", "y"]], return_std=True)
    values = result.to_dataarray().values
    assert_allclose(values[:2, GAPS], moments)
    assert_array_equal(values[:, ~GAPS], [known.rain, 0 * known.rain, known.rain, known.rain > 1])
    xr.testing.assert_equal(fill_gaps(TRUTH, MODEL)["mean"], TRUTH)


def test_a_packed_cube_with_dates_goes_from_file_to_file(tmp_path):
    days = xr.DataArray(np.arange(4), {"time": pd.date_range("2025-01-01", periods=4)})
    truth = 280 + 0.3 * days + TRUTH.copy(data=np.cos(3 * AXES.y) + np.sin(4 * AXES.x))
    truth += np.random.default_rng(1).normal(0, 0.02, truth.shape)
    cube = truth.where(np.random.default_rng(2).random(truth.shape) > 0.3).where(days != 2)
    source = xr.Dataset({"air": cube.assign_attrs(units="K")}, attrs={"title": "Air"})
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 280, "_FillValue": -32768}
    source.to_netcdf(tmp_path / "in.nc", encoding={"air": packing})
    with xr.open_dataset(tmp_path / "in.nc", chunks={"time": 1}) as opened:
        fill_gaps(opened).to_netcdf(tmp_path / "out.nc")
        measured = opened.air.load()
    saved = xr.load_dataset(tmp_path / "out.nc")
    assert (saved.title, saved["mean"].units, saved["std"].units) == ("Air", "K", "K")
    assert_array_equal(saved["mean"].where(measured.notnull()), measured)
    scores = ((saved["mean"] - truth) / saved["std"]).values[measured.isnull().values]
    assert abs(saved["mean"] - truth).max() < 0.15 and 0.5 < scores.std() < 1.5


def test_the_same_cells_in_other_forms_give_the_same_result(expected):
    turned = fill_gaps(RASTER.T.sortby("y"), MODEL)
    xr.testing.assert_allclose(turned["mean"].T.reindex_like(RASTER), expected["mean"])
    coded = fill_gaps(RASTER.fillna(-9999).assign_attrs(_FillValue=-9999), MODEL)
    xr.testing.assert_identical(coded, expected)
    north, east = xr.broadcast(AXES.y, AXES.x)
    places = {
        "a": (("j", "i"), north.values, {"standard_name": "latitude"}),
        "b": (("j", "i"), east.values, {"units": "degrees_east"}),
    }
    swath = fill_gaps(xr.DataArray(RASTER.values, places, ("j", "i")), MODEL)
    assert_allclose(swath["std"], expected["std"])
    stations = RASTER.stack(station=["y", "x"]).reset_index("station")
    stations["station"] = [f"s{number}" for number in range(RASTER.size)]
    assert_allclose(fill_gaps(stations, MODEL)["mean"], expected["mean"].values.ravel())


def test_positions_and_other_calendars_are_axes():
    model = KrigingRegressor(Matern(5.0), optimizer=None)
    numbered = xr.DataArray(RASTER.values, {"y": np.arange(9), "x": np.arange(11)})
    bare = fill_gaps(xr.DataArray(RASTER.values, dims=["y", "x"]), model)
    assert not bare.coords
    assert_allclose(bare["mean"], fill_gaps(numbered, model)["mean"])
    model.set_params(kernel=Matern(5.0 * 86400))
    dates = xr.date_range("2001-02-25", periods=11, calendar="360_day", use_cftime=True)
    series = fill_gaps(xr.DataArray(RASTER.values[0], {"time": dates}), model)
    even = numbered.isel(y=0).assign_coords(x=86400 * numbered.x)
    assert series.indexes["time"].equals(dates) and GAPS[0].any()
    assert_allclose(series["mean"], fill_gaps(even, model)["mean"])


def test_a_pipeline_can_read_the_dates():
    dated = RASTER.rename(x="time").assign_coords(time=pd.date_range("2025-01-01", periods=11))
    pipeline = make_pipeline(StandardScaler(), MODEL)
    assert_allclose(fill_gaps(dated, pipeline)["mean"], fill_gaps(RASTER, pipeline)["mean"])


def test_a_global_map_is_filled_across_the_date_line():
    axes = xr.Dataset(coords={"lat": np.arange(-60, 61, 20), "lon": np.arange(-170, 180, 20)})
    world = np.cos(np.radians(axes.lat)) * np.cos(np.radians(2 * axes.lon))
    world = (world + np.random.default_rng(0).normal(0, 0.02, world.shape)).where(axes.lon < 140)
    spherical = fill_gaps(world, LocalApproxGPRegressor(coordinates="lonlat"))
    xr.testing.assert_allclose(fill_gaps(world), spherical)


def test_mask_covariates_and_a_frozen_model(expected):
    wanted = AXES.x < 0.5
    masked = fill_gaps(RASTER, MODEL, mask=wanted)
    assert_allclose(masked["mean"], expected["mean"].where(wanted | ~RASTER.isnull()))

    rough = TRUTH.copy(data=np.random.default_rng(3).normal(size=TRUTH.shape))
    source = xr.Dataset({"rain": RASTER + 5 * rough, "rough": rough})
    model = KrigingRegressor(MODEL.kernel, optimizer=None, spatial_features=["x", "y"])
    result = fill_gaps(source, model, feature_names=["x", "y", "rough"])
    assert abs(result["mean"] - TRUTH - 5 * rough).max() < 0.2

    table = source.to_dataframe().dropna().reset_index()
    model.fit(table[["rough", "y", "x"]], -table.rain)
    frozen = fill_gaps(source.set_coords("rough"), FrozenEstimator(model))
    assert_allclose(frozen["mean"].values[GAPS], predict_grid(model, source)["mean"].values[GAPS])


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (RASTER.values, {}, "array must be an xarray"),
        (RASTER * np.nan, {}, "no measured cell"),
        (RASTER.astype(str), {}, "raster of numbers"),
        (xr.Dataset({"a": RASTER, "b": RASTER}), {}, r"one variable to fill, got \['a', 'b'\]"),
        (RASTER, {"feature_names": ["x", "depth"]}, r"variable for \['depth'\]"),
        (RASTER, {"feature_names": ["x", "rain"]}, "cannot list 'rain'"),
        (RASTER, {"model": Ridge()}, "must take return_std"),
        (xr.DataArray(np.broadcast_to(1.0, (10**5, 10**5))), {}, "10,000,000,000 cells"),
    ],
)
def test_refusals(array, options, message):
    with pytest.raises(ValueError, match=message):
        fill_gaps(array, **options)


@pytest.mark.parametrize(
    ("kind", "packing"),
    [
        ("int16", {"scale_factor": 0.02, "add_offset": -2.0}),
        ("int8", {"scale_factor": 0.02, "add_offset": -2.0, "_Unsigned": "true"}),
    ],
)
def test_thresholds_and_results_are_in_the_units_of_a_packed_array(kind, packing):
    steps = ((RASTER + 2) / 0.02).round()
    stored = steps.fillna(255).astype("int16").astype(kind)
    stored.attrs = packing | {"_FillValue": stored.values[GAPS][0]}
    found = fill_gaps(stored, MODEL, thresholds=1)
    xr.testing.assert_allclose(found, fill_gaps(0.02 * steps - 2, MODEL, thresholds=1))
    assert not {*packing} & {*found["mean"].attrs, *found["std"].attrs}


def test_time_stays_a_column_where_the_places_run_along_it():
    days = pd.date_range("2025-01-01", periods=3)
    cube = (TRUTH[:4, :5] + xr.DataArray([0, 3, 1], {"time": days})).transpose("time", ...)
    cube[1, 2, 2] = np.nan
    model = KrigingRegressor(Matern([0.5, 0.9, 1e5]) + WhiteKernel(1e-3), optimizer=None)
    expected = fill_gaps(cube, model)["mean"].values
    places = {name: (("time", "j", "i"), cube[name].broadcast_like(cube).values) for name in "xy"}
    repeated = xr.DataArray(cube.values, places | {"time": days}, ("time", "j", "i"))
    assert_allclose(fill_gaps(repeated, model)["mean"], expected)
    assert_allclose(fill_gaps(cube.stack(cell=cube.dims), model)["mean"], expected.ravel())


def test_a_fitted_model_is_not_given_another_calendar():
    rows = pd.DataFrame({"x": AXES.x, "time": pd.date_range("2025-01-01", periods=11)})
    frozen = FrozenEstimator(KrigingRegressor(Matern(), optimizer=None).fit(rows, TRUTH[0].values))
    cube = RASTER.rename(y="time").assign_coords(time=rows.time.values[:9])
    with pytest.raises(ValueError, match="'time' holds cftime"):
        fill_gaps(cube.convert_calendar("noleap"), frozen)


def test_an_array_named_mask_is_not_its_own_mask(expected):
    xr.testing.assert_equal(fill_gaps(RASTER.rename("mask"), MODEL)["mean"], expected["mean"])
