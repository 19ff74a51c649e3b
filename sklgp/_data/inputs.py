"""X and y as users hold them, turned into arrays. Frames of any library go through narwhals."""

import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_array

from sklgp._core.typing import Floats, Indices

from .geoframes import is_geoframe, with_coordinates


def as_frame(data: Any) -> nw.DataFrame | None:
    """Return a frame or a series as a narwhals frame in memory, and anything else as None."""
    # narwhals leaves Dask to a plugin, which computing the frame does not need.
    if hasattr(data, "__dask_graph__") and hasattr(data, "columns"):
        data = data.compute()
    if is_geoframe(data):
        data = with_coordinates(data)
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        return wrapped.collect()
    if isinstance(wrapped, nw.Series):
        return wrapped.alias("values").to_frame()
    return wrapped if isinstance(wrapped, nw.DataFrame) else None


def is_series(data: Any) -> bool:
    """Say whether data are one column of a frame, without that second axis."""
    return bool(nw.dependencies.is_into_series(data)) and not is_geoframe(data)


def _is_time(kind: Any) -> bool:
    return kind in (nw.Date, nw.Datetime, nw.Duration)


def time_columns(X: Any) -> Indices:
    """Return the columns that hold dates or durations."""
    frame = as_frame(X)
    if frame is not None:
        return np.flatnonzero([_is_time(kind) for kind in frame.schema.dtypes()])
    is_time = isinstance(X, np.ndarray) and X.dtype.kind in "mM"
    return np.arange(math.prod(X.shape[1:]) if is_time else 0)


def _seconds(times: NDArray) -> Floats:
    """Return durations, or dates since 1970 in UTC, as seconds, whatever unit they are kept in."""
    if times.dtype.kind == "M":
        # Adding no days turns years and months, whose lengths vary, into days.
        times = times + np.timedelta64(0, "D") - np.datetime64(0, "D")
    return times.astype(np.result_type(times, "timedelta64[s]")) / np.timedelta64(1, "s")


def _column_values(column: nw.Series) -> Any:
    if not _is_time(column.dtype) or column.null_count():
        return column.to_list()
    if column.dtype == nw.Date:
        column = column.cast(nw.Datetime("ms"))
    return _seconds(column.to_numpy())


def frame_to_array(frame: nw.DataFrame) -> NDArray:
    """Return a frame's values: as numbers if every column holds them, and else as objects."""
    if all(kind.is_numeric() or kind == nw.Boolean for kind in frame.schema.dtypes()):
        return frame.to_numpy()
    return frame_to_objects(frame)


def frame_to_objects(frame: nw.DataFrame) -> NDArray:
    """Return a frame's values, each with its own type. Categories are labels, and times seconds."""
    table = np.empty(frame.shape, dtype=object)
    for place in range(frame.shape[1]):
        table[:, place] = np.fromiter(_column_values(frame[:, place]), table.dtype, len(frame))
    return table


def read_table(name: str, data: Any, **options: Any) -> Floats:
    """Return numbers as a C-ordered float64 array. The options are `check_array`'s."""
    frame = as_frame(data)
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(f"Input {name} has masked entries. Drop those rows.")
    if frame is not None:
        data = frame_to_array(frame)[:, 0] if is_series(data) else frame_to_array(frame)
        if data.dtype == object and any(column.null_count() for column in frame.iter_columns()):
            raise ValueError(f"Input {name} contains NaN, or other missing values.")
    elif len(time_columns(data)):
        data = _seconds(data)
    try:
        table = check_array(data, dtype=np.float64, order="C", input_name=name, **options)
    except ValueError as error:
        if f"Input {name}" in str(error):
            raise
        raise ValueError(f"Input {name} cannot be read as numbers. {error}") from error
    # A view of a file or a message can start at any byte, and native code needs alignment.
    return np.require(table, requirements="A")


def read_objects(X: Any, keeps_integers: bool) -> NDArray:
    """Return the rows for a kernel on objects, in the shape that scikit-learn would hand it.

    A table of numbers becomes one of floats, unless its integers may be ids.
    """
    frame = as_frame(X)
    if frame is not None:
        X = X.to_numpy() if is_series(X) else frame_to_array(frame)
    if len(X) == 0:
        raise ValueError("X is empty.")
    try:
        array = np.asarray(X)
    except ValueError:
        # The rows differ in length, as sequences and sets of points do.
        return np.fromiter(X, dtype=object, count=len(X))
    if array.ndim == 2 and array.dtype.kind in ("f" if keeps_integers else "fiub"):
        return read_table("X", array)
    # Strings of one fixed width would cut a longer query short.
    return array.astype(object) if array.dtype.kind in "US" else array


def with_nan_for_gaps(data: Any) -> Any:
    """Return a table in which every way to mark a missing number has become NaN."""
    if isinstance(data, np.ma.MaskedArray) and data.size > len(data):
        return np.ma.filled(data.astype(np.float64), np.nan)
    frame = as_frame(data)
    if frame is None or not all(kind.is_numeric() for kind in frame.schema.dtypes()):
        return data
    columns = (frame[:, place].cast(nw.Float64).to_numpy() for place in range(frame.shape[1]))
    return np.column_stack(list(columns))


def read_targets(y: ArrayLike, n_rows: int, allows_gaps: bool = False) -> Floats:
    """Return y with shape (rows, targets). With `allows_gaps`, several targets may hold NaN."""
    if np.isscalar(y):
        raise ValueError(f"y must have one entry per row of X, got {y!r}.")
    if len(time_columns(y)):
        raise ValueError("Input y holds dates or times. Convert them to numbers in one unit.")
    if allows_gaps and not is_series(y):
        targets = read_table(
            "y", with_nan_for_gaps(y), ensure_2d=False, ensure_all_finite="allow-nan"
        )
        if targets.size == len(targets):
            assert_all_finite(targets, input_name="y")
    else:
        targets = read_table("y", y, ensure_2d=False)
    if len(targets) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(targets)}."
        )
    return targets.reshape(n_rows, -1)


def is_numeric_table(points: NDArray) -> bool:
    """Say whether rows are vectors of floats, and not objects that only their kernel knows."""
    return points.ndim == 2 and points.dtype == np.float64
