import pickle

import geopandas
import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.model_selection import cross_val_score

from common import make_data
from sklgp import KrigingRegressor, LocalApproxGPClassifier
from sklgp.maps import predict_grid
from sklgp.model_selection import SpatialBlockKFold

ROWS, y = make_data(40, 3)
# The index repeats, as it does after tables are joined.
PLAIN = pd.DataFrame(ROWS, np.arange(40) // 2, ["x", "y", "height"]).assign(soil=["a", "b"] * 20)
POINTS = geopandas.points_from_xy(PLAIN.x, PLAIN.y, crs="EPSG:28992")
WELLS = geopandas.GeoDataFrame(PLAIN[["height", "soil"]], geometry=POINTS)


def make():
    kernel = Matern([0.4, 0.8]) + WhiteKernel(0.01)
    return KrigingRegressor(kernel, optimizer=None, spatial_features=["x", "y"])


@pytest.mark.parametrize(
    ("X", "plain"),
    [
        (WELLS, PLAIN),
        (WELLS.rename_geometry("place"), PLAIN),
        (geopandas.GeoDataFrame(PLAIN, geometry=POINTS), PLAIN),
        (WELLS.geometry, PLAIN[["x", "y"]]),
        (WELLS.geometry.force_3d(ROWS[:, 2]), PLAIN[["x", "y"]].assign(z=ROWS[:, 2])),
    ],
)
def test_points_are_their_coordinates(X, plain):
    model = make().fit(X, y)
    assert list(model.feature_names_in_) == list(plain)
    assert_array_equal(model.predict(X), make().fit(plain, y).predict(plain))
    folds = SpatialBlockKFold(2)
    assert_array_equal(*(cross_val_score(make(), one, y, cv=folds) for one in (X, plain)))


def test_the_classifier_takes_points():
    model = LocalApproxGPClassifier(Matern(0.4), optimizer=None).fit(WELLS.geometry, y > 0.5)
    assert_array_equal(model.predict_proba(WELLS.geometry), model.predict_proba(PLAIN[["x", "y"]]))


def test_another_crs_is_refused_until_a_refit():
    model = pickle.loads(pickle.dumps(make().fit(WELLS.geometry, y)))
    degrees = WELLS.geometry.to_crs(4326)
    with pytest.raises(ValueError, match=r"X has the CRS 'WGS 84'.*RD New"):
        model.predict(degrees)
    grid = xr.Dataset(coords={"x": [0.1, 0.2], "y": [0.3, 0.4]})
    with pytest.raises(ValueError, match="The grid has the CRS 'WGS 84'"):
        predict_grid(model, grid.rio.write_crs(4326))
    assert predict_grid(model, grid).rio.crs == "EPSG:28992"
    reworded = grid.rio.write_crs(WELLS.crs.to_wkt("WKT1_ESRI"))
    assert_array_equal(predict_grid(model, reworded)["mean"], predict_grid(model, grid)["mean"])
    assert np.isfinite(model.fit(PLAIN[["x", "y"]], y).predict(degrees)).all()


@pytest.mark.parametrize("odd", [None, shapely.Point(), shapely.box(0, 0, 1, 1)])
def test_a_row_that_is_no_point_is_named(odd):
    points = geopandas.GeoSeries([*POINTS[:3], odd, *POINTS[4:]])
    with pytest.raises(ValueError, match="one point in each row, but row 3"):
        make().fit(points, y)


def test_a_stale_coordinate_column_is_refused():
    with pytest.raises(ValueError, match="column 'x' differs"):
        make().fit(geopandas.GeoDataFrame(PLAIN, geometry=POINTS).to_crs(4326), y)


def test_geometries_that_make_no_table_are_named():
    flat = geopandas.GeoSeries.from_xy([0, 1], [0, 1])
    with pytest.raises(ValueError, match="some of the points have a z"):
        KrigingRegressor().fit(geopandas.GeoSeries([flat[0], flat.force_3d()[1]]), [0, 1])
    with pytest.raises(ValueError, match=r"Drop the columns \['plot'\]"):
        KrigingRegressor().fit(geopandas.GeoDataFrame({"plot": flat}, geometry=flat), [0, 1])
