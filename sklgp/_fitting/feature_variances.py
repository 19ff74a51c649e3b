"""Fit the prior variances of any features, and the level of the noise, by the variational bound."""

from typing import Any, Protocol

import numpy as np

from sklgp._core.typing import Floats
from sklgp._solvers.features import Solution, Sums, solve

from .default_kernels import noise_penalty
from .optimize import Optimizer, Optimum
from .spline_field import PenalisedLoss

# A step is worth taking if it gains this many nats, plus this many for each row.
_LEAST_GAIN = 0.1
_LEAST_GAIN_PER_ROW = 1e-4


class FeaturePrior(Protocol):
    """The map from theta to every feature's variance. Theta has a normal prior."""

    mode: Floats
    precision: Floats

    def variances(self, theta: Floats) -> Floats:
        """Return each feature's variance."""

    def pull_back(self, variances: Floats, slopes: Floats) -> Floats:
        """Turn a gradient in the log variances into one in theta."""

    def curvature(self, information: Floats) -> Floats:
        """Guess a loss's Hessian in theta, from its curvature in each log variance."""


class NegativeBound:
    """Minus the bound and the noise's prior, in theta and then the log of a factor on the noise.

    `log_noise` is the typical learned noise where that factor is 1.
    """

    def __init__(self, prior: FeaturePrior, sums: Sums, log_noise: float) -> None:
        self.prior = prior
        self.sums = sums
        self.log_noise = log_noise
        self._last: tuple[Floats, Floats, Solution] | None = None

    def solution(self, parameters: Floats) -> tuple[Floats, Solution]:
        """Return the variances and the posterior. A search asks twice for its two ends."""
        last = self._last
        if last is None or not np.array_equal(last[0], parameters):
            variances = self.prior.variances(parameters[:-1])
            solution = solve(self.sums, variances, np.exp(parameters[-1]))
            last = self._last = (parameters.copy(), variances, solution)
        return last[1:]

    def __call__(self, parameters: Floats, eval_gradient: bool = True) -> Any:
        variances, solution = self.solution(parameters)
        penalty, noise_slope = noise_penalty(self.log_noise + parameters[-1])
        loss = penalty - solution.bound
        if not eval_gradient:
            return loss
        slopes = -self.prior.pull_back(variances, solution.slopes)
        return loss, np.append(slopes, noise_slope - solution.noise_slope)

    def penalised(self) -> PenalisedLoss:
        """Return this loss with theta's prior."""
        return PenalisedLoss(
            self, np.pad(self.prior.precision, (0, 1)), np.append(self.prior.mode, 0)
        )

    def search(
        self, theta: Floats, noise_bounds: Floats, optimizer: Optimizer, max_steps: int
    ) -> Optimum:
        """Search from theta and a factor of 1, whose log must stay within `noise_bounds`."""
        start = np.append(theta, 0)
        bounds = np.vstack([np.tile([-np.inf, np.inf], (len(theta), 1)), noise_bounds])
        solution = self.solution(start)[1]
        information = np.pad(self.prior.curvature(solution.information), (0, 1))
        n_free_rows = self.sums.n_rows - solution.degrees
        information[-1, -1] = max(n_free_rows + 2 * solution.noise_slope, 1) / 2
        least_gain = _LEAST_GAIN + _LEAST_GAIN_PER_ROW * self.sums.n_rows
        return self.penalised().minimize(
            start, information, optimizer, least_gain, max_steps, bounds
        )
