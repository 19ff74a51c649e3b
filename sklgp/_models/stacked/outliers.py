"""Lone wild values, set aside before anything is fitted."""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._fitting.wild_values import OutlierSearch

from .pilot import PilotFitter
from .sample import N_ROUGH_SITES, Sample, fit_coefficients


def _trend(sample: Sample, on_sphere: bool) -> Floats:
    if not sample.table.terms.size:
        return np.zeros(sample.targets.shape)
    head = sample.head(N_ROUGH_SITES)
    return sample.table.terms @ fit_coefficients(head, head.rough_kernel(on_sphere))


def set_outliers_aside(sample: Sample, pilots: PilotFitter) -> tuple[Sample, np.ndarray]:
    """Return the sample with its wild rows tamed, and a mask of those rows.

    Targets share their noise, so a row that is wild in one is set aside in all.
    """
    table = sample.table
    residuals = sample.targets - _trend(sample, pilots.on_sphere)
    search = OutlierSearch(
        table.points, sample.sites, pilots.on_sphere, pilots.optimizer, pilots.runner
    )
    extra = np.column_stack([search.extra_noise(one, table.known_noise) for one in residuals.T])
    is_outlier = np.asarray(extra.any(axis=1))
    if not is_outlier.any():
        return sample, is_outlier
    sample = sample._replace(
        table=table._replace(known_noise=table.known_noise + extra.max(axis=1))
    )
    # Under that noise the value hardly matters, save to plain variances and squared errors.
    trend = _trend(sample, pilots.on_sphere)
    ordinary = trend + np.median(sample.targets - trend, axis=0)
    return sample._replace(targets=np.where(extra > 0, ordinary, sample.targets)), is_outlier
