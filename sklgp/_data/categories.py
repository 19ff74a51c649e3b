"""Tables with categorical columns, turned into numbers."""

from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from sklgp._core.typing import Floats, Indices
from sklgp._utils.validation import as_floats

from .columns import resolve_columns
from .inputs import as_frame, frame_to_objects, refuse_times

# As in scikit-learn's histogram boosting. A split of more labels has too many subsets to search.
MAX_CATEGORIES = 255
Categories = list[NDArray | None]


def as_objects(X: Any) -> NDArray:
    """Return a table whose entries keep their own types."""
    if sparse.issparse(X):
        raise ValueError("Input X cannot be sparse. Use X.toarray().")
    frame = as_frame(X)
    if frame is not None:
        refuse_times("X", frame)
    table = np.array(X, dtype=object) if frame is None else frame_to_objects(frame)
    if table.ndim != 2 or table.size == 0:
        raise ValueError(f"Input X must be a table with rows and columns, got shape {table.shape}.")
    return table


def categorical_columns(X: Any, selection: ArrayLike | slice | None) -> Indices:
    """Return the columns that `categorical_features` names."""
    frame = as_frame(X)
    if isinstance(selection, str) and selection == "from_dtype":
        kinds = [] if frame is None else frame.schema.dtypes()
        return np.flatnonzero([kind in (nw.Categorical, nw.Enum) for kind in kinds])
    if selection is None or (not isinstance(selection, slice) and np.size(selection) == 0):
        return np.empty(0, dtype=np.intp)
    names = None if frame is None else np.array(frame.columns, dtype=object)
    n_columns = as_objects(X).shape[1] if frame is None else frame.shape[1]
    mask = np.asarray(selection)
    if mask.dtype.kind == "b" and mask.shape == (n_columns,) and not mask.any():
        return np.empty(0, dtype=np.intp)
    return resolve_columns("categorical_features", selection, n_columns, names)


def _labels(table: NDArray, column: int) -> set:
    try:
        labels = set(table[:, column])
    except TypeError as error:
        raise ValueError(f"Input X has a bad category in column {column}: {error}") from error
    for label in labels:
        is_number = isinstance(label, Real | np.bool_) and np.isfinite(float(label))
        if not (is_number or isinstance(label, str)):
            raise ValueError(
                f"Input X has {label!r} in categorical column {column}. Categories are strings "
                "or finite numbers; give missing values a label of their own."
            )
    return labels


def find_categories(table: NDArray, columns: Indices) -> Categories:
    """Return each categorical column's sorted labels, and None for the other columns."""
    categories: Categories = [None] * table.shape[1]
    for column in columns:
        labels = sorted(_labels(table, column), key=lambda label: (isinstance(label, str), label))
        if len(labels) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {column} of categorical_features has {len(labels):,} categories, and the "
                f"limit is {MAX_CATEGORIES}. Group the rare ones."
            )
        categories[column] = np.array(labels, dtype=object)
    return categories


def encode(table: NDArray, categories: Categories) -> Floats:
    """Replace each label by its place among the categories, or by -1 if it is not there."""
    out = np.empty(table.shape)
    for column, labels in enumerate(categories):
        if labels is None:
            out[:, column] = as_floats(f"Input X (column {column})", table[:, column])
        else:
            codes = dict.fromkeys(_labels(table, column), -1)
            codes.update((label, code) for code, label in enumerate(labels))
            out[:, column] = [codes[label] for label in table[:, column]]
    return out
