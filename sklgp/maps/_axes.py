"""Which of a grid's coordinates run east and north, by the CF conventions or by their names."""

from collections.abc import Hashable, Sequence
from typing import Any

_LONGITUDES = {"lon", "long", "longitude", "degrees_east", "degree_east", "degrees_e"}
_LATITUDES = {"lat", "latitude", "degrees_north", "degree_north", "degrees_n"}
_EAST = _LONGITUDES | {"x", "east", "easting", "projection_x_coordinate", "grid_longitude"}
_NORTH = _LATITUDES | {"y", "north", "northing", "projection_y_coordinate", "grid_latitude"}


def _words(grid: Any, name: Hashable) -> set[str]:
    """Return all that a coordinate is called."""
    attributes = grid.variables[name].attrs if name in grid.variables else {}
    given = [attributes.get(key) for key in ("axis", "standard_name", "units")]
    return {str(word).lower() for word in (name, *given)}


def in_raster_order(grid: Any, dims: Sequence[Hashable]) -> list[Hashable]:
    """Sort dimensions as files hold them: north and east come last."""
    return sorted(dims, key=lambda dim: [bool(_words(grid, dim) & one) for one in (_EAST, _NORTH)])


def is_place(grid: Any, name: Hashable) -> bool:
    """Say whether a coordinate runs east or north."""
    return bool(_words(grid, name) & (_EAST | _NORTH))


def _holds_dates(grid: Any, name: Hashable) -> bool:
    """Say whether a coordinate is a line of dates, in any calendar."""
    import xarray as xr

    is_cftime = isinstance(grid.indexes.get(name), xr.CFTimeIndex)
    return is_cftime or (grid[name].ndim == 1 and grid[name].dtype.kind == "M")


def _varies(variable: Any, dim: Hashable) -> bool:
    """Say whether a coordinate is more than one layer, which some files repeat for each time."""
    return variable.ndim == 1 or not variable.broadcast_equals(variable.isel({dim: 0}))


def place_names(grid: Any, dims: Sequence[Hashable]) -> list[Hashable]:
    """Return the coordinates that tell cells apart: east, north, and then the rest by name.

    A swath, a curved grid or a set of stations has its places in coordinates of other names than
    its dimensions. A dimension with no coordinate stands for the positions along it.
    """
    own = [dim for dim in dims if dim in grid.coords]
    bare = [dim for dim in dims if dim not in grid.coords]
    others = [name for name, one in grid.coords.items() if one.dims and set(one.dims) <= set(dims)]
    found = [
        [name for name in own + others + bare if _words(grid, name) & words]
        for words in (_EAST, _NORTH)
    ]
    pair = [names[0] for names in found] if all(found) else []
    covered = {dim for name in pair for dim in grid[name].dims if _varies(grid[name].variable, dim)}
    # A track may stand still or come back, so its places do not say when.
    dates = [name for name in own + others if _holds_dates(grid, name)]
    lost = dates[:1] if all({*grid[name].dims} <= covered for name in dates) else []
    return pair + sorted([*(dim for dim in dims if dim not in covered), *lost], key=str)


def is_longitude(grid: Any, name: Hashable) -> bool:
    """Say whether a coordinate calls itself a longitude."""
    return bool(_words(grid, name) & _LONGITUDES)


def is_lonlat(grid: Any, names: Sequence[Hashable]) -> bool:
    """Say whether some coordinates start with a longitude and a latitude."""
    if len(names) < 2:
        return False
    first = _words(grid, names[0])
    second = _words(grid, names[1])
    systems = [one.attrs.get("grid_mapping_name") for one in grid.variables.values()]
    if "latitude_longitude" in systems:
        return bool(first & _EAST and second & _NORTH)
    return bool(first & _LONGITUDES and second & _LATITUDES)
