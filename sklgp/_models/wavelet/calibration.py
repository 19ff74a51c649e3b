"""The size of the error bars, where the residuals are white.

The bound counts the dropped features twice, in the noise and as variance of their own, and an
average of grids errs less than each of them. Both make the plain error bars too wide.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows

from .field import Field, faded

_LOG_LIMITS = np.log([0.05, 4.0])
# The prior precision of the factor's log. It is worth about 20 rows.
_PRECISION = 10.0
_MOST_LEVERAGE = 0.9


def calibrated(field: Field, rows: Rows, target: Floats, known_noise: Floats) -> Field:
    """Return the field with the factor that suits these training rows' leave-one-out errors."""
    points = field.frame(rows.points)
    terms = field.trend(rows)
    noise = field.noise(points)
    errors = []
    kept = []
    left_out = []
    for member in field.members:
        variance = member.kept_variance(points, terms)
        rest = 1 - np.minimum(variance / (noise + known_noise), _MOST_LEVERAGE)
        errors.append((target - member.predict(points, terms)) / rest)
        kept.append(variance / rest)
        left_out.append(member.left_out_variance(points))
    squares = np.mean(errors, axis=0) ** 2
    wavelets = np.mean(kept, axis=0) + np.mean(left_out, axis=0)
    disagreement = np.var(errors, axis=0)

    def loss(log_factor: float) -> float:
        factor = np.exp(log_factor)
        signal = faded(factor, wavelets, noise) * (wavelets + disagreement)
        total = known_noise + factor * noise + signal
        return (np.log(total) + squares / total).sum() + _PRECISION * log_factor**2

    best = optimize.minimize_scalar(loss, bounds=_LOG_LIMITS, method="bounded")
    return replace(field, inflation=float(np.exp(best.x)))
