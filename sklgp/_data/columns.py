"""Selections of columns, and longitude and latitude as points of the sphere."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._core.typing import Floats, Indices

from .inputs import is_numeric_table

# Longitude and latitude become this many Cartesian columns.
SPHERE_DIMS = 3
# NumPy reduces so few columns many times faster one by one.
_FEW_COLUMNS = 6


class Rows(NamedTuple):
    """Rows of X, split by role. `novelty` is as `ColumnRoles.novelty` returns it."""

    points: Floats
    covariates: Floats
    novelty: Indices | None = None

    def take(self, rows: slice | Indices) -> "Rows":
        """Return some of the rows."""
        novelty = None if self.novelty is None else self.novelty[rows]
        return Rows(self.points[rows], self.covariates[rows], novelty)


class Tangents(NamedTuple):
    """How `Rows` move with each column of X, in shapes (rows, columns of X, own columns)."""

    points: Floats
    covariates: Floats


def _numbered_slice(name: str, selection: slice, column_names: NDArray | None) -> slice:
    """Replace names by positions. As in pandas, a slice of names includes its last."""
    start = selection.start
    stop = selection.stop
    if column_names is None and (isinstance(start, str) or isinstance(stop, str)):
        raise ValueError(f"{name} holds names, but X has no column names.")
    n_columns = 0 if column_names is None else len(column_names)
    if isinstance(start, str):
        (start,) = resolve_columns(name, [start], n_columns, column_names)
    if isinstance(stop, str):
        (last,) = resolve_columns(name, [stop], n_columns, column_names)
        is_backward = (selection.step or 1) < 0
        stop = last - n_columns - 1 if is_backward else last + 1
    return slice(start, stop, selection.step)


def resolve_columns(
    name: str, selection: ArrayLike | slice | None, n_columns: int, column_names: NDArray | None
) -> Indices:
    """Turn indices, names, a mask or a slice into indices, in the order given."""
    every = np.arange(n_columns)
    if selection is None:
        return every
    if isinstance(selection, slice):
        chosen = every[_numbered_slice(name, selection, column_names)]
    else:
        chosen = np.atleast_1d(selection)
    if chosen.dtype.kind == "b":
        if chosen.shape != (n_columns,):
            raise ValueError(f"{name} as a mask needs {n_columns} entries, got {chosen.size}.")
        chosen = every[chosen]
    if chosen.ndim != 1 or chosen.size == 0:
        raise ValueError(f"{name} must list at least one column, got {selection!r}.")
    if chosen.dtype.kind in "UO":
        if column_names is None:
            raise ValueError(f"{name} holds names, but X has no column names.")
        known = column_names.tolist()
        if missing := [item for item in chosen.tolist() if item not in known]:
            raise ValueError(f"{name} names columns that X lacks: {missing}. X has {known}.")
        chosen = np.array([known.index(item) for item in chosen.tolist()])
    if chosen.dtype.kind not in "iu" or chosen.min() < -n_columns or chosen.max() >= n_columns:
        raise ValueError(f"{name} must index the {n_columns} columns of X, got {selection!r}.")
    chosen = every[chosen]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"{name} lists a column twice: {selection!r}.")
    return chosen


def to_unit_sphere(longitude: Floats, latitude: Floats) -> Floats:
    """Return Cartesian points, whose distances are chords."""
    if np.abs(latitude).max() > 90:
        raise ValueError(
            'coordinates="lonlat" needs latitudes from -90 to 90 in the second spatial column, '
            f"got {latitude[np.abs(latitude).argmax()]:g}. Are the columns swapped? "
            "Longitude comes first."
        )
    if np.abs(longitude).max() > 720:
        raise ValueError(
            'coordinates="lonlat" needs longitudes in degrees in the first spatial column, '
            f"got {longitude[np.abs(longitude).argmax()]:g}."
        )
    east = np.radians(longitude % 360)
    north = np.radians(latitude)
    radius = np.where(np.abs(latitude) == 90, 0, np.cos(north))
    return np.column_stack([radius * np.cos(east), radius * np.sin(east), np.sin(north)])


def unbroken_longitudes(longitudes: Floats) -> Floats:
    """Add whole turns, so that they lie within half a turn of their mean direction."""
    east = np.radians(longitudes)
    middle = np.degrees(np.arctan2(np.sin(east).mean(), np.cos(east).mean()))
    middle += 360 * np.round((longitudes[0] - middle) / 360)
    return longitudes - 360 * np.round((longitudes - middle) / 360)


def sphere_tangents(longitude: Floats, latitude: Floats) -> Floats:
    """Return how those points move for a degree of each, with shape (rows, 2, 3)."""
    east = np.radians(longitude)
    north = np.radians(latitude)
    eastward = np.cos(north) * np.array([-np.sin(east), np.cos(east), np.zeros(len(east))])
    northward = [-np.sin(north) * np.cos(east), -np.sin(north) * np.sin(east), np.cos(north)]
    return np.radians(1) * np.array([eastward, northward]).transpose(2, 0, 1)


def column_limits(table: Floats) -> tuple[Floats, Floats]:
    """Return the least and the greatest value of each column."""
    if table.shape[1] > _FEW_COLUMNS:
        return table.min(axis=0), table.max(axis=0)
    return np.array([one.min() for one in table.T]), np.array([one.max() for one in table.T])


def varying_columns(table: Floats) -> NDArray[np.bool_]:
    """Mark the columns that vary by more than rounding."""
    eps = np.finfo(float).eps
    # Twice the margin in the first rows settles it, which spares most tables a pass.
    for rows, margin in ((table[:1000], 8 * eps), (table, 4 * eps)):
        low, high = column_limits(rows)
        varies = high - low > margin * np.maximum(high, -low)
        if varies.all():
            break
    return varies


def nearest_zero(points: NDArray) -> NDArray:
    """Return one row, of each column's value nearest zero: the origin that loses no precision.

    The core takes the same origin. Of objects, it is the first.
    """
    if not is_numeric_table(points):
        return points[:1]
    return np.array([[column[np.abs(column).argmin()] for column in points.T]])


def indicator_groups(points: Floats) -> list[slice]:
    """Return the runs of columns that code one category: each row has a 1 in just one of them."""
    groups = []
    start = 0
    if not np.isin(points[0], (0, 1)).any():
        return []
    total = np.zeros(len(points))
    for place, column in enumerate(points.T):
        is_binary = column[0] in (0, 1) and ((column == 0) | (column == 1)).all()
        if is_binary and not (total * column).any():
            total += column
        else:
            start = place + (not is_binary)
            total = column * is_binary
        if is_binary and total.all():
            if place > start:
                groups.append(slice(start, place + 1))
            start = place + 1
            total = np.zeros(len(points))
    return groups
