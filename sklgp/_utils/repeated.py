"""Columns that hold one value in every row, as read-only views that take no memory."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._core.typing import Indices


def repeated(row: ArrayLike, n_rows: int) -> NDArray:
    """Return so many copies of a row, or of a number."""
    return np.broadcast_to(row, (n_rows, *np.shape(row)))


def is_repeated(array: ArrayLike) -> bool:
    """Say whether this is a number, or an array from `repeated`."""
    return np.ndim(array) == 0 or (np.asarray(array).strides[0] == 0 and np.size(array) > 0)


def compact(column: NDArray) -> NDArray:
    """Return a column as `repeated` would, if its values are all the same."""
    return repeated(column[0].copy(), len(column)) if column.min() == column.max() else column


def take_rows(array: NDArray, rows: Indices) -> NDArray:
    """Do as ``array[rows]``, but keep a repeated array so."""
    return repeated(array[0], len(rows)) if is_repeated(array) else array.take(rows, axis=0)


def per_value(
    function: Callable[..., NDArray], first: NDArray, *others: NDArray | float
) -> NDArray:
    """Apply a function to each entry. If all its arguments are repeated, so is the result."""
    arguments = (first, *others)
    if not all(map(is_repeated, arguments)):
        return function(*arguments)
    return repeated(function(*(np.atleast_1d(one)[0] for one in arguments)), len(first))


def joined(first: NDArray, second: NDArray) -> NDArray:
    """Return one table's rows after the other's. A single column stands for as many as needed."""
    width = max(first.shape[1], second.shape[1])
    if is_repeated(first) and (second == first[0]).all():
        return repeated(first[0], len(first) + len(second))
    return np.vstack([np.broadcast_to(one, (len(one), width)) for one in (first, second)])
