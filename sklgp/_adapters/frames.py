"""Read data frames, and make them for estimators that were fitted with column names."""

from contextlib import suppress
from importlib import import_module
from numbers import Real
from types import ModuleType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklgp._data.inputs import as_frame, is_series

from .wrappers import column_names, unwrap


def _as_frame(X: Any) -> nw.DataFrame[Any] | None:
    """Return X in narwhals' wrapper, or None if it is not a frame."""
    return None if is_series(X) else as_frame(X)


def is_frame(X: Any) -> bool:
    """Tell whether X is a data frame, of any library."""
    return _as_frame(X) is not None


def frame_columns(X: Any) -> list[Any] | None:
    """Return a frame's column names, or None if X is not a frame."""
    frame = _as_frame(X)
    return None if frame is None else frame.columns


def some_rows(X: Any, part: slice) -> Any:
    """Slice an array, a list, a series or a frame by position."""
    wrapped = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        return wrapped[part].to_native()
    return X[part]


def as_array(X: Any) -> np.ndarray:
    """Return an array of numbers or, if X also holds labels, one of objects."""
    frame = _as_frame(X)
    if frame is None:
        table = np.asarray(X)
        # NumPy would turn the numbers in a list that also holds labels into text.
        return np.asarray(X, dtype=object) if table.dtype.kind == "U" else table
    if all(dtype.is_numeric() for dtype in frame.schema.dtypes()):
        return frame.to_numpy()
    table = np.empty(frame.shape, dtype=object)
    for place, column in enumerate(frame.iter_columns()):
        table[:, place] = column.to_list()
    return table


def _frame_library(like: Any) -> ModuleType:
    """Return the library of the frame `like`, or else one that is installed."""
    frame = _as_frame(like)
    if frame is not None:
        return nw.get_native_namespace(frame)
    # A fitted estimator records its columns' names, but not which library they came from.
    for name in ("pandas", "polars", "pyarrow"):
        with suppress(ImportError):
            return import_module(name)
    raise ImportError("A model that was fitted with column names needs pandas, polars or pyarrow.")


def _column_values(column: np.ndarray) -> Any:
    """Return a column in a form from which any frame library infers its type."""
    if column.dtype != object:
        return column
    values = column.tolist()
    # polars refuses a list that mixes integers and floats.
    is_numeric = all(issubclass(kind, Real) for kind in set(map(type, values)))
    return np.array(values) if is_numeric else values


def as_input(estimator: Any, table: Any, like: Any = None) -> Any:
    """Give an array the column names that the estimator was fitted with, if any.

    A pipeline's steps may work with one library only, so they get the same kind of frame as `like`.
    """
    layers = unwrap(estimator)
    names = getattr(layers.entrance, "feature_names_in_", None)
    if names is None or is_frame(table):
        return table
    if table.ndim == 1:
        table = table[:, None]
    if table.shape[1:] != (len(names),):
        raise ValueError(f"X must be a table of {len(names)} columns, got shape {table.shape}.")
    columns = {name: _column_values(column) for name, column in zip(names, table.T, strict=True)}
    library = _frame_library(like if layers.steps else None)
    return nw.from_dict(columns, backend=library).to_native()


def made_up_input(estimator: Any, table: np.ndarray, like: Any = None) -> Any:
    """Return `as_input`, but refuse unseen categories, which a treed model would accept."""
    layers = unwrap(estimator)
    X = as_input(estimator, table, like)
    categories = getattr(layers.model, "categories_", [])
    if all(labels is None for labels in categories):
        return X
    names = column_names(layers.model)
    columns = as_array(layers.rows(X)).T
    for name, labels, column in zip(names, categories, columns, strict=True):
        if labels is None:
            continue
        unseen = set(column.tolist()) - set(labels)
        if unseen:
            raise ValueError(
                f"{name} is categorical, and {unseen.pop()!r} is not one of its labels, "
                f"{set(labels)}. It cannot vary over a range."
            )
    return X
