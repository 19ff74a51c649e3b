"""Frames of pandas, polars and pyarrow give the same results in every tool."""

import sys

import matplotlib
import matplotlib.pyplot as plt
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from common import make_data
from sklgp import KrigingRegressor, LocalApproxGPRegressor, design, metrics, plotting
from sklgp._adapters.frames import as_array, as_input, some_rows

matplotlib.use("agg")

X, y = make_data(20)
KERNEL = Matern(0.5) + WhiteKernel(0.01)
SCORERS = [metrics.neg_crps_scorer, metrics.log_density_scorer, metrics.neg_interval_score_scorer]
SCORES = [design.predictive_variance, design.variance_reduction, design.expected_improvement]


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def library(request):
    return request.param


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    plt.close(figure)


def frame_of(library, **columns):
    return nw.from_dict(columns, backend=library).to_native()


@pytest.fixture
def frame(library):
    return frame_of(library, a=X[:, 0], b=X[:, 1])


def scaled(kind=KrigingRegressor, **options):
    return make_pipeline(StandardScaler(), kind(KERNEL, optimizer=None, **options))


def test_scorers_read_frames_in_batches(library, frame, monkeypatch):
    monkeypatch.setattr(metrics, "_BATCH_VALUES", 7)
    plain = GaussianProcessRegressor(KERNEL, optimizer=None).fit(X, y)
    named = GaussianProcessRegressor(KERNEL, optimizer=None).fit(frame, y)
    for scorer in SCORERS:
        assert_allclose(scorer(named, frame, frame_of(library, y=y)), scorer(plain, X, y))


def test_scores_of_a_pipeline(frame):
    plain = scaled().fit(X, y)
    named = scaled().fit(frame, y)
    for score in SCORES:
        assert_allclose(score(named, frame), score(plain, X))
    assert_array_equal(design.select_batch(named, frame, 3), design.select_batch(plain, X, 3))


def test_frames_that_reach_the_packages_own_readers(library, frame, ax):
    plain = KrigingRegressor(KERNEL, optimizer=None).fit(X, y)
    named = KrigingRegressor(KERNEL, optimizer=None).fit(frame, y)
    assert_allclose(design.variance_reduction(named, frame), design.variance_reduction(plain, X))
    assert_allclose(SCORERS[0](named, frame, y), SCORERS[0](plain, X, y))
    assert_allclose(
        design.parameter_covariance(KERNEL, frame), design.parameter_covariance(KERNEL, X)
    )
    assert_array_equal(design.d_optimal(frame, 3), design.d_optimal(X, 3))
    with pytest.raises(ValueError, match="in that order"):
        design.d_optimal(frame, 3, existing=frame_of(library, b=X[:, 1], a=X[:, 0]))
    plotting.BandDisplay.from_estimator(named, frame, frame_of(library, depth=y), ax=ax)
    assert ax.get_ylabel() == "depth"


def test_displays(library, frame, ax):
    plain = scaled(LocalApproxGPRegressor, n_neighbors=8).fit(X, y)
    named = scaled(LocalApproxGPRegressor, n_neighbors=8).fit(frame, y)
    surface = plotting.SurfaceDisplay.from_estimator
    assert_allclose(
        surface(named, frame, grid_resolution=3, ax=ax).values,
        surface(plain, X, grid_resolution=3, ax=ax).values,
    )
    local = plotting.LocalDesignDisplay.from_estimator
    site = some_rows(frame, slice(4, 5))
    assert_allclose(local(named, site, frame, ax=ax).design, local(plain, X[4], X, ax=ax).design)
    calibration = plotting.IntervalCalibrationDisplay.from_estimator
    assert_allclose(
        calibration(named, frame, y, ax=ax).coverage, calibration(plain, X, y, ax=ax).coverage
    )
    with pytest.raises(ValueError, match="in that order"):
        surface(named, frame_of(library, b=X[:, 1], a=X[:, 0]))


def test_a_pipeline_gets_its_own_kind_of_frame_with_labels_intact(library, ax):
    labelled = frame_of(library, a=X[:, 0], kind=["oak", "elm", "elm", None] * 5)

    def encode(rows):
        assert type(rows) is type(labelled)
        rows = nw.from_native(rows)
        return np.column_stack([rows["a"], [label == "elm" for label in rows["kind"]]])

    last = KrigingRegressor(KERNEL, optimizer=None)
    model = make_pipeline(FunctionTransformer(encode), last).fit(labelled, y)
    band = plotting.BandDisplay.from_estimator(model, labelled, grid_resolution=3, ax=ax)
    assert_allclose(band.mean, last.predict(np.column_stack([band.grid, np.ones(3)])))


def test_categories_keep_their_labels(library):
    table = nw.from_dict({"a": [0.5, 1.5], "kind": ["oak", "elm"]}, backend=library)
    table = table.with_columns(nw.col("kind").cast(nw.Categorical)).to_native()
    assert as_array(table).tolist() == [[0.5, "oak"], [1.5, "elm"]]


def test_any_one_library_is_enough_to_name_columns(library, frame, monkeypatch):
    model = StandardScaler().fit(frame)
    for other in {"pandas", "polars", "pyarrow"} - {library}:
        # pandas, once imported, keeps its strings in pyarrow.
        if (library, other) != ("pandas", "pyarrow"):
            monkeypatch.setitem(sys.modules, other, None)
    made = as_input(model, np.array([[1, "oak"], [2.5, "elm"]], dtype=object))
    assert type(made) is type(frame)
    assert nw.from_native(made).rows(named=True) == [{"a": 1, "b": "oak"}, {"a": 2.5, "b": "elm"}]


def test_pandas_rows_go_by_position_whatever_their_labels():
    table = pd.DataFrame(X, index=np.arange(20.0)[::-1])
    assert_array_equal(as_array(some_rows(table, slice(2, 5))), X[2:5])
    assert_array_equal(some_rows(table[0], slice(2, 5)), X[2:5, 0])
