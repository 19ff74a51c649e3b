"""A grid's coordinate reference system, which the CF conventions keep in a variable of its own."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sklgp._adapters.wrappers import unwrap
from sklgp._data.geoframes import check_same_crs

from ._axes import is_longitude

_MARKS = {"crs_wkt", "grid_mapping_name", "spatial_ref"}
# In metres or feet. Rounded parameters move a place by less.
_MOST_SHIFT = 1.0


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


def _check_projection(attributes: Mapping[str, Any], place: list[float], fitted: str) -> None:
    """Compare CF parameters with a system by where they put a place, as they may name no datum."""
    from pyproj import CRS, Transformer

    given = CRS.from_cf(dict(attributes))
    if given.is_geographic and CRS(fitted).is_geographic and not given.is_derived:
        return
    moved = Transformer.from_crs(given, fitted, always_xy=True).transform(place[0], place[1])
    if not np.allclose(moved, place, rtol=0, atol=_MOST_SHIFT):
        check_same_crs("The grid", given.to_wkt(), fitted)


def in_crs_of(model: Any, grid: Any, names: Sequence[Hashable]) -> Any:
    """Give a grid the system of the model's points, if it has none. Refuse one in another."""
    fitted = getattr(unwrap(model).entrance, "_crs", None)
    if fitted is None:
        return grid
    from pyproj import CRS

    # A reprojected grid may have kept the names of its axes.
    is_in_degrees = is_longitude(grid, names[0]) and not (abs(grid[names[0]]) > 360).all()
    if is_in_degrees and CRS(fitted).is_projected:
        raise ValueError(
            f"The grid's {names[0]!r} is a longitude, but the model was fitted in "
            f"{CRS(fitted).name!r}. Bring the points to the grid's CRS with to_crs."
        )
    # Coordinates that are not the grid's own axes may well be in another system than those.
    if not all(name in grid.dims for name in names[:2]):
        return grid
    system = crs_name(grid, names)
    if system is None:
        # Older readers of GeoTIFFs keep it in an attribute.
        for holder in (grid, *grid.data_vars.values()):
            check_same_crs("The grid", holder.attrs.get("crs"), fitted)
        return grid.assign_coords(spatial_ref=((), 0, CRS(fitted).to_cf()))
    attributes = grid.variables[system].attrs
    text = attributes.get("crs_wkt", attributes.get("spatial_ref"))
    if text is None and "grid_mapping_name" in attributes:
        _check_projection(attributes, [float(grid[name].mean()) for name in names[:2]], fitted)
    check_same_crs("The grid", text, fitted)
    return grid
