"""Doubt about the intercept that no candidate holds.

Rows cannot rule out variation as wide as their own extent. It changes no prediction among them, so
stacking has no reason to keep it. But it leaves far more doubt about how the data's level divides
between the intercept and the field.
"""

import numpy as np
from scipy import special

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats
from sklgp._data.sites import Sites
from sklgp._solvers.dense import DenseKriging

from .conjugate import update
from .grid import Candidate
from .priors import Prior

# A broad exponential field is added with each of these variances, relative to the fitted field's.
_AMPLITUDES = (0.0, 0.3, 1.0, 3.0)
# Its range, in extents of the data.
_RANGE = 3.0
# The level depends on the rows' extent, and hardly on their number.
_N_ROWS = 120


def level_variance(center: Candidate, prior: Prior, table: Sites) -> Floats:
    """Return what a broad field adds to each target's intercept's variance. Rows are shuffled."""
    sample = table.take(np.arange(min(len(table), _N_ROWS)))
    own = center.covariance
    places = sample.points @ center.map.T if center.map.ndim == 2 else sample.points * center.map
    broad_map = center.map / (_RANGE * (np.linalg.norm(np.ptp(places, axis=0)) or 1.0))
    families = np.append(own.families, NativeCovariance.matern(0.5, broad_map).families)
    shapes = np.array([center.nu, 0.5])
    maps = np.array([center.map, broad_map])
    log_evidences = []
    variances = []
    for amplitude in _AMPLITUDES:
        covariance = NativeCovariance(families, np.array([1, amplitude]), shapes, maps, own.white)
        solver = DenseKriging(covariance, sample.points, sample.values, sample.noise(own.white))
        posterior = update(prior, solver.factor.T @ solver.dual, len(sample))
        log_volume = np.linalg.slogdet(posterior.root)[1] - np.log(np.diag(solver.factor)).sum()
        log_scale = np.linalg.slogdet(posterior.scale)[1]
        log_evidences.append(sample.n_targets * log_volume - posterior.degrees * log_scale / 2)
        variances.append((posterior.root[0] ** 2).sum() * np.diag(posterior.covariance))
    return np.maximum(special.softmax(log_evidences) @ variances - variances[0], 0)
