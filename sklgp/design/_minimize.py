"""Bayesian optimisation of an expensive function."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult
from scipy.spatial.distance import cdist
from scipy.stats import qmc
from sklearn.base import clone

from sklgp._adapters.seeds import spawnable_generator
from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import check_sklgp_model, unwrap
from sklgp._core.typing import Floats, Seed
from sklgp._models.kriging.estimator import KrigingRegressor
from sklgp._utils.validation import as_floats, check_count, check_output_size

# Far more than can be afforded, as the surrogate is fitted again for every call.
_MAX_CALLS = 1_000_000
_N_GLOBAL = 1000
_N_LOCAL = 250
_ZOOM_STEPS = (0.1, 0.02, 0.004)


@dataclass
class _History:
    """Evaluations in order. A constraint holds where it is at most zero."""

    box: Floats
    points: list[Floats] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    limits: list[Floats] = field(default_factory=list)

    def violation(self) -> Floats:
        """Return how far each is from feasible, or infinity if it failed or is out of bounds."""
        points = np.array(self.points)
        total = np.maximum(self.limits, 0).sum(axis=1)
        is_inside = ((points >= self.box[:, 0]) & (points <= self.box[:, 1])).all(axis=1)
        return np.where(is_inside & np.isfinite(self.values) & np.isfinite(total), total, np.inf)

    def feasible(self) -> np.ndarray:
        return self.violation() == 0

    def best(self) -> int:
        """Return the lowest feasible evaluation, or else the one nearest to feasible."""
        return int(np.lexsort([np.array(self.values), self.violation()])[0])

    def plus(self, point: Floats, value: float, limits: Floats) -> "_History":
        """Return a longer copy, so that Ctrl-C cannot leave the lists out of step."""
        return _History(
            self.box, [*self.points, point], [*self.values, value], [*self.limits, limits]
        )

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


def _surrogate(estimator: Any, points: Floats, values: Floats, is_limit: bool = False) -> Target:
    """Fit one output. Failed evaluations count as the worst, and as breaking a limit."""
    finite = values[np.isfinite(values)]
    size = np.abs(finite).max(initial=0) or 1.0
    worst = size if is_limit or not len(finite) else finite.max() + 0.1 * (np.ptp(finite) or size)
    return Target(clone(estimator).fit(points, np.where(np.isfinite(values), values, worst)), None)


def _propose(history: _History, estimator: Any, rng: np.random.Generator) -> Floats:
    """Return the point of greatest expected feasible improvement."""
    box = history.box
    points = np.array(history.points)
    feasible = history.feasible()
    limits = [_surrogate(estimator, points, column, True) for column in np.array(history.limits).T]
    objective = _surrogate(estimator, points, np.array(history.values))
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


def _starting_design(history: _History, size: int, rng: np.random.Generator) -> Floats:
    """Return what is left of a Latin hypercube. The same seed continues the same one."""
    low, high = history.box.T
    check_output_size("The starting design", int(size) * len(low), "Lower n_initial.")
    unit = qmc.LatinHypercube(len(low), seed=rng).random(size)[len(history.points) :]
    return np.minimum(low + unit * (high - low), high)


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
        The number of calls to `func` that this search makes, at most 1,000,000.
    estimator : sklgp estimator, or a pipeline that ends in one, default=None
        The surrogate, which is cloned. None means :class:`~sklgp.KrigingRegressor`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the starting design and the search for each next point.
    constraints : callable or sequence of callables, default=()
        Black boxes that take the same array, and return one or more numbers that must be at most
        zero. Each number gets its own surrogate, and the improvement is weighted by the
        probability that all hold.
    n_initial : int, default=None
        The size of the starting Latin hypercube, counting resumed evaluations, at most 1,000,000.
        None means ``2 * n_features + 4``.
    resume : OptimizeResult, default=None
        An earlier result, or any mapping with its `x_iters`, `func_vals` and, if there are
        constraints, `constraint_vals`. Points outside `bounds` inform the surrogate, but do not
        count as feasible.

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
    box = _read_box(bounds)
    rng = spawnable_generator(random_state)
    check_count("n_calls", n_calls, 1, most=_MAX_CALLS)
    check_count("n_initial", n_initial, 1, allow_none=True, most=_MAX_CALLS)
    checks = [constraints] if callable(constraints) else constraints
    if not callable(func) or not isinstance(checks, Sequence) or not all(map(callable, checks)):
        raise ValueError("func must be a callable, and constraints one or a sequence of them.")
    estimator = KrigingRegressor() if estimator is None else estimator
    check_sklgp_model(unwrap(estimator).model)
    if unwrap(estimator).transform.transformers:
        raise ValueError("estimator cannot transform y. Let func return the transformed value.")
    history = _History(box) if resume is None else _read_history(resume, box, bool(checks))

    n_before = len(history.values)
    starts = _starting_design(history, n_initial or 2 * len(box) + 4, rng)
    if n_before:
        # With the seed of the earlier call, the search would try the same candidates again.
        rng = np.random.default_rng([int(rng.integers(2**63)), n_before])
    failure = None
    try:
        for call in range(n_calls):
            point = starts[call] if call < len(starts) else _propose(history, estimator, rng)
            limits = np.concatenate([[], *(np.ravel(check(point.copy())) for check in checks)])
            if history.limits and len(limits) != len(history.limits[0]):
                raise ValueError(
                    f"constraints gave {len(limits)} numbers, and {len(history.limits[0])} before."
                )
            history = history.plus(point, float(np.asarray(func(point.copy())).item()), limits)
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


def _read_history(resume: OptimizeResult, box: Floats, is_constrained: bool) -> _History:
    if not isinstance(resume, Mapping) or not {"x_iters", "func_vals"} <= set(resume):
        raise ValueError("resume must be an earlier result, or hold its x_iters and func_vals.")
    n_inputs = len(box)
    points = as_floats("resume", resume["x_iters"])
    values = np.asarray(resume["func_vals"], dtype=np.float64)
    limits = np.asarray(resume.get("constraint_vals", np.empty((len(values), 0))), dtype=np.float64)
    if points.shape != (len(values), n_inputs) or limits.ndim != 2 or len(limits) != len(values):
        raise ValueError(f"resume must hold one value and {n_inputs} inputs for each evaluation.")
    if bool(limits.size) != is_constrained:
        raise ValueError("resume comes from a search with other constraints.")
    return _History(box, list(points), list(values), list(limits))
