"""X and y from other libraries, and kernels that take something other than numbers."""

from datetime import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import (
    RBF,
    GenericKernelMixin,
    Kernel,
    StationaryKernelMixin,
    WhiteKernel,
)

from common import make_data
from estimators import DEFAULTS, require_parameter
from sklgp import KrigingRegressor, LocalApproxGPRegressor, TreedGPRegressor

X, y = make_data(40, 3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
LABELS = np.arange(40) % 3 + 1
TAKE_ANY_KERNEL = [KrigingRegressor, LocalApproxGPRegressor]


@pytest.mark.parametrize("make", DEFAULTS)
def test_arrow_tables_and_dask_collections_are_read_as_pandas_is(make):
    expected = make().fit(FRAME, y).predict(FRAME)
    table, lazy = pa.Table.from_pandas(FRAME), dd.from_pandas(FRAME.assign(y=y), npartitions=3)
    for rows, values in [(table, pa.chunked_array([y])), (lazy[["a", "b", "c"]], lazy["y"])]:
        model = make().fit(rows, values)
        assert list(model.feature_names_in_) == ["a", "b", "c"] and model.y_train_.ndim == 1
        assert_array_equal(model.predict(rows), expected)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table.select(["b", "a", "c"]))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: pa.Table.from_pandas(frame),
        lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["a table", "a pandas frame"],
)
def test_arrow_dictionaries_are_categories(convert):
    frame, values = FRAME.assign(c=pd.Categorical(LABELS)), y + 5 * (LABELS == 2)
    expected, model = (
        TreedGPRegressor(n_chains=1).fit(one, values) for one in (frame, convert(frame))
    )
    assert list(model.categories_[2]) == [1, 2, 3]
    assert_array_equal(model.predict(convert(frame)), expected.predict(frame))


@pytest.mark.parametrize("make", DEFAULTS)
@pytest.mark.parametrize("names", [slice("a", "b"), slice(None, "b"), slice("b", "a", -1)])
def test_a_slice_of_names_includes_its_last(make, names):
    require_parameter(make, "spatial_features")
    model = make(spatial_features=names, optimizer=None).fit(FRAME, y + 7 * FRAME.c)
    assert_allclose(model.coef_, [7], atol=0.3)


@pytest.mark.parametrize(("rows", "cause"), [(X, "no column names"), (FRAME, "lacks")])
def test_a_slice_of_unknown_names_is_refused(rows, cause):
    with pytest.raises(ValueError, match=f"spatial_features.*{cause}"):
        KrigingRegressor(spatial_features=slice("a", "z")).fit(rows, y)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([1.0, None, 2.0], "contains NaN"),
        ([True, None, False], "contains NaN"),
        (["1.5", "n/a", "2"], "'b' holds both numbers and text, such as 'n/a'"),
        ([datetime(2020, 1, 1), None, datetime(2020, 1, 3)], "missing"),
    ],
)
def test_a_column_that_is_not_numbers_is_named_in_every_library(library, column, cause):
    with pytest.raises(ValueError, match=f"Input X.*{cause}"):
        KrigingRegressor().fit(library({"a": [1, 2, 3], "b": column}), [1, 2, 3])


class Lookup(GenericKernelMixin, Kernel):
    """A kernel on the rows of X above, each named by an id or by a word of that length."""

    def __init__(self):
        pass

    def __call__(self, X_ids, Y_ids=None, eval_gradient=False):
        matrix = RBF(0.5)(self.points(X_ids), self.points(X_ids if Y_ids is None else Y_ids))
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    @staticmethod
    def points(ids):
        return X[[len(one) if isinstance(one, str) else one for one in np.ravel(ids)]]

    def diag(self, X_ids):
        return np.ones(len(X_ids))

    def is_stationary(self):
        return False


WORDS = ["x" * length for length in range(40)]


@pytest.mark.parametrize("make", TAKE_ANY_KERNEL)
@pytest.mark.parametrize(
    "rows",
    [
        pd.DataFrame({"word": WORDS}),
        np.array(WORDS)[:, None],
        np.arange(40),
        np.arange(40)[:, None],
    ],
    ids=["a frame of strings", "a table of strings", "ids", "a table of ids"],
)
def test_a_kernel_on_objects_gives_scikit_learns_numbers(make, rows):
    kernel = Lookup() + WhiteKernel(0.01)
    peer = GaussianProcessRegressor(kernel).fit(rows[:30], y[:30])
    model = make(kernel, normalize_y=False).fit(rows[:30], y[:30])
    assert_allclose(model.predict(rows[30:], True), peer.predict(rows[30:], True), rtol=1e-3)


class Bump(StationaryKernelMixin, Kernel):
    """A user's kernel, in which familiar names mean something else."""

    def __init__(self, alpha=0.0, length_scale=None):
        self.alpha = alpha
        self.length_scale = length_scale

    def __call__(self, X, Y=None, eval_gradient=False):
        matrix = self.alpha + RBF(self.length_scale or 0.5)(X, Y)
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    def diag(self, X):
        return np.full(len(X), 1 + self.alpha)


@pytest.mark.parametrize("make", TAKE_ANY_KERNEL)
def test_a_users_kernel_may_give_familiar_names_its_own_meaning(make):
    models = [make(kernel + WhiteKernel(0.01)).fit(X, y) for kernel in (Bump(), RBF(0.5, "fixed"))]
    assert_allclose(*(model.predict(X) for model in models), rtol=1e-4)
