"""Bayesian optimisation of an expensive function."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult
from scipy.spatial.distance import cdist
from scipy.stats import qmc
from sklearn.base import clone

from .._kriging.estimator import KrigingRegressor
from .._typing import Floats, Seed
from .._validation import as_floats, check_count, make_generator
from .._wrappers import Target, check_sklgp_model

_N_GLOBAL = 1000
_N_LOCAL = 250
_ZOOM_STEPS = (0.1, 0.02, 0.004)


@dataclass
class _History:
    """Evaluations in order. A constraint holds where it is at most zero."""

    points: list[Floats] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    limits: list[Floats] = field(default_factory=list)

    def feasible(self) -> np.ndarray:
        return np.isfinite(self.values) & (np.array(self.limits) <= 0).all(axis=1)

    def best(self) -> int:
        """Return the lowest feasible evaluation, or else the one nearest to feasible."""
        violation = np.maximum(self.limits, 0).sum(axis=1)
        return int(np.lexsort([self.values, violation, ~np.isfinite(self.values + violation)])[0])

    def result(self, n_new: int, failure: BaseException | None) -> OptimizeResult:
        best = self.best()
        message = "Used all calls." if self.feasible()[best] else "Found no feasible point."
        return OptimizeResult(
            x=self.points[best],
            fun=self.values[best],
            success=bool(failure is None and self.feasible()[best]),
            message=message if failure is None else f"Stopped by {failure!r}.",
            exception=failure,
            nfev=n_new,
            x_iters=np.array(self.points),
            func_vals=np.array(self.values),
            constraint_vals=np.array(self.limits),
        )


def _surrogate(estimator: Any, points: Floats, values: Floats) -> Target:
    """Fit one output. Failed evaluations count as worse than any other."""
    finite = values[np.isfinite(values)]
    worst = finite.max() + 0.1 * np.ptp(finite) if len(finite) else 0
    return Target(clone(estimator).fit(points, np.where(np.isfinite(values), values, worst)), None)


def _propose(history: _History, box: Floats, estimator: Any, rng: np.random.Generator) -> Floats:
    """Return the point of greatest expected feasible improvement."""
    points, values, feasible = (
        np.array(history.points),
        np.array(history.values),
        history.feasible(),
    )
    limits = [_surrogate(estimator, points, column) for column in np.array(history.limits).T]
    objective = _surrogate(estimator, points, values)
    best = (
        objective.call("predict", objective.prepare(points[feasible])).min()
        if feasible.any()
        else None
    )

    def score(trials: Floats) -> Floats:
        scores = np.ones(len(trials))
        if best is not None:
            scores = objective.call(
                "predict_shortfall", objective.prepare(trials), best, include_noise=False
            )
        for limit in limits:
            scores = scores * limit.call(
                "predict_cdf", limit.prepare(trials), 0.0, include_noise=False
            )
        # A repeat can return the same value, which teaches the surrogate nothing, so it would
        # be proposed for ever.
        return np.where(cdist(trials, points, "chebyshev").min(axis=1) == 0, -1, scores)

    def around(center: Floats, step: float) -> Floats:
        moves = rng.normal(0, step, (_N_LOCAL, len(box))) * np.ptp(box, axis=1)
        return np.clip(center + moves, box[:, 0], box[:, 1])

    # Where nothing scores, the first trial wins, and it is a random one.
    trials = [rng.uniform(box[:, 0], box[:, 1], (_N_GLOBAL, len(box)))]
    trials += [around(points[history.best()], step) for step in _ZOOM_STEPS]
    winner = (joined := np.vstack(trials))[score(joined).argmax()]
    for step in _ZOOM_STEPS:
        winner = (joined := np.vstack([winner, around(winner, step)]))[score(joined).argmax()]
    return winner


def _read_box(bounds: ArrayLike | Bounds) -> Floats:
    box = as_floats(
        "bounds", np.column_stack([bounds.lb, bounds.ub]) if isinstance(bounds, Bounds) else bounds
    )
    if box.ndim != 2 or box.shape[1] != 2 or not box.size or (box[:, 0] > box[:, 1]).any():
        raise ValueError(f"bounds must be a (low, high) pair for each input, got {bounds!r}.")
    return box


def minimize(
    func: Callable[[Floats], float],
    bounds: ArrayLike | Bounds,
    n_calls: int = 50,
    estimator: Any = None,
    random_state: Seed = None,
    *,
    constraints: Callable[[Floats], ArrayLike] | Sequence[Callable[[Floats], ArrayLike]] = (),
    n_initial: int | None = None,
    resume: OptimizeResult | None = None,
) -> OptimizeResult:
    """Minimise an expensive function in few calls, by expected improvement.

    If a call raises, or you press Ctrl-C, it warns and returns the evaluations so far, with the
    exception in the result. Pass that result as `resume` to go on. With no evaluations to save,
    the exception is raised.

    Parameters
    ----------
    func : callable
        Takes an array of shape (n_features,) and returns a number. NaN marks a failed run.
    bounds : array-like of shape (n_features, 2) or scipy.optimize.Bounds
        The box to search.
    n_calls : int, default=50
        The number of calls to `func` that this search makes.
    estimator : sklgp estimator, or a pipeline that ends in one, default=None
        The surrogate, which is cloned. None means :class:`~sklgp.KrigingRegressor`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the starting design and the search for each next point.
    constraints : callable or sequence of callables, default=()
        Black boxes that take the same array, and return one or more numbers that must be at most
        zero. Each number gets its own surrogate, and the improvement is weighted by the
        probability that all hold.
    n_initial : int, default=None
        The size of the starting Latin hypercube, counting resumed evaluations. None means
        ``2 * n_features + 4``.
    resume : OptimizeResult, default=None
        An earlier result, or any mapping with its `x_iters`, `func_vals` and, if there are
        constraints, `constraint_vals`.

    Returns
    -------
    result : scipy.optimize.OptimizeResult
        `x` and `fun` are the best feasible evaluation. `x_iters`, `func_vals` and
        `constraint_vals` hold all of them, and `nfev` counts the new ones. `success` is False if
        none is feasible, or if the search was stopped by `exception`.

    Examples
    --------
    >>> from sklgp.design import minimize
    >>> minimize(lambda x: (x[0] - 0.3) ** 2, [(-1, 1)], n_calls=10, random_state=0).x.round(2)
    array([0.3])
    """
    box, rng = _read_box(bounds), make_generator(random_state)
    check_count("n_calls", n_calls, 1)
    check_count("n_initial", n_initial, 1, allow_none=True)
    checks = [constraints] if callable(constraints) else constraints
    if not callable(func) or not isinstance(checks, Sequence) or not all(map(callable, checks)):
        raise ValueError("func must be a callable, and constraints one or a sequence of them.")
    estimator = KrigingRegressor() if estimator is None else estimator
    check_sklgp_model(estimator)
    history = _History() if resume is None else _read_history(resume, len(box), bool(checks))

    n_before = len(history.values)
    n_starts = min(max((n_initial or 2 * len(box) + 4) - n_before, 0), n_calls)
    unit = qmc.LatinHypercube(len(box), seed=rng).random(n_starts)
    failure = None
    try:
        for call in range(n_calls):
            if call < n_starts:
                point = box[:, 0] + unit[call] * np.ptp(box, axis=1)
            else:
                point = _propose(history, box, estimator, rng)
            limits = np.concatenate([[], *(np.ravel(check(point.copy())) for check in checks)])
            value = float(np.asarray(func(point.copy())).item())
            history = _History(
                [*history.points, point], [*history.values, value], [*history.limits, limits]
            )
    except (Exception, KeyboardInterrupt) as error:
        if not history.values:
            raise
        failure = error
        # Catching this keeps a filter that turns warnings into errors from losing the evaluations.
        with contextlib.suppress(RuntimeWarning):
            warnings.warn(
                f"minimize stopped at {error!r}. Pass the result as resume to go on.",
                RuntimeWarning,
                stacklevel=2,
            )
    return history.result(len(history.values) - n_before, failure)


def _read_history(resume: OptimizeResult, n_inputs: int, is_constrained: bool) -> _History:
    points = as_floats("resume", resume["x_iters"])
    values = np.asarray(resume["func_vals"], dtype=np.float64)
    limits = np.asarray(resume.get("constraint_vals", np.empty((len(values), 0))), dtype=np.float64)
    if points.shape != (len(values), n_inputs) or limits.ndim != 2 or len(limits) != len(values):
        raise ValueError(f"resume must hold one value and {n_inputs} inputs for each evaluation.")
    if bool(limits.size) != is_constrained:
        raise ValueError("resume comes from a search with other constraints.")
    return _History(list(points), list(values), list(limits))
