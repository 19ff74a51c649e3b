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
from .inputs import as_frame, frame_to_objects, is_series

# As in scikit-learn's histogram boosting. A split of more labels has too many subsets to search.
MAX_CATEGORIES = 255
Categories = list[NDArray | None]


def as_objects(X: Any) -> NDArray:
    """Return a table whose entries keep their own types."""
    if sparse.issparse(X):
        raise ValueError("Input X cannot be sparse. Use X.toarray().")
    frame = as_frame(X)
    table = np.array(X, dtype=object) if frame is None else frame_to_objects(frame)
    if table.ndim != 2 or table.size == 0:
        raise ValueError(f"Input X must be a table with rows and columns, got shape {table.shape}.")
    return table


def _is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True


def _holds_labels(column: nw.Series) -> bool:
    """Say whether a column is categorical, or text that cannot be numbers with a few slips."""
    if column.dtype != nw.String:
        return column.dtype in (nw.Categorical, nw.Enum)
    values = set(column.drop_nulls().to_list())
    words = {value for value in values if isinstance(value, str) and not _is_number(value)}
    if words and words != values:
        raise ValueError(
            f"Input X cannot be read as numbers: column {column.name!r} holds both numbers and "
            f"text, such as {min(words)!r}. Mend those entries or, if all are labels, give the "
            "column a categorical type."
        )
    return bool(words)


def categorical_columns(X: Any, selection: ArrayLike | slice | None) -> Indices:
    """Return the columns that `categorical_features` names."""
    frame = as_frame(X)
    if isinstance(selection, str) and selection == "from_dtype":
        if frame is None or is_series(X):
            return np.empty(0, dtype=np.intp)
        return np.flatnonzero([_holds_labels(frame[:, place]) for place in range(frame.shape[1])])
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
                f"limit is {MAX_CATEGORIES}. Group the rare ones or, if they are dates, parse them."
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


def as_corners(codes: Floats, n_labels: int) -> Floats:
    """Return a column for each label, so that any two labels lie equally far apart.

    An unseen label lies at one more such corner.
    """
    corners = np.vstack(
        [np.eye(n_labels), np.full(n_labels, (1 - np.sqrt(1 + n_labels)) / n_labels)]
    )
    return corners[codes.astype(np.intp)]


def as_dummies(codes: Floats, n_labels: int) -> Floats:
    """Return a column for each label but the first. An unseen label is the average of all."""
    dummies = np.vstack([np.eye(n_labels), np.full(n_labels, 1 / n_labels)])
    return dummies[codes.astype(np.intp), 1:]
