import tracemalloc
from collections.abc import Mapping

import dask.array
import dask.order
import geopandas
import numpy as np
import pandas as pd
import pytest
import rioxarray
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import CRS
from scipy import stats
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from common import make_data
from estimators import DEFAULTS, short_chains
from sklgp import KrigingRegressor
from sklgp.maps import _evaluate, predict_grid

ROWS, y = make_data(60, 3)
X = pd.DataFrame(ROWS, columns=["x", "y", "height"])
y = y + X.height.to_numpy()
KERNEL = Matern(0.4) + WhiteKernel(0.01)


def fixed(**options):
    return KrigingRegressor(KERNEL, optimizer=None, **options)


@pytest.fixture(scope="module")
def model():
    return fixed(spatial_features=["x", "y"]).fit(X, y)


@pytest.fixture
def grid():
    heights = np.random.default_rng(0).random((5, 7))
    heights[1, 2] = np.nan
    coordinates = {"y": np.linspace(1, 0, 5), "x": np.linspace(0, 1, 7)}
    return xr.Dataset({"height": (("y", "x"), heights)}, coordinates, {"title": "A test"})


def by_hand(result, grid, columns=("x", "y", "height")):
    """Return the predicted cells, and the rows that pandas makes of them."""
    table = xr.merge([result, grid], compat="override").to_dataframe().reset_index()
    table = table.dropna(subset=list(columns))
    return table, table[list(columns)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("make", DEFAULTS)
def test_cells_are_what_the_public_methods_give(make, grid):
    model = make(**short_chains(make, n_burn=10, n_draws=10, n_kept=3, thin=1))
    model.fit(X, np.exp(y))
    result = predict_grid(model, grid, quantiles=[0.9, 0.05], thresholds=2.5)
    table, rows = by_hand(result, grid)
    assert_allclose(table[["mean", "std"]].T, model.predict(rows, return_std=True))
    assert_allclose(
        table[["quantile_0.05", "quantile_0.9"]], model.predict_quantiles(rows, [0.05, 0.9])
    )
    assert_allclose(table["exceedance_2.5"], 1 - model.predict_cdf(rows, 2.5), atol=1e-12)
    assert all(one.isnull().equals(grid.height.isnull()) for one in result.values())


def test_layout_of_the_grid_does_not_matter(model, grid, monkeypatch):
    expected = predict_grid(model, grid)
    assert expected["mean"].dims == ("y", "x")
    turned = predict_grid(model, grid.transpose("x", "y").sortby("y"))
    assert turned["mean"].dims == ("x", "y")
    xr.testing.assert_allclose(turned.transpose("y", "x").sortby("y", ascending=False), expected)
    stacked = predict_grid(model, grid.stack(cell=["y", "x"]))
    xr.testing.assert_allclose(stacked.unstack().reindex_like(expected), expected)
    curved = grid.rename_dims(x="i", y="j").drop_indexes(["x", "y"]).reset_coords()
    (curved,) = xr.broadcast(curved)
    assert_allclose(predict_grid(model, curved).transpose("j", "i")["mean"], expected["mean"])
    renamed = predict_grid(model, grid.rename(x="lon"), feature_names={"x": "lon"})
    assert_array_equal(renamed["mean"], expected["mean"])
    xr.testing.assert_allclose(predict_grid(model, grid.isel(x=3, y=2)), expected.isel(x=3, y=2))
    monkeypatch.setattr(_evaluate, "_PIECE_CELLS", 4)
    xr.testing.assert_allclose(predict_grid(model, grid), expected)


def test_bare_coordinates_come_in_the_order_of_files():
    table = X.assign(height=pd.Timestamp("2025-01-01") + pd.to_timedelta(X.height, "D"))
    table.columns = ["lat", "lon", "time"]
    model = KrigingRegressor().fit(table, y)
    times = np.array(["2025-01-01T03", "2025-01-01T18"], dtype="datetime64[s]")
    grid = xr.Dataset(coords={"lon": [0.1, 0.5, 0.6], "time": times, "lat": [0.2]})
    result = predict_grid(model, grid, include_noise=False)
    assert result["std"].dims == ("time", "lat", "lon")
    found, rows = by_hand(result, grid, table.columns)
    assert_allclose(found["std"], model.predict(rows, return_std=True, include_noise=False)[1])
    zoned = pd.DatetimeIndex(times, tz="UTC").tz_convert("Asia/Tokyo")
    elsewhere = predict_grid(model, grid.assign_coords(time=zoned), include_noise=False)
    assert_allclose(elsewhere["mean"], result["mean"])
    with pytest.raises(ValueError, match="'time' held dates or times, but the grid's is int"):
        predict_grid(model, grid.assign_coords(time=[0, 1]))
    with pytest.raises(ValueError, match="'time' holds cftime"):
        predict_grid(
            model, grid.assign_coords(time=xr.date_range("2025", periods=2, use_cftime=True))
        )


def test_masks(model, grid):
    wanted = (grid.x + grid.y < 1.2).transpose("y", "x")
    expected = predict_grid(model, grid)["mean"].where(wanted)
    template = xr.ones_like(wanted, float).where(wanted).assign_coords(height=grid.height)
    for result in (
        predict_grid(model, grid, mask=wanted.sortby("y").T),
        predict_grid(model, grid.assign(land=wanted.astype("uint8")), mask="land"),
        predict_grid(model, grid.assign(mask=wanted)),
        predict_grid(model, 0 * template),
        predict_grid(model, template.notnull()),
    ):
        assert_allclose(result["mean"], expected)
    with pytest.warns(UserWarning, match="Every cell"):
        predict_grid(model, grid, mask=wanted & False)


@pytest.mark.parametrize("chunks", [None, 3])
def test_geotiff_and_netcdf_keep_the_crs_and_the_mask(model, grid, tmp_path, chunks):
    code = np.finfo(np.float32).min
    raster = grid.height.astype("float32").fillna(code).rio.write_nodata(code)
    raster.rio.write_crs("EPSG:28992").rio.to_raster(tmp_path / "in.tif")
    with rioxarray.open_rasterio(tmp_path / "in.tif", chunks=chunks) as opened:
        result = predict_grid(model, opened.rename("height"), thresholds=[-1, 0.5]).compute()
        transform = opened.rio.transform()
    assert list(result) == ["mean", "std", "exceedance_-1", "exceedance_0.5"]
    assert_allclose(result["mean"], predict_grid(model, grid)["mean"], rtol=1e-5)
    result.rio.to_raster(tmp_path / "out.tif")
    with rioxarray.open_rasterio(tmp_path / "out.tif", masked=True) as saved:
        assert (saved.rio.crs, saved.rio.transform()) == ("EPSG:28992", transform)
        assert np.isnan(saved.rio.encoded_nodata)
        assert_array_equal(saved, result.to_dataarray())
    result.to_netcdf(tmp_path / "out.nc")
    saved = xr.load_dataset(tmp_path / "out.nc", decode_coords="all")
    assert saved["std"].rio.crs == "EPSG:28992"
    xr.testing.assert_equal(saved, result)


def test_attributes_bounds_and_an_undecoded_system_are_kept(model, grid):
    grid = grid.assign(crs=((), 0, {"grid_mapping_name": "sinusoidal"}), other=("z", [1, 2]))
    grid["x_edges"] = (("x", "side"), grid.x.values[:, None] + [-0.1, 0.1])
    grid.x.attrs = {"bounds": "x_edges", "units": "km"}
    before = grid.copy(deep=True)
    result = predict_grid(model, grid)
    assert set(result.coords) == {"x", "y", "crs", "x_edges"}
    assert (result.attrs, result.x.attrs) == (grid.attrs, grid.x.attrs)
    assert result["std"].encoding["grid_mapping"] == "crs"
    xr.testing.assert_identical(grid, before)


def test_labels(grid):
    soils = np.where(X.height > 0.5, "clay", "sand")
    model = fixed(spatial_features=["x", "y"]).fit(X.assign(height=soils), y)
    labels = xr.where(grid.height > 0.5, "clay", "sand").astype(object).where(grid.height > 0)
    table, rows = by_hand(predict_grid(model, labels), labels.rename("height"))
    assert len(table) == 34
    assert_allclose(table["mean"], model.predict(rows))
    with pytest.raises(ValueError, match="'height' holds numbers, but the model's labels are text"):
        predict_grid(model, grid)


def test_wrapped_unnamed_and_foreign_models(grid):
    search = GridSearchCV(make_pipeline(StandardScaler(), fixed()), {}, cv=2).fit(X, y)
    table, rows = by_hand(predict_grid(search, grid), grid)
    assert_allclose(table["mean"], search.predict(rows))
    foreign = GaussianProcessRegressor(KERNEL, optimizer=None).fit(ROWS, y)
    result = predict_grid(foreign, grid, feature_names=list(X), quantiles=0.8)
    table, rows = by_hand(result, grid)
    expected = stats.norm(*foreign.predict(rows.to_numpy(), return_std=True)).ppf(0.8)
    assert_allclose(table["quantile_0.8"], expected)
    both = fixed().fit(X, np.column_stack([y, X.x]))
    table, rows = by_hand(predict_grid(both, grid, target=1), grid)
    assert_allclose(table["mean"], both.predict(rows)[:, 1])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_transformed_target_is_mapped_in_its_own_units(grid, sign):
    maps = {"func": lambda v: sign * np.log(v), "inverse_func": lambda z: np.exp(sign * z)}
    model = TransformedTargetRegressor(fixed(), **maps).fit(X, np.exp(y))
    table, rows = by_hand(predict_grid(model, grid, quantiles=0.1, thresholds=3), grid)
    mean, std = model.regressor_.predict(rows, return_std=True)
    lognormal = stats.lognorm(std, scale=np.exp(sign * mean))
    assert_allclose(table["mean"], lognormal.mean(), rtol=1e-3)
    assert_allclose(table["std"], lognormal.std(), rtol=1e-2)
    assert_allclose(table["quantile_0.1"], lognormal.ppf(0.1))
    assert_allclose(table["exceedance_3"], lognormal.sf(3), atol=1e-12)


def test_quantiles_below_the_range_of_a_root_are_zero(grid):
    model = TransformedTargetRegressor(fixed(), func=np.sqrt, inverse_func=np.square)
    result = predict_grid(model.fit(X, 1e-4 * X.x), grid, quantiles=0.05)
    assert result["quantile_0.05"].max() < 1e-5


def test_a_lazy_grid_is_read_only_where_it_is_asked(grid):
    model = fixed(spatial_features=["x", "y"]).fit(X, y)
    expected = predict_grid(model, grid, quantiles=0.3)
    read = []

    def note(block):
        read.append(block.shape)
        return block

    heights = grid.height.chunk(x=4, y=2)
    heights.data = heights.data.map_blocks(note, meta=np.empty((0, 0)))
    lazy = predict_grid(model, grid.assign(height=heights), quantiles=0.3)
    asked = predict_grid(model, grid, quantiles=0.3, chunks={"y": 2, "x": 4})
    # A later fit does not reach back.
    model.fit(X, -y)
    assert not read
    assert lazy.chunks == asked.chunks == {"y": (2, 2, 1), "x": (4, 3)}
    lazy.isel(x=slice(4, None), y=4).compute()
    assert read == [(1, 3)]
    xr.testing.assert_allclose(lazy.compute(), expected)
    xr.testing.assert_allclose(asked.compute(), expected)


@pytest.mark.parametrize("chunks", ["auto", {"x": 2}, 1])
def test_any_chunks_give_the_eager_result(model, grid, chunks):
    bare = grid.assign(height=("layer", [0.1, 0.9]))
    lazy = predict_grid(model, bare, chunks=chunks)
    assert lazy.chunks
    xr.testing.assert_allclose(lazy.compute(), predict_grid(model, bare))


def test_a_cluster_is_told_to_write_each_chunk_before_it_predicts_many_more(model, grid):
    steps = []

    def scheduler(graph, keys, **_):
        # A cluster's priorities are this order.
        tasks = dict(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
        ranks = dask.order.order(tasks)
        steps.extend(map(dask.utils.key_split, sorted(ranks, key=ranks.get)))
        return dask.get(tasks, keys)

    lazy = predict_grid(model, grid.chunk(1))
    targets = [np.empty((5, 7)), np.empty((5, 7))]
    dask.array.store([one.data for one in lazy.values()], targets, False, scheduler=scheduler)
    made = np.cumsum([step.endswith("predict_chunk") for step in steps])
    written = np.cumsum([step.endswith("store-map") for step in steps])
    assert made[-1] == 35 and (made / 35 - written / written[-1]).max() < 0.15


def test_a_huge_grid_is_refused_unless_it_is_lazy(model):
    axis = np.linspace(0, 1, 40_000)
    grid = xr.Dataset(coords={"x": axis, "y": axis, "height": 0.5})
    with pytest.raises(ValueError, match=r"1,600,000,000 cells.*Pass chunks"):
        predict_grid(model, grid)
    tracemalloc.start()
    lazy = predict_grid(model, grid, chunks=2000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert lazy["mean"].shape == (40_000, 40_000) and peak < 50e6


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda grid: grid.drop_vars("height"), {}, r"no coordinate or variable for \['height'\]"),
        (lambda grid: grid.drop_vars("x").chunk(), {}, r"no coordinate or variable for \['x'\]"),
        (lambda grid: grid.height.values, {}, "must be an xarray Dataset"),
        (xr.Dataset.copy, {"feature_names": ["x"]}, "must list 3 names"),
        (xr.Dataset.copy, {"feature_names": {"lon": "x"}}, "the model's columns are"),
        (xr.Dataset.copy, {"mask": "land"}, "mask='land' is not in the grid"),
        (xr.Dataset.copy, {"mask": np.ones((5, 7))}, "mask must be a DataArray"),
        (xr.Dataset.copy, {"mask": xr.DataArray([1, 1], {"x": [3, 4]})}, "mask lacks"),
        (xr.Dataset.copy, {"mask": xr.DataArray([1, 1], dims="x")}, "mask has the sizes"),
        (xr.Dataset.copy, {"quantiles": [5, 95]}, "strictly between"),
        (xr.Dataset.copy, {"thresholds": np.ones((5, 7))}, "thresholds must be"),
        (xr.Dataset.copy, {"chunks": {"lon": 2}}, "chunks names"),
        (xr.Dataset.copy, {"target": 1}, "target must be below 1"),
    ],
)
def test_refusals(model, grid, change, options, message):
    with pytest.raises(ValueError, match=message):
        predict_grid(model, change(grid), **options)


def test_a_model_needs_a_fit_and_names(grid):
    with pytest.raises(NotFittedError):
        predict_grid(fixed(), grid)
    with pytest.raises(ValueError, match=r"without column names.*feature_names"):
        predict_grid(fixed().fit(ROWS, y), grid)


def test_a_packed_covariate_is_warned_of(model, grid):
    grid.height.attrs = {"scale_factor": 0.01}
    with pytest.warns(UserWarning, match="'height'.*mask_and_scale"):
        predict_grid(model, grid)


def test_no_data_values_in_other_forms(model, grid):
    coded = grid.height.fillna(-9999).assign_attrs(nodatavals=(-9999,), missing_value="NA")
    xr.testing.assert_equal(predict_grid(model, coded), predict_grid(model, grid))


def test_another_crs_is_refused_however_the_grid_gives_it(grid):
    model = fixed().fit(geopandas.GeoSeries.from_xy(X.x, X.y, crs=32616), y)

    def with_parameters(code):
        named = CRS(code).to_cf()
        bare = {key: value for key, value in named.items() if not isinstance(value, str)}
        return grid.assign(crs=((), 0, bare | {"grid_mapping_name": "transverse_mercator"}))

    for give in (with_parameters, lambda code: grid.assign_attrs(crs=f"EPSG:{code}")):
        predict_grid(model, give(32616))
        with pytest.raises(ValueError, match="The grid has the CRS"):
            predict_grid(model, give(32617))
    with pytest.raises(ValueError, match="'lon' is a longitude"):
        predict_grid(model, grid.rename(x="lon", y="lat"), feature_names=["lon", "lat"])


def test_axes_that_miss_the_rows_are_warned_of(model, grid):
    with pytest.warns(UserWarning, match="'y' runs from 4000 to 4001"):
        predict_grid(model, grid.assign_coords(y=grid.y + 4000))


@pytest.mark.parametrize("coordinates", ["cartesian", "lonlat"])
@pytest.mark.parametrize("layout", ["axes", "float32", "swath"])
def test_either_range_of_longitudes_gives_one_map(coordinates, layout):
    sites = pd.DataFrame({"lon": 60 * X.x - 40, "lat": X.y})
    model = fixed(coordinates=coordinates).fit(sites, y)
    grid = xr.Dataset(coords={"lon": [0.0, 15.0, 325.0, 350.5], "lat": [0.2, 0.5]})
    if layout == "float32":
        grid["lon"] = grid.lon.astype(np.float32)
    if layout == "swath":
        lat, lon = (one.values for one in xr.broadcast(grid.lat, grid.lon))
        grid = xr.Dataset(coords={"lon": (("a", "b"), lon), "lat": (("a", "b"), lat)}).chunk(1)
    found = predict_grid(model, grid)
    rows = pd.DataFrame({"lon": [0, 15, -35, -9.5] * 2, "lat": np.repeat([0.2, 0.5], 4)})
    assert_allclose(found["mean"].values.ravel(), model.predict(rows), 1e-6)
    assert found.lon.equals(grid.lon)
