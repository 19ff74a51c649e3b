"""The variance model: a factor on a prediction's variance, learned from held-out errors.

Its log is ``shift + power * roughness``. The shift and the power are piecewise linear in the log
of the query's gap, which is its distance to the nearest site. `roughness` is any local measure
that a model has of how its variance errs.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.interpolate import BSpline

from sklgp._core.typing import Floats

# Larger squared standardised errors, beyond seven standard deviations, count by their log. So
# one outlier cannot widen every interval.
_LARGEST_PLAIN_SQUARE = 50.0
# Each squared error gets this share of its predicted variance, or exact predictions would send
# the factor to zero.
_LEAST_SQUARE = 1e-4
# The prior precisions of a shift and of the step between two knots' shifts, as so many rows'
# information. A power is held twice as firmly.
_SHIFT_PRECISION = 4.0
_STEP_PRECISION = 10.0


def soften(squares: Floats, limit: float) -> Floats:
    """Return squares up to a limit as they are, and larger ones on a log scale, with no kink."""
    return np.minimum(squares, limit) * (1 + np.log(np.maximum(squares / limit, 1)))


def optimism(n_parameters: float, n_rows: int) -> float:
    """Return how much larger new rows' squared errors are than those of the rows that were fitted.

    This is Akaike's final prediction error, to first order.
    """
    return 1 + 2 * n_parameters / n_rows


def hat_functions(knots: Floats, values: Floats) -> Floats:
    """Return the weights that interpolate between knots, with shape (values, knots).

    Beyond the ends they stay as they are there.
    """
    if len(knots) == 1:
        return np.ones((len(values), 1))
    inside = np.clip(values, knots[0], knots[-1])
    return BSpline.design_matrix(inside, np.pad(knots, 1, mode="edge"), k=1).toarray()


class HeldOutErrors(NamedTuple):
    """Errors, and their predicted variance: the part that a factor multiplies, and the rest.

    `worth` is how many independent trials each one counts as.
    """

    errors: Floats
    variance: Floats
    other_variance: Floats
    worth: Floats

    def loss(self, log_factors: Floats) -> tuple[float, Floats]:
        """Return twice the negative log likelihood, and its slope in each error's log factor."""
        squares = self.errors**2 + _LEAST_SQUARE * (self.variance + self.other_variance)
        scaled = np.exp(log_factors) * self.variance
        total = scaled + self.other_variance
        ratios = squares / total
        value = self.worth @ (np.log(total) + soften(ratios, _LARGEST_PLAIN_SQUARE))
        slopes = self.worth * scaled / total * (1 - np.minimum(ratios, _LARGEST_PLAIN_SQUARE))
        return value, slopes

    def in_own_units(self) -> "HeldOutErrors":
        """Divide each error by its predicted std, so that a search does not depend on units."""
        total = self.variance + self.other_variance + 1e-300
        return HeldOutErrors(
            self.errors / np.sqrt(total),
            np.maximum(self.variance / total, 1e-100),
            self.other_variance / total,
            self.worth,
        )


class VarianceModel(NamedTuple):
    """The shift and the power at each knot. `knots` are logs of gaps."""

    knots: Floats
    shifts: Floats
    powers: Floats

    @classmethod
    def constant(cls, factor: float = 1.0) -> "VarianceModel":
        return cls(np.zeros(1), np.log([factor]), np.zeros(1))

    @classmethod
    def fit(
        cls,
        held_out: HeldOutErrors,
        knots: Floats,
        log_gaps: Floats,
        roughness: Floats,
        power_bounds: tuple[float, float],
        trusts_first_knot: bool = False,
    ) -> "VarianceModel":
        """Maximise a penalised normal likelihood.

        With `trusts_first_knot`, the factor there stays at 1.
        """
        hats = hat_functions(knots, log_gaps)
        features = np.hstack([hats, hats * roughness[:, None]])
        steps = np.diff(np.eye(len(knots)), axis=0)
        smooth = _SHIFT_PRECISION * np.eye(len(knots)) + _STEP_PRECISION * steps.T @ steps
        precision = np.kron(np.diag([1.0, 2.0]), smooth) / 2
        errors = held_out.in_own_units()

        def loss(coefficients: Floats) -> tuple[float, Floats]:
            value, slopes = errors.loss(features @ coefficients)
            pull = precision @ coefficients
            return value + coefficients @ pull, features.T @ slopes + 2 * pull

        # The limits on a shift only keep the exponential finite.
        bounds = np.repeat([[(-50.0, 50.0)], [power_bounds]], len(knots), axis=1)
        if trusts_first_knot:
            bounds[:, 0] = 0
        result = optimize.minimize(
            loss,
            np.zeros(2 * len(knots)),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds.reshape(-1, 2),
            options={"ftol": 1e-14, "gtol": 1e-8},
        )
        return cls(knots, *np.split(result.x, 2))

    def __call__(self, log_gaps: Floats, roughness: Floats | float) -> Floats:
        """Return the factor at each query."""
        shifts = np.interp(log_gaps, self.knots, self.shifts)
        powers = np.interp(log_gaps, self.knots, self.powers)
        return np.exp(shifts + powers * roughness)

    def fading_by(self, log_gap: float) -> "VarianceModel":
        """Return the model with a last knot, at which the factor is back at 1."""
        return VarianceModel(
            np.append(self.knots, log_gap), np.append(self.shifts, 0), np.append(self.powers, 0)
        )

    def times(self, factor: float) -> "VarianceModel":
        return self._replace(shifts=self.shifts + np.log(factor))


def constant_factor(held_out: HeldOutErrors) -> float:
    """Return the one factor that suits all the errors best."""
    zeros = np.zeros(len(held_out.errors))
    model = VarianceModel.fit(held_out, np.zeros(1), zeros, zeros, power_bounds=(0, 0))
    return float(np.exp(model.shifts[0]))
