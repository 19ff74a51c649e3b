"""Grids as users hold them, and the variables in them that a model or a mask needs."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import date
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from sklgp._adapters.wrappers import column_names, unwrap

FeatureNames: TypeAlias = Sequence[Hashable] | Mapping[str, Hashable] | None

# The variable that a DataArray becomes, if it has no name of its own.
UNNAMED = "values"
_NODATA = ("_FillValue", "missing_value", "nodata", "nodatavals")


def without_lone_band(grid: Any) -> Any:
    """Drop the axis that a GeoTIFF of one band is read with."""
    return grid.squeeze("band", drop=True) if grid.sizes.get("band") == 1 else grid


def as_dataset(name: str, grid: Any) -> tuple[Any, Hashable | None]:
    """Return a grid as a Dataset and, if it was a DataArray, the variable that holds it."""
    try:
        import xarray as xr
    except ImportError as error:
        raise ImportError("sklgp.maps needs xarray: pip install xarray") from error
    if isinstance(grid, xr.Coordinates):
        grid = grid.to_dataset()
    if isinstance(grid, xr.Dataset):
        return without_lone_band(grid), None
    if not isinstance(grid, xr.DataArray):
        raise ValueError(
            f"{name} must be an xarray Dataset or DataArray, got {type(grid).__name__}."
        )
    own = UNNAMED if grid.name is None or grid.name in grid.coords else grid.name
    return without_lone_band(grid.to_dataset(name=own, promote_attrs=True)), own


def source_names(model: Any, grid: Any, feature_names: FeatureNames) -> list[Hashable]:
    """Return the name that each of a model's columns should have in a grid."""
    columns = column_names(model)
    if feature_names is None or isinstance(feature_names, Mapping):
        renamed = feature_names or {}
        if not renamed and not hasattr(unwrap(model).entrance, "feature_names_in_"):
            raise ValueError(
                "The model was fitted without column names. List the grid's name for each of its "
                f"{len(columns)} columns in feature_names, from {list(grid.variables)}."
            )
        if unknown := [name for name in renamed if name not in columns]:
            raise ValueError(f"feature_names has {unknown}, but the model's columns are {columns}.")
        names = [renamed.get(column, column) for column in columns]
    else:
        names = [feature_names] if isinstance(feature_names, str) else list(feature_names)
    if len(names) != len(columns):
        raise ValueError(f"feature_names must list {len(columns)} names, got {names}.")
    return names


def require_variables(grid: Any, names: Sequence[Hashable]) -> None:
    """Require a coordinate or a variable of each name."""
    if missing := [name for name in names if name not in grid.variables]:
        raise ValueError(
            f"The grid has no coordinate or variable for {missing}. It has {list(grid.variables)}. "
            "Add one with assign_coords, or give the grid's own names in feature_names."
        )


def read_mask(grid: Any, mask: Any) -> Any:
    """Return the variable that marks the wanted cells, laid out as the grid is, or None."""
    import xarray as xr

    if mask is None:
        return grid.variables.get("mask")
    if isinstance(mask, str):
        if mask not in grid.variables:
            raise ValueError(f"mask={mask!r} is not in the grid, which has {list(grid.variables)}.")
        return grid.variables[mask]
    if not isinstance(mask, xr.DataArray):
        raise ValueError(f"mask must be a DataArray or a name, got {type(mask).__name__}.")
    mask = without_lone_band(mask)
    shared = [dim for dim in mask.dims if dim in mask.indexes and dim in grid.indexes]
    differing = [dim for dim in shared if not mask.indexes[dim].equals(grid.indexes[dim])]
    try:
        mask = mask.sel({dim: grid.indexes[dim] for dim in differing})
    except KeyError as error:
        raise ValueError(f"mask lacks some of the grid's values of {differing}.") from error
    if any(grid.sizes.get(dim) != size for dim, size in mask.sizes.items()):
        raise ValueError(f"mask has the sizes {dict(mask.sizes)}, and the grid {dict(grid.sizes)}.")
    return mask.variable


def plain_variable(grid: Any, name: Hashable) -> Any:
    """Return a variable in one of NumPy's types, which holds numbers, dates in UTC, or labels."""
    import pandas as pd
    import xarray as xr

    variable = grid.variables[name]
    if not isinstance(variable.dtype, np.dtype):
        column = pd.Series(variable.to_index() if name in grid.indexes else variable.data)
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            column = column.dt.tz_convert(None)
        variable = xr.Variable(variable.dims, column.to_numpy(), variable.attrs)
    if variable.dtype == object and variable.chunks is None and variable.size:
        first = variable.to_numpy().flat[0]
        if not (isinstance(first, str | Real | date) or pd.isna(first) is True):
            raise ValueError(
                f"{name!r} holds {first!r}, which is no number, label or datetime64. Convert it."
            )
    return variable


def check_kinds(model: Any, grid: Any, names: Sequence[Hashable]) -> None:
    """Refuse variables whose numbers the model would take, but misread."""
    layers = unwrap(model)
    if layers.steps or not hasattr(layers.model, "_roles"):
        return
    times = layers.model._roles.times
    categories = getattr(layers.model, "categories_", [])
    for column, (name, labels) in enumerate(zip(names, categories, strict=False)):
        kind = plain_variable(grid, name).dtype
        if times is not None and column in times and kind.kind not in "mMO":
            raise ValueError(f"The model's {name!r} held dates or times, but the grid's is {kind}.")
        if (
            labels is not None
            and kind.kind in "fiub"
            and all(isinstance(one, str) for one in labels)
        ):
            raise ValueError(
                f"The grid's {name!r} holds numbers, but the model's labels are text, such as "
                f"{labels[0]!r}. Fit it with the grid's codes."
            )


def nodata_codes(variable: Any) -> np.ndarray:
    """Return the values that stand for none, in a variable that was read without masking them."""
    import pandas as pd

    keys = _NODATA if variable.dtype.kind in "fiu" else ()
    declared = np.hstack([[], *(variable.attrs.get(key, []) for key in keys)])
    # Some files give it as text, which may be no number.
    codes = pd.to_numeric(declared.astype(object), errors="coerce").astype(np.float64)
    if variable.dtype.kind != "f":
        return codes
    # A code is written in double precision, but the cells hold it as their own type does.
    with np.errstate(over="ignore"):
        return codes.astype(variable.dtype)


def is_packed(variable: Any) -> bool:
    """Say whether a variable holds its numbers as a file stored them, and not in their units."""
    attributes = variable.attrs
    return bool(
        attributes.get("scale_factor", 1) != 1
        or attributes.get("add_offset", 0) != 0
        or (attributes.get("_Unsigned") == "true" and variable.dtype.kind == "i")
    )
