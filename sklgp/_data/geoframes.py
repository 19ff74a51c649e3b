"""GeoPandas' frames of points, as plain frames of coordinates."""

import sys
from typing import Any

import numpy as np


def is_geoframe(data: Any) -> bool:
    """Say whether data are a GeoSeries, or a GeoDataFrame that has its geometry."""
    # Whoever holds one has imported the library.
    geopandas = sys.modules.get("geopandas")
    if geopandas is not None and isinstance(data, geopandas.GeoDataFrame):
        return data.active_geometry_name in data.columns
    return geopandas is not None and isinstance(data, geopandas.GeoSeries)


def with_coordinates(data: Any) -> Any:
    """Return a pandas frame that starts with x, y and any z, in the place of the geometry."""
    points = data.geometry
    is_point = (points.geom_type == "Point") & ~points.is_empty
    if not is_point.all():
        row = int(np.argmin(is_point))
        found = "none" if points.iloc[row] is None else f"{points.iloc[row].wkt:.40}"
        raise ValueError(
            f"The geometry must be one point in each row, but row {row} has {found}. Drop such "
            "rows or, for shapes, use their centroid."
        )
    if points.has_z.any() and not points.has_z.all():
        raise ValueError("Only some of the points have a z. Drop it with force_2d().")
    table = points.get_coordinates(include_z=bool(points.has_z.any()))
    if data.ndim == 1:
        return table
    others = data.drop(columns=data.active_geometry_name)
    if shapes := [name for name, kind in others.dtypes.items() if kind.name == "geometry"]:
        raise ValueError(f"Only the active geometry is read. Drop the columns {shapes}.")
    # A frame that was made from columns x and y still holds them.
    repeated = table.columns.intersection(others.columns)
    for name in repeated:
        if not np.array_equal(others[name], table[name]):
            raise ValueError(
                f"The column {name!r} differs from the points' own {name}, which takes that name. "
                "Drop or rename the column."
            )
    table = table.reset_index(drop=True)
    others = others.drop(columns=repeated).reset_index(drop=True).rename(columns=str)
    return table.join(others).set_axis(data.index)


def crs_of(data: Any) -> str | None:
    """Return a frame's coordinate reference system as well-known text, if it has one."""
    return data.crs.to_wkt() if is_geoframe(data) and data.crs is not None else None


def check_same_crs(name: str, given: str | None, fitted: str | None) -> None:
    """Refuse coordinates that are known to be in another system than those of the fit."""
    if given is None or fitted is None or given == fitted:
        return
    from pyproj import CRS

    new = CRS(given).to_2d()
    old = CRS(fitted).to_2d()
    if new.equals(old, ignore_axis_order=True):
        return
    # Programs word one system in many ways, which its code sees through.
    if new.to_authority() is None or new.to_authority() != old.to_authority():
        raise ValueError(
            f"{name} has the CRS {new.name!r}, but the model was fitted in {old.name!r}. Bring the "
            "points to one CRS with to_crs."
        )
