"""The noise variance as a field over space, estimated from the residuals of a fit."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from sklgp._core.lattice import Lattice
from sklgp._core.typing import Floats

from .optimize import Optimizer

# For targets of unit size. Below it the bound is lost in the rounding of its sums.
NOISE_FLOOR = 1e-9
LOG_LIMITS = np.log([0.01 * NOISE_FLOOR, 1e4])
# The prior's slope in the log noise. It keeps a few rows from being interpolated with confidence.
_PULL = 0.3
_STIFFNESSES = 4.0 ** np.arange(-1, 5)


def noise_pull(log_noise: float) -> tuple[float, float]:
    """Return the negative log prior of the typical noise, and its slope."""
    return _PULL * (np.exp(log_noise) - log_noise), _PULL * (np.exp(log_noise) - 1)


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


def _stiffness(precision: Floats, information: Floats, estimates: Floats) -> float | None:
    """Return the multiple of the prior precision that has most evidence, or None for no field.

    Each node has a normal estimate, which is given times its information.
    """
    best = None
    most = 1.0
    log_prior = np.log(np.diag(linalg.cholesky(precision, check_finite=False))).sum()
    for stiffness in _STIFFNESSES:
        root = linalg.cholesky(stiffness * precision + np.diag(information), check_finite=False)
        whitened = linalg.solve_triangular(root, estimates, trans="T", check_finite=False)
        evidence = whitened @ whitened / 2 - np.log(np.diag(root) / np.sqrt(stiffness)).sum()
        if evidence + log_prior > most:
            best = stiffness
            most = evidence + log_prior
        elif best is not None:
            break
    return best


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
            lambda level: residuals.loss(level + logs)[0] + noise_pull(level)[0],
            bounds=LOG_LIMITS,
            method="bounded",
        ).x
        if not varies:
            return replace(self, level=level)
        nodes = self._refit_nodes(matrix, level, residuals)
        mean = np.mean(matrix @ nodes)
        return NoiseField(self.lattice, level + mean, nodes - mean / len(self.lattice.columns))

    def _refit_nodes(self, matrix: sparse.csr_array, level: float, residuals: Residuals) -> Floats:
        _, slopes, information = residuals.loss(level + matrix @ self.nodes)
        transposed = matrix.T
        precision = self.lattice.precision()
        information = transposed @ information
        stiffness = _stiffness(
            precision, information, information * self.nodes - transposed @ slopes
        )
        if stiffness is None:
            return np.zeros(len(self.nodes))
        precision *= stiffness

        def objective(nodes: Floats, eval_gradient: bool = True) -> Any:
            loss, slopes, _ = residuals.loss(level + matrix @ nodes)
            pull = precision @ nodes
            return loss + pull @ nodes / 2, transposed @ slopes + pull

        unbounded = np.tile([-np.inf, np.inf], (len(self.nodes), 1))
        curvature = precision + np.diag(information)
        search = Optimizer("fmin_l_bfgs_b")
        return search.run_whitened(objective, self.nodes, unbounded, curvature, 0.05, 30).theta
