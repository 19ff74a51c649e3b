"""The regions of one draw, as users read them."""

import numpy as np
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Matern, WhiteKernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_checks import bounds_around
from sklgp._data.training import TrainingData

from .region import RegionUnits
from .region_posterior import Regions


def counted_rows(data: TrainingData) -> tuple[Floats, Floats]:
    """Return one target's ordinary inputs and values. Users' counts of rows include the copies."""
    rows = data.positions[~data.per_sample(data.is_wild[:, 0], masked=True)]
    return data.rows.points[rows], data.targets[rows, 0]


def _length_scales(regions: Regions, units: RegionUnits, n_columns: int) -> Floats:
    inverses = np.zeros((len(regions.factors), n_columns))
    inverses[:, units.columns.columns] = regions.factors / units.columns.length_units
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / inverses


def region_models(
    regions: Regions, units: RegionUnits, n_columns: int, scaling: tuple[float, float]
) -> dict[str, Floats]:
    """Return each region's trend, process and noise. `scaling` is the offset and scale of y."""
    columns = units.columns
    offset, scale = scaling
    y_unit = scale * units.unit
    coef = np.zeros((len(regions.factors), n_columns))
    coefficients = y_unit * regions.coefficients
    if units.steep_trend is not None:
        coefficients = coefficients + scale * units.steep_trend
    if columns.has_slopes:
        # The trend sees each column's range as a width of 2.
        coef[:, columns.columns] = 2 * coefficients[:, 1:] / columns.ranges
    noise = regions.variances * regions.own_noise + units.fixed_noise
    is_curved = regions.factors.any(axis=1)
    with np.errstate(over="ignore"):
        return {
            "intercept": offset + coefficients[:, 0] - coef[:, columns.columns] @ columns.centers,
            "coef": coef,
            "length_scale": _length_scales(regions, units, n_columns),
            "nu": np.where(is_curved, regions.nus, np.nan),
            "variance": is_curved * regions.variances * y_unit * y_unit,
            "noise_level": noise * y_unit * y_unit,
        }


def region_kernel(
    regions: Regions, index: int, units: RegionUnits, n_columns: int, columns: Indices
) -> Kernel:
    """Return one region's kernel on some of the columns, in normalised units of y."""
    variance = regions.variances[index] * units.unit**2
    noise = variance * regions.own_noise[index] + units.fixed_noise * units.unit**2
    white = WhiteKernel(noise, bounds_around(noise) if regions.own_noise[index] else "fixed")
    if not len(columns):
        return white
    lengths = np.abs(_length_scales(regions, units, n_columns)[index, columns])
    bounds = bounds_around(np.append(lengths, units.columns.ranges))
    nu = float(regions.nus[index]) if regions.factors[index].any() else np.inf
    correlation = RBF(lengths, bounds) if nu == np.inf else Matern(lengths, bounds, nu)
    return ConstantKernel(variance, bounds_around(variance)) * correlation + white
