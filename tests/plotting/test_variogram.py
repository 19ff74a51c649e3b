import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.metrics.pairwise import haversine_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sklgp
from common import make_data, random_field
from sklgp.kernels import RotatedMatern
from sklgp.plotting import VariogramDisplay

matplotlib.use("agg")

X, y = make_data(100)
# An exponential variogram is at 95% of its sill after so many length scales.
PRACTICAL = np.log(20)
KERNEL = 2.0 * Matern(0.1, nu=0.5) + WhiteKernel(0.3)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def fixed(kernel=KERNEL, **options):
    return sklgp.KrigingRegressor(kernel, optimizer=None, **options)


def figures(display):
    return [display.nugget, display.sill, display.range, display.minor_range]


def binned(distances, values, edges):
    """Return the semivariance in each bin, from all the pairs."""
    return (
        pd.Series(pdist(values[:, None]) ** 2 / 2)
        .groupby(pd.cut(distances, edges), observed=False)
        .mean()
    )


@pytest.mark.parametrize(
    "make", [sklgp.KrigingRegressor, sklgp.LocalApproxGPRegressor, sklgp.StackedSpatialRegressor]
)
def test_the_line_is_the_kernel(make):
    display = VariogramDisplay.from_estimator(make(KERNEL, optimizer=None).fit(X, y + 100))
    assert_allclose(figures(display), [0.3, 2.3, 0.1 * PRACTICAL, 0.1 * PRACTICAL], rtol=1e-6)
    assert np.isnan(display.azimuth)
    assert_allclose(display.fitted, 2.3 - 2 * np.exp(-display.fitted_distances / 0.1))
    assert_array_equal(display.lines_[1].get_ydata(), display.fitted[1])


def test_anisotropy_is_reported_in_the_units_before_a_pipeline():
    rotated = RotatedMatern([0.2, 0.1], shear=0.7, nu=0.5)
    lengths, ((east, north), _) = rotated.principal_axes()
    table = pd.DataFrame({"noise": y[::-1], "east": 1000 * X[:, 0], "north": 1000 * X[:, 1]})
    model = fixed(rotated + 4.0, spatial_features=["east", "north"], alpha=0.2, normalize_y=True)
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows / 1000), model)
    display = VariogramDisplay.from_estimator(pipeline.fit(table, 50 * y), table, 50 * y)
    variance = np.var(50 * y)
    expected = [0.2 * variance, 1.2 * variance, *(1000 * PRACTICAL * lengths)]
    assert_allclose(figures(display), expected, rtol=1e-5)
    assert_allclose(display.azimuth, np.degrees(np.arctan2(east, north)) % 180, rtol=1e-5)
    assert display.labels == [
        "distance in east and north",
        "semivariance of target, less its trend",
    ]


def test_on_the_globe_distances_are_kilometres():
    places = np.column_stack([(175 + 10 * X[:, 0] + 180) % 360 - 180, 55 + 10 * X[:, 1]])
    model = fixed(Matern(0.01, nu=0.5), coordinates="lonlat").fit(places, y)
    display = VariogramDisplay.from_estimator(model, n_directions=1, n_bins=4, max_distance=400)
    assert_allclose(display.range, 2 * 6371.0088 * np.arcsin(0.01 * PRACTICAL / 2), rtol=1e-5)
    arcs = haversine_distances(np.radians(places[:, ::-1]))[np.triu_indices(100, 1)]
    assert_allclose(display.semivariances[0], binned(6371.0088 * arcs, y, np.arange(0, 401, 100)))
    # At 60 degrees north, two degrees east are as far as one north.
    corner = [[179, 59.5], [-179, 60.5]]
    options = {"coordinates": "lonlat", "n_directions": 12, "n_bins": 1, "max_distance": 400}
    pair = VariogramDisplay.from_data(corner, [0, 1], **options)
    assert pair.azimuths[pair.n_pairs.argmax()] == 45


def test_default_fit_of_skewed_data_with_a_code_lies_among_its_dots():
    rng = np.random.default_rng(0)
    rows = rng.random((400, 2))
    values = 1e3 * np.exp(random_field(rows, rng, 0.05, 1.5) + rng.normal(0, 0.2, 400))
    values[7] = -9e9
    model = sklgp.KrigingRegressor(outliers="drop").fit(rows, values)
    display = VariogramDisplay.from_estimator(model, n_directions=1)
    assert display.labels[1] == "semivariance of warped target"
    line = np.interp(display.distances[0], display.fitted_distances[0], display.fitted[0])
    assert_allclose(line, display.semivariances[0], rtol=0.35)


def test_rows_are_paired_within_their_dates():
    days = pd.date_range("2025-01-01", periods=5).repeat(20)
    table = pd.DataFrame({"day": days, "x": X[:, 0], "y": X[:, 1]})
    model = fixed(Matern([1e5, 0.1, 0.1], nu=0.5)).fit(table, y)
    options = {"n_directions": 1, "n_bins": 2, "max_distance": 0.5}
    is_same_day = pdist(np.arange(100)[:, None] // 20) == 0
    expected = binned(np.where(is_same_day, pdist(X), np.nan), y, [0, 0.25, 0.5])
    for data in ((), (table, y)):
        display = VariogramDisplay.from_estimator(model, *data, **options)
        assert_allclose(display.semivariances[0], expected)
        assert_allclose(display.range, 0.1 * PRACTICAL, rtol=1e-6)


def test_a_further_column_in_the_kernel_is_averaged_over_the_pairs():
    rows, values = make_data(40, 3)
    kernel = RBF([0.3, 0.3, 0.2])
    options = {"n_directions": 1, "n_bins": 1, "max_distance": 0.3}
    display = VariogramDisplay.from_estimator(fixed(kernel).fit(rows, values), **options)
    rises = 1 - kernel(rows)[np.triu_indices(40, 1)]
    assert_allclose(display.fitted, [[rises[pdist(rows[:, :2]) <= 0.3].mean()]])


def test_a_kernel_with_no_sill_and_a_single_column():
    display = VariogramDisplay.from_estimator(fixed(DotProduct() + KERNEL).fit(X[:, :1], y))
    assert np.isnan([display.sill, display.range]).all() and display.fitted.shape[0] == 1
    assert display.ax_.get_legend().get_title().get_text() == "nugget 0.3"


def test_pairs_are_bounded_and_still_reach_short_lags():
    rng = np.random.default_rng(0)
    rows = rng.random((50_000, 2))
    options = {"n_directions": 1, "n_bins": 4, "max_distance": 0.004, "max_pairs": 20_000}
    display = VariogramDisplay.from_data(rows, rng.normal(0, 2, len(rows)), **options)
    assert 10_000 <= display.n_pairs.sum() <= 20_000
    assert_allclose(display.semivariances, 4, rtol=0.15)


def test_names_stay_text():
    table = pd.DataFrame(X, columns=[r"$a \bad{$", "b"])
    display = VariogramDisplay.from_data(table, pd.Series(y, name="$y^$"))
    display.figure_.canvas.draw()
    named = [text for text in display.figure_.findobj(Text) if "$" in text.get_text()]
    assert len(named) == 2 and not any(text.get_parse_math() for text in named)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_distance": 1e-6}, "No two places"),
        ({"max_pairs": 10**10}, "above the limit"),
        ({"n_bins": 0}, "n_bins"),
        ({"features": 1}, "columns that the kernel sees"),
        ({"X": X}, "y is needed"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        VariogramDisplay.from_estimator(fixed(spatial_features=[0]).fit(X, y), **options)


def test_models_that_no_kernel_describes_are_refused():
    counts = fixed(likelihood="poisson").fit(X, np.round(np.exp(y)))
    for model in (counts, sklgp.WaveletSVGPRegressor(optimizer=None).fit(X, y)):
        with pytest.raises(ValueError, match="from_data"):
            VariogramDisplay.from_estimator(model)
