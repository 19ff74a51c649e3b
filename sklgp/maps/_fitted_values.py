"""Compare a grid's numbers with those that the model was fitted on."""

import warnings
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from sklgp._adapters.wrappers import unwrap
from sklgp._core.typing import Floats

from ._axes import is_longitude, is_place
from ._grid import is_packed

# In widths of the training rows. A tile at the edge of a map is nearer.
_FAR = 3
_TURN = 360.0


def warn_of_packing(grid: Any, names: Sequence[Hashable]) -> None:
    """Warn, and do not unpack: the model's rows may have been sampled from these very numbers."""
    if packed := [name for name in names if is_packed(grid.variables[name])]:
        warnings.warn(
            f"The grid's {packed} are still packed, so the model gets the stored numbers. Unless "
            "it was fitted on those, open the file with mask_and_scale=True.",
            stacklevel=4,
        )


def fitted_ranges(model: Any, grid: Any, names: Sequence[Hashable]) -> dict[Hashable, Floats]:
    """Return the least and greatest training value of each flat axis that runs east or north."""
    layers = unwrap(model)
    if layers.steps or not hasattr(layers.model, "X_train_"):
        return {}
    if getattr(layers.model, "coordinates", None) == "lonlat":
        return {}
    return {
        name: np.array([rows.min(), rows.max()], dtype=np.float64)
        for name, rows in zip(names, np.transpose(layers.model.X_train_), strict=False)
        if is_place(grid, name) and grid[name].dtype.kind in "fiu" and isinstance(rows[0], Real)
    }


def with_fitted_longitudes(grid: Any, ranges: dict[Hashable, Floats]) -> Any:
    """Turn longitudes by 360 where that brings them nearer to the training rows."""
    for name, (low, high) in ranges.items():
        # A reprojected grid may have kept the names of its axes.
        if is_longitude(grid, name) and max(-low, high, high - low) <= _TURN:
            given = grid.variables[name].to_base_variable()
            turns = ((given - (low + high) / 2) / _TURN).round()
            turns = turns.where(((given < low) | (given > high)) & (abs(given) <= _TURN), 0)
            grid = grid.assign({name: given.copy(data=(given - _TURN * turns).data)})
    return grid


def warn_of_far_axes(grid: Any, ranges: dict[Hashable, Floats]) -> None:
    """Warn of an axis that misses the training rows, where the map would be the bare trend."""
    for name, (low, high) in ranges.items():
        if name not in grid.indexes or not grid[name].size:
            continue
        axis = grid[name].to_numpy().astype(np.float64)
        if np.maximum(low - axis, axis - high).min() > _FAR * (high - low) > 0:
            warnings.warn(
                f"The grid's {name!r} runs from {axis.min():g} to {axis.max():g}, but the model's "
                f"from {low:g} to {high:g}. Check the order of the columns and the CRS.",
                stacklevel=4,
            )
