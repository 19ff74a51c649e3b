"""Predictions as a Dataset that has the grid's coordinates, attributes and reference system."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ._crs import crs_name
from ._evaluate import Request

# These say how an input's own numbers were stored, or what they came to. A writer would apply them.
_STORAGE = {
    "_FillValue",
    "_Unsigned",
    "actual_range",
    "add_offset",
    "grid_mapping",
    "missing_value",
    "nodata",
    "nodatavals",
    "scale_factor",
    "valid_max",
    "valid_min",
    "valid_range",
}


def _lasting(attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        key: value
        for key, value in attributes.items()
        if key not in _STORAGE and not str(key).startswith("STATISTICS_")
    }


def _text(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def describe(request: Request, measured: Mapping[Any, Any]) -> dict[str, dict[str, Any]]:
    """Return each result's attributes by name, given those of any measurements of y."""
    units = {"units": measured["units"]} if "units" in measured else {}
    described = {
        "mean": {"long_name": "predicted mean"} | _lasting(measured),
        "std": {"long_name": "predicted standard deviation"} | units,
    }
    for text in map(_text, request.quantiles):
        described[f"quantile_{text}"] = {"long_name": f"predicted {text} quantile"} | units
    for text in map(_text, request.thresholds):
        described[f"exceedance_{text}"] = {"long_name": f"probability above {text}", "units": "1"}
    return described


def _frame(grid: Any, dims: Sequence[Hashable], system: Hashable | None) -> Any:
    """Return the grid with no variables, and only the coordinates that lie along `dims`."""
    kept = [name for name, one in grid.coords.items() if set(one.dims) <= set(dims)]
    edges = [grid[name].encoding.get("bounds", grid[name].attrs.get("bounds")) for name in kept]
    kept += [name for name in (system, *edges) if name in grid.variables]
    frame = grid.set_coords(kept).drop_vars([name for name in grid.variables if name not in kept])
    frame.attrs = _lasting(grid.attrs)
    frame.encoding = {}
    return frame


def as_map(
    values: Any,
    described: Mapping[str, Mapping[str, Any]],
    grid: Any,
    dims: Sequence[Hashable],
    sources: Sequence[Hashable],
) -> Any:
    """Return a variable for each entry of the first axis, in the system of the grid's `sources`."""
    import xarray as xr

    system = crs_name(grid, sources)
    # A GeoTIFF gets a no-data value only if one is declared.
    encoding = {"_FillValue": math.nan} | ({} if system is None else {"grid_mapping": system})
    variables = {
        name: xr.Variable(dims, values[place], attributes, encoding)
        for place, (name, attributes) in enumerate(described.items())
    }
    return _frame(grid, dims, system).assign(variables)
