"""Warnings of a grid whose numbers seem to mean something else than the model's did."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sklgp._adapters.wrappers import unwrap

from ._axes import is_longitude, is_place
from ._grid import is_packed

# In widths of the training rows. A tile at the edge of a map is nearer.
_FAR = 3


def warn_of_packing(grid: Any, names: Sequence[Hashable]) -> None:
    """Warn, and do not unpack: the model's rows may have been sampled from these very numbers."""
    if packed := [name for name in names if is_packed(grid.variables[name])]:
        warnings.warn(
            f"The grid's {packed} are still packed, so the model gets the stored numbers. Unless "
            "it was fitted on those, open the file with mask_and_scale=True.",
            stacklevel=4,
        )


def warn_of_far_axes(model: Any, grid: Any, names: Sequence[Hashable]) -> None:
    """Warn of an axis that misses the training rows, where the map would be the bare trend."""
    layers = unwrap(model)
    if layers.steps or not hasattr(layers.model, "X_train_"):
        return
    if getattr(layers.model, "coordinates", None) == "lonlat":
        return
    for column, name in enumerate(names):
        if name not in grid.indexes or grid[name].dtype.kind not in "fiu":
            continue
        if not (is_place(grid, name) and grid[name].size):
            continue
        rows = layers.model.X_train_[:, column]
        low, high = rows.min(), rows.max()
        axis = grid[name].to_numpy().astype(np.float64)
        gaps = np.maximum(low - axis, axis - high)
        is_turned = (gaps > 0) & ((axis - low) % 360 <= high - low) & is_longitude(grid, name)
        if is_turned.any() or gaps.min() > _FAR * (high - low) > 0:
            warnings.warn(
                f"The grid's {name!r} runs from {axis.min():g} to {axis.max():g}, but the model's "
                f"from {low:g} to {high:g}. Check the order of the columns and the CRS, or set "
                'coordinates="lonlat" if longitudes differ by 360.',
                stacklevel=4,
            )
