"""What a user can read off a fitted posterior."""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._estimator.reporting import Estimates
from sklgp._solvers.features import NOISE_FLOOR

from .posterior import WaveletPosterior


def local_variances(posterior: WaveletPosterior, rows: Rows) -> tuple[Floats, ...]:
    """Return each level's prior variance, the noise and the detail's prior variance."""
    places = posterior.frame(rows.points)
    return posterior.prior_variance(places).T, *posterior.noise_and_detail(places)


def parts_of_mean(posterior: WaveletPosterior, rows: Rows) -> tuple[Floats, ...]:
    """Return the trend, each level's wavelets and the detail."""
    places = posterior.frame(rows.points)
    levels = np.mean([grid.level_means(places) for grid in posterior.grids], axis=0)
    trend = posterior.basis(rows) @ np.mean([grid.trend for grid in posterior.grids], axis=0)
    return trend, levels.T, posterior.krige(rows, places)[0]


def fitted_estimates(posterior: WaveletPosterior, rows: Rows) -> Estimates:
    """Return the average noise at the rows, and the trend of the mixture of grids."""
    unit = posterior.unit
    noise = posterior.noise_and_detail(posterior.frame(rows.points))[0].mean()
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
