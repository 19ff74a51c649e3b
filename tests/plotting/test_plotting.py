import subprocess
import sys

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import sklgp
from common import make_data
from estimators import DEFAULTS
from sklgp import design, plotting

matplotlib.use("agg")

NAMES = [r"$x_1 \bad{$", "a_b^", "$y$"]
ROWS, y = make_data(120, 3)
y = y + 3 * (ROWS[:, 0] > 0.5) + ROWS[:, 2] ** 2
X = pd.DataFrame(ROWS, columns=NAMES)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def kriging():
    return sklgp.KrigingRegressor().fit(X, y)


@pytest.fixture(scope="module")
def treed():
    return sklgp.TreedGPRegressor().fit(X, y)


def assert_drawn_as_typed(figure, *names):
    figure.canvas.draw()
    for name in names:
        found = [text for text in figure.findobj(Text) if name in text.get_text()]
        assert found and not any(text.get_parse_math() for text in found)


@pytest.mark.parametrize("make", DEFAULTS)
def test_band_and_calibration_of_a_pipeline(make):
    pipeline, (_, (left, right)) = (
        make_pipeline(StandardScaler(), make()).fit(X, y),
        plt.subplots(1, 2),
    )
    band = plotting.BandDisplay.from_estimator(
        pipeline, X, y, at={"a_b^": 0.2, 2: 0.9}, grid_resolution=20, ax=left
    )
    line = pd.DataFrame(dict(zip(NAMES, [band.grid, 0.2, 0.9], strict=True)))
    assert band.ax_ is left
    assert_allclose(band.line_.get_ydata(), pipeline.predict(line))
    assert_allclose(
        [band.lower, band.upper], pipeline[-1].predict_interval(pipeline[0].transform(line))
    )

    shifted = y + np.linspace(-0.3, 0.3, 120)
    curve = plotting.IntervalCalibrationDisplay.from_estimator(
        pipeline, X, shifted, name=NAMES[2], ax=right
    )
    lower, upper = pipeline[-1].predict_interval(pipeline[0].transform(X), 0.8)
    assert curve.coverage[80] == np.mean((lower <= shifted) & (shifted <= upper))
    assert_drawn_as_typed(band.figure_, NAMES[0], NAMES[2])


def test_band_and_calibration_of_scikit_learns_gp_on_a_log_scale():
    inner = GaussianProcessRegressor(Matern() + WhiteKernel(0.01), optimizer=None)
    model = TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp).fit(X, np.exp(y))
    band = plotting.BandDisplay.from_estimator(model, at={1: 0.2, 2: 0.9}, label="$a_$")
    line = pd.DataFrame(dict(zip(NAMES, [band.grid, 0.2, 0.9], strict=True)))
    mean, std = model.regressor_.predict(line, return_std=True)
    assert_allclose(np.log([band.mean, band.upper]), [mean, mean + 1.959964 * std], atol=1e-6)
    assert_drawn_as_typed(band.figure_, "$a_$")

    curve = plotting.IntervalCalibrationDisplay.from_estimator(model, X, np.exp(y))
    mean, std = model.regressor_.predict(X, return_std=True)
    assert curve.coverage[50] == sklgp.metrics.interval_coverage(y, mean, std, 0.5)


def test_grids_keep_to_the_values_that_a_pipeline_takes():
    rows = np.where(np.arange(120)[:, None] % 3, np.nan, ROWS)
    last = sklgp.KrigingRegressor(Matern(), optimizer=None, alpha=0.01)
    model = make_pipeline(SimpleImputer(), FunctionTransformer(np.log), last).fit(rows, y)
    band = plotting.BandDisplay.from_estimator(model, rows)
    middle = np.sort(ROWS[::3], axis=0)[19]
    assert_allclose(band.mean[0], model.predict([[ROWS[::3, 0].min(), *middle[1:]]]))


def test_a_tree_of_the_second_target_in_large_units():
    rows = 4e6 + ROWS[:, :1]
    both = np.c_[ROWS[:, 1], 1e9 + 5 * (ROWS[:, 0] > 0.3) + 0.1 * ROWS[:, 1]]
    model = sklgp.TreedGPRegressor(leaf_model="constant", max_depth=1, n_chains=1).fit(rows, both)
    (line,) = plotting.PartitionDisplay.from_estimator(model, target=1, lw=3).lines_
    root, left, right = (box.get_text() for box in plotting.plot_tree(model, target=1))
    assert_allclose([line.get_xdata()[0], float(root.split()[-1])], 4e6 + 0.3, rtol=0, atol=0.02)
    assert "mean 1000000000." in left and "mean 1000000005." in right


@pytest.mark.parametrize("kind", ["mean", "std", "alm", "alc", "ei"])
def test_a_slice(kriging, kind):
    display = plotting.SurfaceDisplay.from_estimator(
        kriging, kind=kind, features=["$y$", 0], at={1: 0.3}, grid_resolution=5, show_rows=True
    )
    across, up = np.meshgrid(*display.grids)
    plane = pd.DataFrame(dict(zip(NAMES, [up.ravel(), 0.3, across.ravel()], strict=True)))
    expected = {
        "mean": kriging.predict(plane),
        "std": kriging.predict(plane, return_std=True)[1],
        "alm": design.predictive_variance(kriging, plane),
        "alc": design.variance_reduction(kriging, plane),
        "ei": design.expected_improvement(kriging, plane),
    }
    assert_allclose(display.surface_.get_array().ravel(), expected[kind])
    assert display.ax_.get_xlabel() == "$y$"
    assert_drawn_as_typed(display.figure_, NAMES[0], NAMES[2])


def test_a_projection_averages_over_the_other_columns(kriging):
    display = plotting.SurfaceDisplay.from_estimator(
        kriging, X[:9], others="project", grid_resolution=3
    )
    corner = X[:9].assign(**{NAMES[0]: display.grids[0][2], NAMES[1]: display.grids[1][0]})
    assert_allclose(display.values[0, 2], kriging.predict(corner).mean())


def test_partition_tree_and_traces(treed):
    assert treed.tree_.feature[0] == 0
    cut = treed.tree_.threshold[0]
    across, up = plotting.PartitionDisplay.from_estimator(treed).lines_[0].get_data()
    on_cut = np.isclose(across, cut, atol=0.003)
    assert_allclose([up[on_cut].min(), up[on_cut].max()], [ROWS[:, 1].min(), ROWS[:, 1].max()])
    lines = plotting.PartitionDisplay.from_estimator(treed, features=0).lines_
    assert min(abs(line.get_xdata()[0] - cut) for line in lines) < 0.003

    boxes = plotting.plot_tree(treed)
    assert (
        len(boxes) == treed.tree_.node_count and boxes[0].get_text() == f"{NAMES[0]} <= {cut:.4g}"
    )
    assert_drawn_as_typed(boxes[0].figure, NAMES[0])
    traces = plotting.TraceDisplay.from_estimator(treed)
    assert_array_equal([line.get_ydata() for line in traces.ax_[1].lines], treed.trace_["n_leaves"])


def test_local_design():
    model = make_pipeline(StandardScaler(), sklgp.LocalApproxGPRegressor(n_neighbors=12)).fit(X, y)
    display = plotting.LocalDesignDisplay.from_estimator(model, ROWS[5], X, features=(0, 2))
    rows = model[-1].local_neighbors(model[0].transform(X[5:6]))[0]
    assert_array_equal(display.scatter_.get_offsets(), ROWS[rows][:, [0, 2]])
    assert_drawn_as_typed(display.figure_, NAMES[0], NAMES[2])


def test_stacking_weights():
    model = sklgp.StackedSpatialRegressor(partition_size=40).fit(X, y)
    display = plotting.StackingWeightsDisplay.from_estimator(model)
    assert_array_equal(display.image_.get_array(), model.weights_.T)
    assert len(display.ax_[0].get_yticklabels()) == len(model.grid_)


def test_sensitivity(kriging):
    options = {"bounds": [(0, 1)] * 3, "random_state": 0, "n_draws": 10}
    sobol = plotting.SobolDisplay.from_estimator(kriging, n_samples=64, **options)
    widths = [bar.get_width() for bar in sobol.ax_.patches]
    assert_allclose(widths, np.r_[sobol.result.first_order, sobol.result.total_order])
    effects = plotting.MainEffectsDisplay.from_estimator(kriging, grid_resolution=4, **options)
    assert_allclose([ax.lines[0].get_ydata() for ax in effects.ax_], effects.result.mean)
    for display in (sobol, effects):
        assert_drawn_as_typed(display.figure_, *NAMES)


def test_bad_input_is_named(kriging):
    piped = make_pipeline(StandardScaler().fit(X), kriging)
    for call, cause in [
        (lambda: plotting.SurfaceDisplay.from_estimator(kriging, features=[0, 0]), "features"),
        (lambda: plotting.SurfaceDisplay.from_estimator(kriging, features=["z", 0]), "lacks"),
        (lambda: plotting.SurfaceDisplay.from_estimator(kriging, X[NAMES[::-1]]), "order"),
        (lambda: plotting.SurfaceDisplay.from_estimator(piped), "X is needed"),
        (lambda: plotting.SurfaceDisplay.from_estimator(kriging, at={0: 1}), "on an axis"),
        (lambda: plotting.SurfaceDisplay.from_estimator(kriging, grid_resolution=10**5), "GiB"),
        (lambda: plotting.BandDisplay.from_estimator(kriging, ax=plt.subplots(2)[1]), "ax must"),
        (lambda: plotting.plot_tree(kriging), "TreedGPRegressor"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_without_pandas_and_matplotlib_the_message_says_what_to_install():
    program = """
import sys

class Missing:
    def find_spec(name, *_):
        if name in ("matplotlib", "pandas"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Missing)
import polars, sklgp
model = sklgp.KrigingRegressor().fit(polars.DataFrame({"a": [0, 1, 2]}), [0, 1, 3])
sklgp.plotting.BandDisplay.from_estimator(model)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install matplotlib" in result.stderr


def test_a_slanted_border_and_its_traces():
    values = 5 * (ROWS[:, 1] > ROWS[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=120)
    model = sklgp.VoronoiGPRegressor(split_features=[0, 1], n_chains=1).fit(X, values)
    across, up = plotting.PartitionDisplay.from_estimator(model).lines_[0].get_data()
    assert np.nanmax(np.abs(across - up)) < 0.08 and np.nanmax(across) > 0.9
    assert plotting.TraceDisplay.from_estimator(model).ax_[1].get_ylabel() == "n_regions"


def test_clusters_across_the_date_line_are_drawn_in_their_spatial_columns():
    rows, values, _ = sklgp.datasets.make_overlapping_groups(100, random_state=0)
    table = np.column_stack([rows[:, 2], (rows[:, 0] + 359) % 360 - 180, rows[:, 1]])
    model = sklgp.ProductPartitionRegressor(
        spatial_features=[1, 2], coordinates="lonlat", n_chains=1
    )
    display = plotting.ClusterDisplay.from_estimator(model.fit(table, values))
    assert_allclose(np.ptp(display.points, axis=0), np.ptp(rows[:, :2], axis=0))


def test_clusters():
    rows, values, _ = sklgp.datasets.make_overlapping_groups(200, random_state=0)
    frame = pd.DataFrame(rows, columns=NAMES)
    model = sklgp.ProductPartitionRegressor(spatial_features=[0, 1], n_chains=1)
    pipeline = make_pipeline(StandardScaler(), model).fit(frame, values)
    display = plotting.ClusterDisplay.from_estimator(pipeline, frame)
    assert_array_equal(display.scatter_.get_offsets(), rows[:, :2])
    largest = rows[model.labels_ == 0, :2]
    offsets = display.ellipses_[0].get_xydata() - largest.mean(axis=0)
    assert_allclose(
        (offsets @ np.linalg.inv(np.cov(largest.T, bias=True)) * offsets).sum(axis=1), 4
    )
    assert_drawn_as_typed(display.figure_, NAMES[0], NAMES[1])
    with pytest.raises(ValueError, match="training rows"):
        plotting.ClusterDisplay.from_estimator(pipeline, frame[:50])
