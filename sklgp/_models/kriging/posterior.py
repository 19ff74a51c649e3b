"""The exact posterior of targets that share a factorisation."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._data.columns import Rows
from sklgp._solvers.dense import DenseKriging, solve_lower
from sklgp._solvers.trend import TrendBasis, least_squares

from .problem import Problem


class Moments(NamedTuple):
    """Means per target; the variances of the field and the noise; the trend's error loadings."""

    mean: Floats
    signal: Floats
    noise: Floats
    loadings: Floats


class Posterior:
    """Universal kriging: the trend has a flat prior."""

    def __init__(self, kernel: Kernel, problem: Problem, always_floor: bool) -> None:
        points = problem.points
        targets = problem.targets
        terms = problem.terms
        covariance = kernel_form(kernel, points).covariance()
        self.covariance = covariance
        self.problem = problem
        self.n_targets = targets.shape[1]
        self.noise = problem.known_noise[:, 0] + covariance.noise(points)
        values = np.hstack([targets, terms])
        self.is_floored = always_floor
        try:
            self.dense = DenseKriging(covariance, points, values, self.noise, always_floor)
        except IndefiniteKernelError:
            if always_floor:
                raise
            self.dense = DenseKriging(covariance, points, values, self.noise)
            self.is_floored = True
        self.coefficients = np.empty((0, self.n_targets))
        self.coefficient_root = np.empty((0, 0))
        if terms.size:
            whitened = solve_lower(self.dense.factor, values)
            self.coefficients, self.coefficient_root = least_squares([whitened], self.n_targets)

    @property
    def dual(self) -> Floats:
        """The inverse covariance times the targets less their trend."""
        solved = self.dense.dual
        return solved[:, : self.n_targets] - solved[:, self.n_targets :] @ self.coefficients

    def predict(self, rows: Rows, basis: TrendBasis, with_spread: bool) -> Moments:
        """Predict a batch of rows. Without spread, only the mean is meaningful."""
        kriged, signal = self.dense.predict(rows.points, with_spread)
        unexplained = basis(rows) - kriged[:, self.n_targets :]
        return Moments(
            kriged[:, : self.n_targets] + unexplained @ self.coefficients,
            signal,
            self.covariance.noise(rows.points) if with_spread else signal,
            unexplained @ self.coefficient_root,
        )

    def leave_one_out(self) -> tuple[Floats, Floats]:
        """Return each row's errors given the others, and their variance with all its noise."""
        trend_part = self.dense.dual[:, self.n_targets :] @ self.coefficient_root
        plain = np.diag(self.dense.precision())
        precisions = plain - (trend_part**2).sum(axis=1)
        if (precisions <= 1e-12 * plain).any():
            raise ValueError(
                "Leave-one-out is undefined, because one row alone determines a coefficient of "
                "the trend or of a covariate."
            )
        return self.dual / precisions[:, None], 1 / precisions
