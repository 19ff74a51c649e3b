"""What a user can read off a fitted posterior."""

import numpy as np
from sklearn.gaussian_process.kernels import Kernel, WhiteKernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_checks import bounds_around
from sklgp._covariance.variances import multiplied
from sklgp._data.columns import Rows
from sklgp._estimator.reporting import Estimates
from sklgp._solvers.features import NOISE_FLOOR

from .learned import Learned
from .posterior import WaveletPosterior
from .second_stage import detail_unit


def local_variances(posterior: WaveletPosterior, rows: Rows) -> tuple[Floats, ...]:
    """Return each level's prior variance, the noise and the detail's prior variance."""
    places = posterior.frame(rows.points)
    levels = posterior.prior_variance(places).T
    if posterior.stand_in:
        covariance = posterior.stand_in.solver.covariance
        square = posterior.unit * posterior.unit
        return levels, covariance.noise(places) / square, covariance.variance(places) / square
    noise, detail = posterior.noise_and_detail(places)
    rough = posterior.error_bars.roughness * noise
    return levels, noise - rough, detail + rough


def trend_and_levels(posterior: WaveletPosterior, rows: Rows) -> tuple[Floats, ...]:
    """Return the trend and each level's wavelets. Beyond the data, the wavelets fade."""
    places, distance = posterior.frame.locate(rows.points)
    levels = np.mean([grid.level_means(places) for grid in posterior.grids], axis=0)
    if plain := posterior.stand_in:
        return plain.basis(rows) @ plain.trend.coefficients[:, 0] / posterior.unit, levels.T
    trend = posterior.basis(rows) @ np.mean([grid.trend for grid in posterior.grids], axis=0)
    return trend, (levels * (1 - posterior.stationary_weights(distance))).T


def searched_kernel(learned: Learned, posterior: WaveletPosterior) -> Kernel:
    """Return a user's kernel as the search left it."""
    fitted = learned.stationary if posterior.stand_in else learned.detail
    assert fitted
    return fitted.kernel


def kernel_of(learned: Learned, posterior: WaveletPosterior, rows: Rows) -> Kernel:
    """Return the kernel of all that the wavelets leave, on average, for the normalised target."""
    if posterior.stand_in and learned.stationary:
        return learned.stationary.kernel
    if posterior.detail is None:
        noise = fitted_estimates(posterior, rows).noise_level[0]
        return WhiteKernel(noise, bounds_around(noise))
    places = posterior.frame(rows.points)
    unit = detail_unit(posterior, places, posterior.detail.nugget, posterior.error_bars.inflation)
    return multiplied(posterior.detail.learned.kernel, unit)


def fitted_estimates(posterior: WaveletPosterior, rows: Rows) -> Estimates:
    """Return the average noise at the rows, and the trend of the mixture of grids."""
    if posterior.stand_in:
        return Estimates.of_kriging(posterior.stand_in, rows.covariates.shape[1])
    unit = posterior.unit
    noise = posterior.noise_and_detail(posterior.frame(rows.points))[0].mean()
    noise *= 1 - posterior.error_bars.roughness
    to_raw = posterior.basis.to_raw_covariates(rows.covariates.shape[1])
    means = np.array([to_raw @ grid.trend for grid in posterior.grids])
    roots = [to_raw @ grid.root[len(grid.kept) :] for grid in posterior.grids]
    variances = np.mean([(root**2).sum(axis=1) for root in roots], axis=0) + means.var(axis=0)
    return Estimates(
        np.array([noise * unit * unit]),
        np.array([NOISE_FLOOR * unit * unit]),
        unit * means.mean(axis=0)[None],
        unit * np.sqrt(variances)[None],
    )
