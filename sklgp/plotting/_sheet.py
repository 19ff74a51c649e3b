"""One flat layer of a user's grid, no finer than a picture needs."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sklgp._adapters.wrappers import column_names
from sklgp._core.typing import Floats
from sklgp._utils.validation import check_count, check_output_size
from sklgp.maps._axes import is_longitude, is_lonlat, place_names
from sklgp.maps._cells import GridCells, is_known
from sklgp.maps._grid import (
    FeatureNames,
    as_dataset,
    nodata_codes,
    read_mask,
    require_variables,
    source_names,
)

from ._view import Features, View

# About the pixels across one panel.
_RESOLUTION = 500


def _held(grid: Any, values: Mapping[Hashable, Any]) -> Any:
    """Pick the nearest layer along a dimension, and set any other column in all cells."""
    import xarray as xr

    for name, value in values.items():
        index = grid.indexes.get(name)
        if isinstance(index, xr.CFTimeIndex):
            # Such an index would read text as a span of time, which may hold no layer or several.
            (day,) = xr.date_range(str(value), periods=1, calendar=index.calendar, use_cftime=True)
            grid = grid.sel({name: day}, method="nearest")
        elif name in grid.dims and index is not None:
            is_ordered = grid[name].dtype.kind in "fiumM"
            grid = grid.sel({name: value}, method="nearest" if is_ordered else None)
        elif name in grid.dims:
            grid = grid.isel({name: value})
        else:
            grid = grid.drop_vars(name, errors="ignore").assign_coords({name: value})
    return grid


def _in_one_piece(longitudes: Floats) -> Floats:
    """Join the two sides of a region that the end of the longitudes' range cuts."""
    distinct = np.unique(longitudes).astype(np.float64)
    gaps = np.diff(distinct)
    # A whole globe has no gap that stands out.
    if len(gaps) < 2 or gaps.max() <= max(360 - np.ptp(distinct), 2 * np.sort(gaps)[-2]):
        return longitudes
    joined = longitudes + 360.0 * (longitudes <= distinct[np.argmax(gaps)])
    return joined - 360 * (joined.max() > 360)


@dataclass(frozen=True)
class Sheet:
    """Cells in two dimensions, and the coordinates on the picture's x and y `axes`."""

    cells: GridCells
    axes: list[Hashable]

    @classmethod
    def cut(
        cls,
        estimator: Any,
        grid: Any,
        feature_names: FeatureNames,
        features: Features | None,
        at: Mapping[Any, Any],
        resolution: int | None,
    ) -> Self:
        """Take a layer of a grid. A column may be given by number, or by its name in either."""
        resolution = _RESOLUTION if resolution is None else resolution
        check_count("grid_resolution", resolution, 2)
        grid, template = as_dataset("grid", grid)
        names = source_names(estimator, grid, feature_names)
        own = dict(enumerate(names)) | dict(zip(column_names(estimator), names, strict=True))
        if unknown := [key for key in at if key not in {*own, *names, *grid.dims}]:
            raise ValueError(f"at has {unknown}, which are neither columns nor dimensions.")
        grid = _held(grid, {own.get(key, key): value for key, value in at.items()})
        steps = {dim: math.ceil(size / resolution) or 1 for dim, size in grid.sizes.items()}
        grid = grid.isel({dim: slice(None, None, step) for dim, step in steps.items()})
        if sum(size > 1 for size in grid.sizes.values()) >= 2:
            grid = grid.squeeze()
        cells = GridCells.for_model(estimator, grid, names, [read_mask(grid, None)], template)
        if len(cells.dims) != 2:
            raise ValueError(
                f"A map needs two dimensions, but the model's columns vary along {cells.dims}. "
                "Pick one layer with at."
            )
        size = math.prod(cells.shape) * len(names)
        check_output_size("The grid", 4 * size, "Lower grid_resolution.")
        if features is None:
            axes = place_names(grid, cells.dims)[:2]
        else:
            axes = [own.get(key, key) for key in np.array(features, dtype=object).ravel()]
            require_variables(grid, axes)
        if len({*axes}) != 2 or {dim for name in axes for dim in grid[name].dims} != {*cells.dims}:
            raise ValueError(f"features must be two coordinates along {cells.dims}, got {axes}.")
        if grid[axes[0]].dims == cells.dims[:1]:
            # Matplotlib's rows run along the y axis.
            cells = replace(cells, dims=cells.dims[::-1])
        return cls(cells, axes)

    def _has_longitudes(self) -> bool:
        return is_longitude(self.cells.grid, self.axes[0]) or is_lonlat(self.cells.grid, self.axes)

    def _grids(self) -> list[Floats]:
        """Return the values on each axis or, if the grid is curved, in each cell."""
        variables = [self.cells.grid[name].variable for name in self.axes]
        if not all(is_known(one.to_numpy(), nodata_codes(one)).all() for one in variables):
            raise ValueError(
                f"Some cells have no {self.axes}, and so no place in the picture. Crop the grid, "
                "or choose other coordinates with features."
            )
        if any(one.ndim > 1 for one in variables):
            sizes = dict(zip(self.cells.dims, self.cells.shape, strict=True))
            variables = [one.set_dims(sizes) for one in variables]
        across, up = (one.to_numpy() for one in variables)
        return [_in_one_piece(across) if self._has_longitudes() else across, up]

    def points(self, estimator: Any, X: Any) -> Floats:
        """Return the places of some rows on the picture's axes."""
        if missing := [name for name in self.axes if name not in self.cells.names]:
            raise ValueError(f"show_rows needs the model's columns on the axes, not {missing}.")
        if any(self.cells.grid[name].dtype.kind not in "fiu" for name in self.axes):
            raise ValueError(f"show_rows needs numbers on both axes, which are {self.axes}.")
        points = View(estimator, X, [self.cells.names.index(name) for name in self.axes]).points
        if self._has_longitudes():
            across = self._grids()[0]
            middle = (float(across.min()) + float(across.max())) / 2
            points[:, 0] -= 360 * np.round((points[:, 0] - middle) / 360)
        return points

    def picture(self, evaluate: Callable[[Any], Floats]) -> tuple[list[Floats], Floats]:
        """Return the axes and the values, in an order in which neighbours can share an edge."""
        values = self._values(evaluate)
        grids = self._grids()
        for place, axis in enumerate(grids):
            if axis.ndim == 1 and axis.dtype.kind in "fiumM" and (axis[1:] > axis[:-1]).any():
                order = np.argsort(axis)
                grids[place] = axis[order]
                values = values.take(order, axis=1 - place)
        return grids, values

    def _values(self, evaluate: Callable[[Any], Floats]) -> Floats:
        """Return a function of the open cells' rows, and NaN in the others."""
        blocks = self.cells.blocks()
        is_open = self.cells.reader.open_cells(blocks)
        if not is_open.any():
            raise ValueError("Every cell of the grid is masked or missing.")
        values = np.full(is_open.shape, np.nan)
        values[is_open] = evaluate(self.cells.reader.rows(blocks, is_open))
        return values
