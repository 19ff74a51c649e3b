"""X and y as users hold them, turned into float64 arrays."""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from sklgp._core.typing import Floats


def read_table(name: str, data: Any, **options: Any) -> Floats:
    """Return numbers as a C-ordered float64 array. The options are `check_array`'s."""
    # These would be read as counts of whichever unit they happen to be stored in.
    kinds = data.dtypes if hasattr(data, "columns") else [getattr(data, "dtype", "")]
    if any(re.match("date|time|duration", str(kind), re.IGNORECASE) for kind in kinds):
        raise ValueError(f"Input {name} holds dates or times. Convert them to numbers in one unit.")
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(f"Input {name} has masked entries. Drop those rows.")
    try:
        table = check_array(data, dtype=np.float64, order="C", input_name=name, **options)
    except ValueError as error:
        if f"Input {name}" in str(error):
            raise
        raise ValueError(f"Input {name} cannot be read as numbers. {error}") from error
    # A view of a file or a message can start at any byte, and native code needs alignment.
    return np.require(table, requirements="A")


def read_features(estimator: BaseEstimator, X: Any, takes_vectors: bool, reset: bool) -> Floats:
    """Return X as a table of floats or, if the kernel allows, as a flat array of objects.

    Records the column names and count when `reset`, and otherwise checks them.
    """
    if not takes_vectors and not _is_numeric_table(X):
        if len(X) == 0:
            raise ValueError("X is empty.")
        objects = np.empty(len(X), dtype=object)
        objects[:] = list(X)
        return objects
    if hasattr(X, "columns"):
        # Wrong names explain more than whatever a conversion would trip over.
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        return read_table("X", X)
    table = read_table("X", X)
    return validate_data(estimator, table, reset=reset, skip_check_array=True)


def _is_numeric_table(X: Any) -> bool:
    try:
        array = np.asarray(X)
    except ValueError:
        return False
    return array.ndim == 2 and array.dtype.kind in "fiub"


def read_targets(y: ArrayLike, n_rows: int) -> Floats:
    """Return y with shape (rows, targets)."""
    if np.isscalar(y):
        raise ValueError(f"y must have one entry per row of X, got {y!r}.")
    targets = read_table("y", y, ensure_2d=False)
    if len(targets) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(targets)}."
        )
    return targets.reshape(n_rows, -1)
