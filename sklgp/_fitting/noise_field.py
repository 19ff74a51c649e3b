"""The noise variance as a field over space, estimated from the residuals of a fit."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from sklgp._core.lattice import Lattice
from sklgp._core.typing import Floats
from sklgp._solvers.features import NOISE_FLOOR

from .default_kernels import noise_penalty
from .optimize import Optimizer
from .spline_field import PenalisedLoss, best_stiffness

# Of the learned noise, for targets of unit size. At the lower limit only the floor is left.
LOG_LIMITS = np.log([0.01 * NOISE_FLOOR, 1e4])
# The field is refitted in every round of a fit, so each search may be short.
_LEAST_GAIN = 0.05
_MAX_STEPS = 30


class Residuals(NamedTuple):
    """Per row: the squared error, the degrees of freedom that it has, and the known noise."""

    squares: Floats
    degrees: Floats
    known: Floats

    def loss(self, logs: Floats) -> tuple[float, Floats, Floats]:
        """Return the loss of these log noises, then each one's slope and Fisher information."""
        learned = np.exp(np.clip(logs, *LOG_LIMITS))
        total = learned + self.known + NOISE_FLOOR
        ratios = self.squares / total
        shares = learned / total
        loss = (self.degrees @ np.log(total) + ratios.sum()) / 2
        slopes = shares * (self.degrees - ratios) / 2 * (logs > LOG_LIMITS[0])
        return loss, slopes, self.degrees * shares**2 / 2


@dataclass(frozen=True)
class NoiseField:
    """The learned noise variance is the floor, plus the exponential of `level` plus the field."""

    lattice: Lattice
    level: float
    nodes: Floats

    def __call__(self, points: Floats) -> Floats:
        """Return the variance at points in the box."""
        logs = self.level + self.lattice.evaluate(points, self.nodes)
        return NOISE_FLOOR + np.exp(np.clip(logs, *LOG_LIMITS))

    def flattened(self, variance: float) -> "NoiseField":
        """Return a field that is the same everywhere."""
        learned = max(variance - NOISE_FLOOR, np.exp(LOG_LIMITS[0]))
        return NoiseField(self.lattice, np.log(learned), np.zeros(len(self.nodes)))

    def refit(self, points: Floats, residuals: Residuals, varies: bool) -> "NoiseField":
        """Fit the level, and then a field that is only as flexible as the residuals demand."""
        matrix = self.lattice.matrix(points)
        logs = matrix @ self.nodes
        level = optimize.minimize_scalar(
            lambda level: residuals.loss(level + logs)[0] + noise_penalty(level)[0],
            bounds=LOG_LIMITS,
            method="bounded",
        ).x
        if not varies:
            return replace(self, level=level)
        nodes = self._refit_nodes(matrix, level, residuals)
        mean = np.mean(matrix @ nodes)
        return NoiseField(self.lattice, level + mean, nodes - mean / len(self.lattice.columns))

    def _refit_nodes(self, matrix: sparse.csr_array, level: float, residuals: Residuals) -> Floats:
        _, row_slopes, row_information = residuals.loss(level + matrix @ self.nodes)
        to_nodes = matrix.T
        information = to_nodes @ row_information
        scores = information * self.nodes - to_nodes @ row_slopes
        precision = self.lattice.precision()
        stiffness = best_stiffness(precision, information, scores)
        if stiffness is None:
            return np.zeros(len(self.nodes))

        def loss(nodes: Floats, eval_gradient: bool = True) -> Any:
            value, slopes, _ = residuals.loss(level + matrix @ nodes)
            return (value, to_nodes @ slopes) if eval_gradient else value

        objective = PenalisedLoss(loss, stiffness * precision)
        optimizer = Optimizer("fmin_l_bfgs_b")
        end = objective.minimize(
            self.nodes, np.diag(information), optimizer, _LEAST_GAIN, _MAX_STEPS
        )
        return end.theta
