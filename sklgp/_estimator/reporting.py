"""The fitted attributes that describe the noise and the trend, in the user's units."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._data.training import TargetScaling
from sklgp._solvers.universal import UniversalKriging

# A kernel's noise and variance may change over space, and are averaged over this many points.
_N_AVERAGED = 1000


def per_target(values: Floats | list[Any]) -> Any:
    """Return values whose first axis is the targets, without that axis if there is only one."""
    return values[0] if len(values) == 1 else values


class Estimates(NamedTuple):
    """What a model has found, in normalised units, with an entry or a row for each target.

    `coefficients` holds the intercept and then the covariates' slopes, in the covariates' units.
    """

    noise_level: Floats
    noise_floor: Floats
    coefficients: Floats
    coefficient_std: Floats

    @classmethod
    def mixture(
        cls, parts: Sequence["Estimates"], shares: Sequence[float] | None = None
    ) -> "Estimates":
        """Average several models' estimates, with their disagreement in the errors."""
        noise, floor, coefficients, stds = map(np.array, zip(*parts, strict=True))
        noise, floor, mean = (np.average(one, 0, shares) for one in (noise, floor, coefficients))
        variances = np.average(stds**2 + (coefficients - mean) ** 2, 0, shares)
        return cls(noise, floor, mean, np.sqrt(variances))

    @classmethod
    def of_kriging(cls, posterior: UniversalKriging, n_covariates: int) -> "Estimates":
        solver = posterior.solver
        sample = solver.points[:_N_AVERAGED]
        floor = RELATIVE_NOISE_FLOOR * solver.covariance.variance(sample).mean()
        to_raw = posterior.basis.to_raw_covariates(n_covariates)
        each = np.ones(posterior.n_targets)
        return cls(
            each * solver.covariance.noise(sample).mean(),
            each * floor * solver.is_floored,
            (to_raw @ posterior.trend.coefficients).T,
            np.outer(each, np.linalg.norm(to_raw @ posterior.trend.root, axis=1)),
        )


def noise_and_trend(groups: Sequence[Estimates], scaling: TargetScaling) -> dict[str, Any]:
    """Return the attributes by name, given each group of targets' estimates."""
    found = Estimates(*map(np.concatenate, zip(*groups, strict=True)))
    offset, scale = scaling
    with np.errstate(over="ignore"):
        attributes = {
            "noise_level_": found.noise_level * scale * scale,
            "noise_floor_": found.noise_floor * scale * scale,
            "intercept_": offset + scale * found.coefficients[:, 0],
            "coef_": scale[:, None] * found.coefficients[:, 1:],
            "coef_std_": scale[:, None] * found.coefficient_std[:, 1:],
        }
    return {name: per_target(values) for name, values in attributes.items()}
