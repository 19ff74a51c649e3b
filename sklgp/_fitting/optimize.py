"""Minimise a loss over a kernel's theta, as `optimizer` and `n_restarts_optimizer` ask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._utils.parallel import Runner

# Takes theta and eval_gradient=True. Returns the loss and its gradient, or the loss alone.
Objective = Callable[..., Any]

# A search that needs more steps than this is lost, and is reported as not converged.
_MAX_ITERATIONS = 500
# Stands for no bound, in units of a parameter's standard error.
_MAX_STEP = 1e5
# All the starts are drawn at once, and each takes as long as a whole fit.
MAX_RESTARTS = 10_000


class Optimum(NamedTuple):
    """Where a search ended."""

    theta: Floats
    loss: float
    converged: bool = True


def _whitening(curvature: Floats, is_bounded: Floats) -> Floats:
    """Return axes of unit curvature, of which only its own moves a bounded parameter."""
    order = np.argsort(is_bounded, kind="stable")
    n_free = len(order) - is_bounded.sum()
    upper = linalg.cholesky(curvature[np.ix_(order, order)], check_finite=False)
    upper[n_free:, n_free:] = np.diag(np.linalg.norm(upper[n_free:, n_free:], axis=0))
    axes = np.empty_like(upper)
    axes[np.ix_(order, order)] = linalg.lapack.dtrtri(upper)[0]
    return axes


@dataclass(frozen=True)
class Optimizer:
    """An estimator's choice of optimiser. `method` is "fmin_l_bfgs_b", a callable or None."""

    method: str | Callable[..., tuple[Floats, float]] | None
    n_restarts: int = 0

    def run(
        self, objective: Objective, start: Floats, bounds: Floats, n_rows: float, tolerance: float
    ) -> Optimum:
        """Search from one start. `tolerance` is the least useful gain in the loss per row."""
        if self.method is None:
            return Optimum(start, objective(start, eval_gradient=False))
        start = np.clip(start, *bounds.T)
        if callable(self.method):
            theta, loss = self.method(objective, start, bounds=bounds)
            return Optimum(np.asarray(theta, dtype=np.float64), float(loss))

        # L-BFGS-B's first step is the whole gradient. Unless that is of order one it lands on
        # the bounds, where a kernel is flat and the search ends.
        first_loss, first_gradient = objective(start)
        if not np.isfinite(first_loss):
            return Optimum(start, np.inf, False)
        unit = max(float(np.linalg.norm(first_gradient)), 1e-3)
        stretch = np.sqrt(unit / n_rows)

        def scaled(step: Floats) -> tuple[float, Floats]:
            loss, gradient = (
                objective(start + step / stretch) if step.any() else (first_loss, first_gradient)
            )
            # A finite penalty makes the line search step back, where infinity would end it.
            loss = min(loss, first_loss + 10 * unit)
            return loss / n_rows, gradient / (n_rows * stretch)

        result = optimize.minimize(
            scaled,
            np.zeros(len(start)),
            jac=True,
            bounds=(bounds - start[:, None]) * stretch,
            method="L-BFGS-B",
            options={"ftol": tolerance, "gtol": 0, "maxcor": 30, "maxiter": _MAX_ITERATIONS},
        )
        theta = np.clip(start + result.x / stretch, *bounds.T)
        return Optimum(theta, result.fun * n_rows, result.nit < _MAX_ITERATIONS)

    def check_bounds(self, kernel: Kernel) -> None:
        """Require bounds that random starts can be drawn from, if any are wanted."""
        if self.method is None or self.n_restarts == 0:
            return
        with np.errstate(all="ignore"):
            is_bounded = np.isfinite(kernel.bounds).all()
        if not is_bounded:
            raise ValueError(
                "Drawing starts for n_restarts_optimizer > 0 requires that all bounds are finite."
            )

    def run_whitened(
        self,
        objective: Objective,
        start: Floats,
        bounds: Floats,
        curvature: Floats,
        least_gain: float,
        max_iterations: int,
    ) -> Optimum:
        """Search many parameters, in coordinates where a guess at the Hessian is the identity.

        A parameter has two finite bounds or none. The search ends when steps gain less than
        `least_gain` each.
        """
        if self.method is None:
            return Optimum(start, objective(start, eval_gradient=False))
        start = np.clip(start, *bounds.T)
        is_bounded = np.isfinite(bounds[:, 0])
        axes = _whitening(curvature, is_bounded)
        # With every side finite, L-BFGS-B's first step is the Newton step.
        box = np.tile([-_MAX_STEP, _MAX_STEP], (len(start), 1))
        box[is_bounded] = ((bounds - start[:, None]) / np.diag(axes)[:, None])[is_bounded]

        def whitened(step: Floats, eval_gradient: bool = True) -> Any:
            result = objective(start + axes @ step, eval_gradient=eval_gradient)
            return (result[0], result[1] @ axes) if eval_gradient else result

        if callable(self.method):
            step, loss = self.method(whitened, np.zeros(len(start)), bounds=box)
            return Optimum(start + axes @ step, float(loss))
        first = whitened(np.zeros(len(start)))
        if not np.isfinite(first[0]):
            return Optimum(start, np.inf, False)
        losses = [first[0]]
        ceiling = first[0] + 10 * first[1] @ first[1] + 1

        def capped(step: Floats) -> tuple[float, Floats]:
            loss, gradient = whitened(step) if step.any() else first
            return (loss, gradient) if loss < ceiling else (ceiling, np.zeros(len(step)))

        def stop_if_settled(intermediate_result: optimize.OptimizeResult) -> None:
            losses.append(intermediate_result.fun)
            if len(losses) > 2 and losses[-3] - losses[-1] < 2 * least_gain:
                raise StopIteration

        result = optimize.minimize(
            capped,
            np.zeros(len(start)),
            jac=True,
            bounds=optimize.Bounds(*box.T),
            method="L-BFGS-B",
            callback=stop_if_settled,
            options={"ftol": 0, "gtol": 1e-6, "maxcor": 20, "maxiter": max_iterations},
        )
        theta = np.clip(start + axes @ result.x, *bounds.T)
        return Optimum(theta, float(result.fun), result.nit < max_iterations)

    def restarts(
        self, bounds: Floats, rng: np.random.Generator | np.random.RandomState
    ) -> list[Floats]:
        """Draw the extra starts, uniformly within the bounds."""
        if self.method is None or self.n_restarts == 0:
            return []
        return list(rng.uniform(bounds[:, 0], bounds[:, 1], (self.n_restarts, len(bounds))))

    def best_of(
        self,
        objective: Objective,
        starts: Sequence[Floats],
        bounds: Floats,
        n_rows: float,
        tolerance: float,
        runner: Runner,
    ) -> Optimum:
        """Search from each start in parallel, and return the best end."""
        tasks = [(objective, start, bounds, n_rows, tolerance) for start in starts]
        return min(runner.map(self.run, tasks, "Fitting the kernel"), key=lambda end: end.loss)
