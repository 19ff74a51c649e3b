"""A grid's coordinate reference system, which the CF conventions keep in a variable of its own."""

from collections.abc import Hashable, Sequence
from typing import Any

from sklgp._adapters.wrappers import unwrap
from sklgp._data.geoframes import check_same_crs

_MARKS = {"crs_wkt", "grid_mapping_name", "spatial_ref"}


def crs_name(grid: Any, names: Sequence[Hashable]) -> Hashable | None:
    """Return the variable that holds the system, as these variables or others name it."""
    for name in [*names, *grid.data_vars]:
        variable = grid.variables[name]
        named = variable.encoding.get("grid_mapping", variable.attrs.get("grid_mapping"))
        if named in grid.variables:
            return named
    # Arithmetic on a variable loses its link to the system, but not the system.
    holders = (
        name for name, one in grid.variables.items() if not one.dims and _MARKS & {*one.attrs}
    )
    return next(holders, None)


def in_crs_of(model: Any, grid: Any, names: Sequence[Hashable]) -> Any:
    """Give a grid the system of the model's points, if it has none. Refuse one in another."""
    fitted = getattr(unwrap(model).entrance, "_crs", None)
    # Coordinates that are not the grid's own axes may well be in another system than those.
    if fitted is None or not all(name in grid.dims for name in names[:2]):
        return grid
    system = crs_name(grid, names)
    if system is None:
        from pyproj import CRS

        return grid.assign_coords(spatial_ref=((), 0, CRS(fitted).to_cf()))
    attributes = grid.variables[system].attrs
    check_same_crs("The grid", attributes.get("crs_wkt", attributes.get("spatial_ref")), fitted)
    return grid
