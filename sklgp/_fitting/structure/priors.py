"""The prior of one effect that makes the rows most likely, given what they say of it."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, WhiteKernel

from sklgp._core.dense import PairedRuns
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import KernelForm, kernel_form
from sklgp._data.sites import Sites
from sklgp._fitting.candidates import Candidate, best_of
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.optimize import Optimizer
from sklgp._solvers.criteria import ExactLoss
from sklgp._solvers.effects.kinds import Cycle
from sklgp._utils.linalg import jittered_cholesky, solve_lower
from sklgp._utils.parallel import stop_if_cancelled

from .trial import Signal

# Stations and days are rough. The levels of a designed experiment may be as smooth as its function.
_SMOOTHNESSES = (0.5, 2.5, np.inf)
# In log likelihood per level.
_TOLERANCE = 1e-3
# The logs of: a cycle's variance, beside the size that its features suggest; the power of the order
# by which harmonics fade; the share that drifts; and the variances of a line and a parabola. The
# least share leaves room for the doubt about the frequency.
_CYCLE_BOUNDS = np.array([[-20, 10], [-3, 2.5], [np.log(0.01), 0], [-25, 10], [-25, 10]])
_CYCLE_START = np.array([-1.0, 1.0, -4.0, -1.0, -1.0])


def gain_and_slopes(signal: Signal, prior: Floats) -> tuple[float, Floats]:
    """Return the gain in log likelihood under a prior covariance, and its slope in each entry."""
    design, scores = signal
    factor, _ = jittered_cholesky(np.eye(len(scores)) + design @ prior @ design.T)
    whitened = solve_lower(factor, np.column_stack([scores, design]))
    errors, design = whitened[:, 0], whitened[:, 1:]
    gain = (scores @ scores - errors @ errors) / 2 - np.log(np.diag(factor)).sum()
    pull = errors @ design
    return float(gain), (np.outer(pull, pull) - design.T @ design) / 2


class LevelLoss(ExactLoss):
    """Minus that gain, for a kernel of the levels at some points."""

    def __init__(self, form: KernelForm, points: Floats, signal: Signal) -> None:
        zeros = np.zeros(len(points))
        super().__init__(form, [Sites.of_rows(points, zeros[:, None], zeros)], "ml", True)
        self._signal = signal

    def _factorize(
        self, tiles: PairedRuns, matrix: Floats, noise: Floats, for_gradient: bool
    ) -> np.ndarray:
        """Leave the prior itself in `matrix`."""
        tiles.fill(matrix, for_gradient, stop_if_cancelled)
        np.einsum("ii->i", matrix)[:] += noise
        return np.zeros(len(noise), dtype=bool)

    def _score(
        self, matrix: Floats, targets: Floats, known_noise: Floats, differentiate: bool
    ) -> tuple[float, Floats]:
        gain, slopes = gain_and_slopes(self._signal, np.tril(matrix) + np.tril(matrix, -1).T)
        np.negative(slopes, out=matrix, where=np.tri(len(matrix), dtype=bool))
        return -gain, matrix


class LevelPrior(NamedTuple):
    """One of the default kernels, with its noise as each level's own part."""

    kernels: DefaultKernels
    candidate: Candidate

    @property
    def kernel(self) -> Kernel:
        return self.kernels.kernel(self.candidate, all_columns=True)

    @property
    def gain(self) -> float:
        return -self.candidate.loss

    @classmethod
    def fit(
        cls, points: Floats, signal: Signal, on_sphere: bool, start: "LevelPrior | None" = None
    ) -> "LevelPrior":
        kernels = start[0] if start else DefaultKernels(points, signal.alike()[1], on_sphere, False)
        seen = kernels.seen(points)

        def loss_of(kernel: Kernel) -> LevelLoss:
            return LevelLoss(kernel_form(kernel, seen), seen, signal)

        def fitted(candidate: Candidate) -> Candidate:
            return kernels.fit(candidate, loss_of, Optimizer("fmin_l_bfgs_b"), _TOLERANCE)

        best = fitted(start.candidate if start else kernels.best_start(_SMOOTHNESSES[0], loss_of))
        for nu in [] if start else _SMOOTHNESSES[1:]:
            shorter = np.minimum(best.terms[0].lengths - 1, 1)
            best = best_of([best, fitted(best.with_term(nu=nu, lengths=shorter))])
            if best.nu != nu:
                break
        return cls(kernels, best)


def independent_levels(variance: float) -> Kernel:
    """Return the prior of numbered levels that share nothing."""
    return ConstantKernel(1e-12 * variance) * RBF(1e-3) + WhiteKernel(variance)


class CycleLoss:
    """Minus the gain, for the parameters of a cycle's variances."""

    def __init__(self, cycle: Cycle, signal: Signal) -> None:
        self._signal = signal
        size = cycle.n_harmonics
        self._layout = np.zeros((4 * size + 2, len(_CYCLE_BOUNDS)))
        self._layout[:-2, 0] = 1
        self._layout[2 * size : -2, 2] = 1
        self._layout[-2:, 3:] = np.eye(2)
        self._log_orders = np.append(np.tile(np.log(np.arange(1, size + 1)), 4), [0, 0])
        squares = linalg.lstsq(*signal, cond=1e-6)[0] ** 2 + 1e-12
        self._units = np.maximum(squares, squares[:-2].max())

    def variances(self, theta: Floats) -> Floats:
        return self._units * np.exp(self._layout @ theta - np.exp(theta[1]) * self._log_orders)

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        variances = self.variances(theta)
        gain, slopes = gain_and_slopes(self._signal, np.diag(variances))
        in_logs = variances * np.diag(slopes)
        gradient = in_logs @ self._layout
        gradient[1] = -np.exp(theta[1]) * in_logs @ self._log_orders
        return -gain, -gradient


def fit_cycle(cycle: Cycle, signal: Signal) -> tuple[Cycle, float]:
    """Return a cycle with its best variances, and its gain."""
    if not len(signal.scores):
        return cycle, 0.0
    loss = CycleLoss(cycle, signal)
    options = {"ftol": 1e-5}
    end = optimize.minimize(
        loss, _CYCLE_START, jac=True, bounds=_CYCLE_BOUNDS, method="L-BFGS-B", options=options
    )
    return cycle._replace(variances=loss.variances(end.x)), -float(end.fun)
