"""A raster or a cube, with its holes predicted from the rest."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from sklgp._adapters.normal import with_distributions
from sklgp._adapters.wrappers import is_sklgp, unwrap
from sklgp._core.typing import Floats
from sklgp._data.inputs import read_table
from sklgp._models.local.estimator import LocalApproxGPRegressor
from sklgp._utils.validation import check_output_size

from ._axes import is_lonlat, place_names
from ._cells import GridCells, is_known
from ._dataset import as_map, describe
from ._evaluate import Predictor, Request
from ._grid import (
    as_dataset,
    is_packed,
    nodata_codes,
    plain_variable,
    read_mask,
    require_variables,
    source_names,
)

if TYPE_CHECKING:
    import xarray as xr

_PACKING = ("scale_factor", "add_offset", "_Unsigned")


def _only_variable(grid: Any, features: Sequence[Hashable]) -> Hashable:
    """Return the variable of a Dataset that is no covariate, mask, bound or reference system."""
    edges = [one.attrs.get("bounds") for one in grid.variables.values()]
    others = {"mask", *edges, *features}
    names = [name for name, one in grid.data_vars.items() if one.dims and name not in others]
    if len(names) != 1:
        raise ValueError(f"array must have one variable to fill, got {names}. Pass one of them.")
    return names[0]


def _unpacked(grid: Any, name: Hashable) -> Any:
    """Put a variable in its own units, which are those of the thresholds."""
    import xarray as xr

    variable = grid.variables[name]
    if not is_packed(variable):
        return grid
    stored = variable.to_numpy()
    packing = {key: variable.attrs[key] for key in _PACKING if key in variable.attrs}
    decoded = xr.decode_cf(xr.Dataset({name: (variable.dims, stored, packing)}))[name].to_numpy()
    values = np.where(is_known(stored, nodata_codes(variable)), decoded, np.nan)
    return grid.assign({name: (variable.dims, values)})


def _with_numeric_axes(grid: Any, names: Sequence[Hashable], is_fitted: bool) -> Any:
    """Give bare dimensions their positions, and turn dates of other calendars into durations."""
    import xarray as xr

    axes = {name: np.arange(grid.sizes[name]) for name in {*names} & {*grid.dims} - {*grid.coords}}
    for name, index in grid.indexes.items():
        # A fitted model knows real dates, from which such durations drift by days each year.
        if isinstance(index, xr.CFTimeIndex) and not is_fitted:
            axes[name] = index.asi8.astype("timedelta64[us]")
    return grid.assign_coords(axes)


def _in_seconds(grid: Any, names: Sequence[Hashable]) -> Any:
    """Turn dates and durations into numbers, for estimators that cannot read them."""
    times = {name: plain_variable(grid, name) for name in names}
    seconds = {
        name: (one.dims, read_table(str(name), one.to_numpy().reshape(-1, 1)).reshape(one.shape))
        for name, one in times.items()
        if one.dtype.kind in "mM"
    }
    return grid.assign_coords(seconds)


def _default_model(grid: Any, names: Sequence[Hashable]) -> LocalApproxGPRegressor:
    # A region is better served by a plane, on which the fit can stretch and turn its kernel. Past
    # half a turn, the longitudes wrap, or circle a pole.
    wraps = is_lonlat(grid, names) and bool(grid[names[0]].max() - grid[names[0]].min() > 180)
    return LocalApproxGPRegressor(coordinates="lonlat" if wraps else "cartesian")


def _certain(measured: Floats, request: Request) -> Floats:
    """Return the results in cells whose values are known."""
    measured = measured.astype(np.float64)
    quantiles = [measured] * len(request.quantiles)
    exceedances = [measured > threshold for threshold in request.thresholds]
    return np.array([measured, np.zeros(measured.shape), *quantiles, *exceedances])


def _column_names(
    grid: Any, name: Hashable, model: Any, given: Sequence[Hashable] | None
) -> list[Hashable]:
    """Return the coordinates from which the variable `name` is predicted."""
    if isinstance(model, FrozenEstimator):
        names = source_names(model, grid, given)
    else:
        names = place_names(grid, grid.variables[name].dims) if given is None else list(given)
    if name in names:
        raise ValueError(f"feature_names cannot list {name!r}, which is what is to be filled.")
    return names


def _fit(model: Any, cells: GridCells, values: NDArray) -> Any:
    """Fit a clone to the open cells."""
    # Called for its check, which would otherwise come only after the fit.
    with_distributions(unwrap(model).model)
    blocks = cells.blocks()
    is_open = cells.reader.open_cells(blocks)
    if not is_open.any():
        raise ValueError("array has no measured cell to learn from.")
    return clone(model).fit(cells.reader.rows(blocks, is_open), values[is_open].astype(np.float64))


def _filled(
    model: Any, grid: Any, name: Hashable, names: list[Hashable], mask: Any, request: Request
) -> Floats:
    """Return the results in all the cells of the variable `name`, on a new first axis."""
    import xarray as xr

    require_variables(grid, names)
    variable = grid.variables[name]
    layers = [grid.variables[one] for one in names] + ([] if mask is None else [mask])
    if extra := {dim for layer in layers for dim in layer.dims} - {*variable.dims}:
        raise ValueError(f"The mask or a feature varies along {[*extra]}, and array does not.")
    stored = variable.to_numpy()
    is_measured = is_known(stored, nodata_codes(variable))
    if is_measured.all():
        return _certain(stored, request)

    measured = xr.Variable(variable.dims, is_measured)
    if isinstance(model, FrozenEstimator):
        gaps = GridCells.for_model(model, grid, names, [~measured, mask])
    else:
        model = _default_model(grid, names) if model is None else model
        grid = grid if is_sklgp(unwrap(model).entrance) else _in_seconds(grid, names)
        training = replace(GridCells.of_names(grid, names, [measured]), dims=variable.dims)
        model = _fit(model, training, stored)
        gaps = GridCells.of_names(grid, names, [~measured, mask])
    blocks = replace(gaps, dims=variable.dims).blocks()
    values = Predictor.of(model, None, request, gaps.reader)(*blocks)
    values[:, is_measured] = _certain(stored[is_measured], request)
    return values


def fill_gaps(
    array: "xr.DataArray | xr.Dataset",
    model: Any = None,
    *,
    quantiles: ArrayLike | None = None,
    thresholds: ArrayLike | None = None,
    include_noise: bool = True,
    mask: "xr.DataArray | str | None" = None,
    feature_names: Sequence[Hashable] | None = None,
) -> "xr.Dataset":
    """Fit a model to the measured cells of a raster or a cube, and predict the missing ones.

    Parameters
    ----------
    array : xarray.DataArray, or a Dataset of one variable
        The measurements, with NaN or their declared no-data value in the gaps. A lazy array is
        read into memory, and a packed one is unpacked.
    model : estimator, bare or wrapped, default=None
        An sklgp regressor or one with ``predict(return_std=True)``, of which a clone is fitted.
        None is a ``LocalApproxGPRegressor``, on the sphere if longitudes span over 180 degrees.
    quantiles : float or array-like of shape (n_quantiles,), default=None
        Probabilities strictly between 0 and 1. Each adds a variable, such as ``quantile_0.05``.
    thresholds : float or array-like of shape (n_thresholds,), default=None
        Values of y. Each adds the probability of a greater one, such as ``exceedance_500``.
    include_noise : bool, default=True
        Whether to describe a new measurement in a gap, or the noise-free function.
    mask : xarray.DataArray or str, default=None
        True where gaps are to be filled, or the name of such a coordinate. None takes the
        coordinate "mask", if there is one.
    feature_names : list of str, default=None
        The coordinates that are the model's columns, covariates among them. None means east,
        north, and then the other dimensions in the order of their names.

    Returns
    -------
    map : xarray.Dataset
        As :func:`predict_grid` returns it. In a measured cell, ``mean`` is the measurement and
        ``std`` is zero.

    Examples
    --------
    >>> import numpy as np
    >>> import xarray as xr
    >>> from sklgp.maps import fill_gaps
    >>> heights = xr.DataArray(np.add.outer(np.arange(8.0), np.arange(8.0)), dims=["y", "x"])
    >>> heights[3, 4] = np.nan
    >>> float(fill_gaps(heights)["mean"][3, 4].round(1))
    7.0
    """
    request = Request.checked(quantiles, thresholds, include_noise)
    grid, name = as_dataset("array", array)
    given = [feature_names] if isinstance(feature_names, str) else feature_names
    if name is None:
        name = _only_variable(grid, [*(given or []), *([mask] if isinstance(mask, str) else [])])
    variable = grid.variables[name]
    if variable.dtype.kind not in "fiub" or not variable.dims:
        raise ValueError(
            f"array must be a raster of numbers, got {variable.dtype}{variable.shape}."
        )
    names = _column_names(grid, name, model, given)
    check_output_size(
        f"Filling {variable.size:,} cells",
        variable.size * (len(names) + request.n_values),
        "Fit a sample of them, and use predict_grid with chunks.",
    )
    numeric = _with_numeric_axes(_unpacked(grid, name), names, isinstance(model, FrozenEstimator))
    wanted = None if mask is None and name == "mask" else read_mask(grid, mask)
    values = _filled(model, numeric, name, names, wanted, request)
    return as_map(values, describe(request, variable.attrs), grid, variable.dims, [name])
