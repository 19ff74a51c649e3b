"""A fitted model's map."""

import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sklgp._utils.validation import check_output_size

from ._cells import GridCells
from ._dataset import as_map, describe
from ._evaluate import Predictor, Request, chunks_of, predict_lazily
from ._grid import FeatureNames, as_dataset, read_mask

if TYPE_CHECKING:
    import xarray as xr

# These attributes of a DataArray describe its own values, and not the predictions.
_QUANTITY = {"long_name", "standard_name", "units"}


def predict_grid(
    model: Any,
    grid: "xr.Dataset | xr.DataArray",
    *,
    quantiles: ArrayLike | None = None,
    thresholds: ArrayLike | None = None,
    include_noise: bool = True,
    mask: "xr.DataArray | str | None" = None,
    feature_names: FeatureNames = None,
    target: int | None = None,
    chunks: Any = None,
) -> "xr.Dataset":
    """Predict every cell of a grid.

    Each of the model's columns is read from the coordinate or variable of that name. A cell in
    which one of them is missing gets NaN.

    Parameters
    ----------
    model : fitted estimator, bare or wrapped
        An sklgp regressor or one with ``predict(return_std=True)``.
    grid : xarray.Dataset or xarray.DataArray
        The coordinates, and a variable for each covariate. A DataArray's own missing or False
        cells get NaN too.
    quantiles : float or array-like of shape (n_quantiles,), default=None
        Probabilities strictly between 0 and 1. Each adds a variable, such as ``quantile_0.05``.
    thresholds : float or array-like of shape (n_thresholds,), default=None
        Values of y. Each adds the probability of a greater one, such as ``exceedance_500``.
    include_noise : bool, default=True
        Whether to describe a new measurement or the noise-free function.
    mask : xarray.DataArray or str, default=None
        True in the cells to predict, or the name of such a variable. None takes the grid's
        variable "mask", if it has one.
    feature_names : dict or list of str, default=None
        The grid's names, where they are not the model's, as in ``{"x": "lon"}``. For a model that
        was fitted on an array, list one for each column.
    target : int, default=None
        The column of y, if there are several.
    chunks : int, dict or "auto", default=None
        The size of the result's Dask chunks, as xarray's ``chunk`` takes it. None follows the
        grid, so the result is lazy if the grid is.

    Returns
    -------
    map : xarray.Dataset
        ``mean``, ``std`` and what else was asked for, with the grid's coordinates, attributes and
        reference system. Above 4 GiB it must be lazy.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import xarray as xr
    >>> from sklgp import KrigingRegressor
    >>> from sklgp.maps import predict_grid
    >>> sites = pd.DataFrame(np.random.default_rng(0).random((60, 2)), columns=["x", "y"])
    >>> model = KrigingRegressor().fit(sites, np.sin(6 * sites.x) + sites.y)
    >>> grid = xr.Dataset(coords={"x": [0.25, 0.5, 0.75], "y": [0.5]})
    >>> predict_grid(model, grid)["mean"].values.round(1)
    array([[ 1.5,  0.6, -0.5]])
    """
    request = Request.checked(quantiles, thresholds, include_noise)
    dataset, template = as_dataset("grid", grid)
    if template is not None:
        dataset.attrs = {key: value for key, value in grid.attrs.items() if key not in _QUANTITY}
    cells = GridCells.for_model(model, dataset, feature_names, [read_mask(dataset, mask)], template)
    predictor = Predictor.of(model, target, request, cells.reader)
    chunks = chunks_of(cells, chunks)
    values: Any
    if chunks is not None:
        values = predict_lazily(predictor, cells, chunks)
    else:
        n_cells = math.prod(cells.shape)
        advice = 'Pass chunks="auto", and write the lazy result to a file.'
        check_output_size(f"A map of {n_cells:,} cells", request.n_values * n_cells, advice)
        values = predictor(*cells.blocks())
        if np.isnan(values[0]).all():
            warnings.warn(
                "Every cell of the grid is masked or missing, so the map is empty. To predict all "
                "the cells of a blank DataArray, pass its coords.",
                stacklevel=2,
            )
    return as_map(values, describe(request, {}), cells.grid, cells.dims, cells.names)
