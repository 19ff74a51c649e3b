"""The matrix-normal inverse-Wishart prior, from the user's units to the model's."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklgp._core.typing import Floats
from sklgp._data.training import TargetScaling
from sklgp._data.trend_basis import TrendBasis
from sklgp._utils.validation import as_floats

# The default variance of a standardised coefficient, relative to that of a row.
_VAGUE = 1e3
# The default scale of the covariance, in rows' worth of the pilot's variance.
_WEAK = 0.01
# Degrees of freedom that no partition's rows can move.
_CERTAIN = 1e7
# Predictions have a variance only above 2 degrees of freedom.
_LEAST_STUDENT_DEGREES = 2.5


class Prior(NamedTuple):
    """B | Sigma is normal about `mean`, and Sigma is inverse Wishart."""

    mean: Floats
    precision: Floats
    scale: Floats
    degrees: float


def _definite(name: str, value: ArrayLike, size: int) -> Floats:
    """Read a multiple of the identity, a diagonal or a whole matrix."""
    array = as_floats(name, value)
    if array.shape not in {(), (size,), (size, size)}:
        raise ValueError(
            f"{name} must be a number, or have shape ({size},) or ({size}, {size}), "
            f"got {array.shape}."
        )
    matrix = array if array.ndim == 2 else np.diag(np.full(size, array))
    std = np.sqrt(np.abs(np.diag(matrix)))
    if std.all():
        scaled = matrix / std / std[:, None]
        if np.allclose(scaled, scaled.T) and np.linalg.eigvalsh(scaled)[0] > 1e-14:
            return matrix
    raise ValueError(f"{name} must be symmetric and positive definite, got {value!r}.")


@dataclass(frozen=True)
class UserPrior:
    """What the user has set, for normalised targets. Coefficients are in the covariates' units."""

    coef_mean: Floats
    coef_cov: Floats | None
    scale: Floats | None
    degrees: float | None

    @classmethod
    def read(
        cls,
        coef_mean: ArrayLike | None,
        coef_cov: ArrayLike | None,
        scale: ArrayLike | None,
        degrees: float | None,
        n_covariates: int,
        scaling: TargetScaling,
    ) -> "UserPrior":
        """Check the estimator's four prior parameters."""
        size = 1 + n_covariates
        n_targets = len(scaling.scale)
        if coef_mean is not None and coef_cov is None:
            raise ValueError("coef_prior_mean needs coef_prior_cov, to say how sure it is.")
        mean = as_floats("coef_prior_mean", 0.0 if coef_mean is None else coef_mean)
        if mean.shape not in {(), (size,), (n_targets, size)}:
            raise ValueError(
                f"coef_prior_mean must be a number, or have shape ({size},) or ({n_targets}, "
                f"{size}): the intercept, then the slopes. Got {mean.shape}."
            )
        mean = np.full((n_targets, size), mean).T
        mean[0] -= scaling.offset
        if degrees is not None:
            number = as_floats("covariance_prior_degrees", degrees)
            if number.ndim or not n_targets - 1 < number <= 1e12:
                raise ValueError(
                    f"covariance_prior_degrees must be above {n_targets - 1}, the number of "
                    f"targets less one, and at most 1e12, got {degrees!r}."
                )
            degrees = float(degrees)
        coef_matrix = None if coef_cov is None else _definite("coef_prior_cov", coef_cov, size)
        scale_matrix = None
        if scale is not None:
            scale_matrix = _definite("covariance_prior_scale", scale, n_targets)
            scale_matrix = scale_matrix / scaling.scale / scaling.scale[:, None]
        return cls(mean / scaling.scale, coef_matrix, scale_matrix, degrees)

    def of_target(self, target: int) -> "UserPrior":
        """Return the marginal prior of one target."""
        one = slice(target, target + 1)
        n_others = self.coef_mean.shape[1] - 1
        return UserPrior(
            self.coef_mean[:, one],
            self.coef_cov,
            None if self.scale is None else self.scale[one, one],
            None if self.degrees is None else self.degrees - n_others,
        )

    def with_fixed_variance(self) -> "UserPrior":
        """Hold the variance at the pilot's, for rows whose known noise must not move with it."""
        is_open = self.degrees is None and self.scale is None
        return replace(self, degrees=_CERTAIN) if is_open else self

    def for_few_rows(self, variances: Floats, n_rows: int, n_terms: int) -> "UserPrior":
        """Leave predictions only the degrees of freedom that the rows have, as in regression.

        The usual prior adds a few, and with them a confidence that a handful of rows cannot give.
        """
        if self.degrees is not None or self.scale is not None or self.coef_cov is not None:
            return self
        added = max(_LEAST_STUDENT_DEGREES - (n_rows - n_terms), 0)
        scale = np.diag(variances) * max(added, _WEAK)
        return replace(self, scale=scale, degrees=len(variances) - 1 - n_terms + added)

    def complete(
        self,
        basis: TrendBasis,
        coefficients: Floats,
        variances: Floats,
        noise_ratio: float,
    ) -> Prior:
        """Fill what is not set with weak priors about a pilot fit."""
        mean = coefficients.copy()
        precision = np.eye(len(mean)) / (_VAGUE * (1 + noise_ratio))
        if self.coef_cov is not None:
            to_raw = basis.to_raw_covariates(len(self.coef_cov) - 1)
            # Constant covariates have no term, and polynomial terms have no raw coefficient.
            raw = np.flatnonzero(to_raw.any(axis=1))
            terms = np.flatnonzero(to_raw.any(axis=0))
            to_raw = to_raw[np.ix_(raw, terms)]
            covariance = self.coef_cov[np.ix_(raw, raw)]
            mean[terms] = np.linalg.solve(to_raw, self.coef_mean[raw])
            precision[np.ix_(terms, terms)] = to_raw.T @ np.linalg.solve(covariance, to_raw)
        least = len(variances) + 1.0
        degrees = least if self.degrees is None else self.degrees
        scale = np.diag(variances) * max(degrees - least, _WEAK)
        return Prior(mean, precision, scale if self.scale is None else self.scale, degrees)
