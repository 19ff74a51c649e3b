"""The fitted attributes that describe the noise and the trend, in the user's units."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sklgp._core.covariance import Covariance
from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._data.training import TargetScaling
from sklgp._solvers.trend import TrendBasis


class TargetFit(NamedTuple):
    """What one target's model says, in normalised units."""

    covariance: Covariance
    points: Floats
    basis: TrendBasis
    coefficients: Floats
    coefficient_root: Floats
    is_floored: bool = True


def noise_and_trend(
    fits: Sequence[TargetFit], scaling: TargetScaling, n_covariates: int
) -> dict[str, Any]:
    """Return the attributes by name. With one target they have no axis for targets."""
    levels = []
    raw = []
    raw_std = []
    for fit in fits:
        sample = fit.points[:1000]
        floor = RELATIVE_NOISE_FLOOR * fit.covariance.variance(sample).mean() * fit.is_floored
        levels.append([fit.covariance.noise(sample).mean(), floor])
        to_raw = fit.basis.to_raw_covariates(n_covariates)
        raw.append(to_raw @ fit.coefficients)
        raw_std.append(np.linalg.norm(to_raw @ fit.coefficient_root, axis=1))
    offset, scale = scaling
    which = 0 if len(fits) == 1 else slice(None)
    with np.errstate(over="ignore"):
        noise_level, noise_floor = (np.transpose(levels) * scale * scale)[:, which]
    return {
        "noise_level_": noise_level,
        "noise_floor_": noise_floor,
        "intercept_": (offset + scale * np.array(raw)[:, 0])[which],
        "coef_": (scale[:, None] * raw)[which, 1:],
        "coef_std_": (scale[:, None] * raw_std)[which, 1:],
    }
