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
# The next point is found by random search, which needs no gradient from the surrogate. It tries
# this many points over the whole box, and this many around the leader at each step size.
_N_GLOBAL = 1000
_N_LOCAL = 250
# Standard deviations of the local moves, as shares of the box's sides. Each is a fifth of the last.
_ZOOM_STEPS = (0.1, 0.02, 0.004)
# A failed run is put this share of the range above the worst value. A far higher value would make
# a cliff, which a smooth surrogate fits badly.
_FAILURE_MARGIN = 0.1


@dataclass
class _History:
    """Evaluations in order. A constraint holds where it is at most zero."""

    box: Floats
    points: list[Floats] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    constraint_values: list[Floats] = field(default_factory=list)

    def violation(self) -> Floats:
        """Return how far each is from feasible, or infinity if it failed or is out of bounds."""
        points = np.array(self.points)
        total = np.maximum(self.constraint_values, 0).sum(axis=1)
        is_inside = ((points >= self.box[:, 0]) & (points <= self.box[:, 1])).all(axis=1)
        return np.where(is_inside & np.isfinite(self.values) & np.isfinite(total), total, np.inf)

    def feasible(self) -> np.ndarray:
        return self.violation() == 0

    def best(self) -> int:
        """Return the lowest feasible evaluation, or else the one nearest to feasible."""
        return int(np.lexsort([np.array(self.values), self.violation()])[0])

    def check_n_constraints(self, count: int) -> None:
        """Require as many constraint values as the earlier evaluations had."""
        earlier = len(self.constraint_values[0]) if self.constraint_values else count
        if count != earlier:
            raise ValueError(f"constraints gave {count} numbers, and {earlier} before.")

    def plus(self, point: Floats, value: float, constraint_values: Floats) -> "_History":
        """Return a longer copy, so that Ctrl-C cannot leave the lists out of step."""
        return _History(
            self.box,
            [*self.points, point],
            [*self.values, value],
            [*self.constraint_values, constraint_values],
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
            constraint_vals=np.array(self.constraint_values),
        )


def _fit_surrogate(
    estimator: Any, points: Floats, values: Floats, is_constraint: bool = False
) -> Target:
    """Fit one output. Failed evaluations count as the worst, and as breaking a constraint."""
    finite = values[np.isfinite(values)]
    size = np.abs(finite).max(initial=0) or 1.0
    if is_constraint or len(finite) == 0:
        worst = size
    else:
        worst = finite.max() + _FAILURE_MARGIN * (np.ptp(finite) or size)
    filled = np.where(np.isfinite(values), values, worst)
    surrogate = clone(estimator)
    # The one run that looks wild may be the very minimum.
    unwrap(surrogate).model.outliers = "keep"
    return Target(surrogate.fit(points, filled), None)


def _propose(history: _History, estimator: Any, rng: np.random.Generator) -> Floats:
    """Return the point of greatest expected feasible improvement."""
    box = history.box
    points = np.array(history.points)
    feasible = history.feasible()
    constraint_models = [
        _fit_surrogate(estimator, points, column, is_constraint=True)
        for column in np.array(history.constraint_values).T
    ]
    objective = _fit_surrogate(estimator, points, np.array(history.values))
    # Until a point is feasible there is nothing to improve on, and only feasibility is scored.
    best = None
    if feasible.any():
        best = objective.call("predict", objective.prepare(points[feasible])).min()

    def score(trials: Floats) -> Floats:
        scores = np.ones(len(trials))
        if best is not None:
            scores = objective.call(
                "predict_shortfall", objective.prepare(trials), best, include_noise=False
            )
        for constraint in constraint_models:
            rows = constraint.prepare(trials)
            chance_to_hold = constraint.call("predict_cdf", rows, 0.0, include_noise=False)
            scores = scores * chance_to_hold
        # A repeat can return the same value, which teaches the surrogate nothing, so it would
        # be proposed for ever.
        is_repeat = cdist(trials, points, "chebyshev").min(axis=1) == 0
        return np.where(is_repeat, -1, scores)

    def best_of(groups: list[Floats]) -> Floats:
        trials = np.vstack(groups)
        return trials[score(trials).argmax()]

    def around(center: Floats, step: float) -> Floats:
        moves = rng.normal(0, step, (_N_LOCAL, len(box))) * np.ptp(box, axis=1)
        return np.clip(center + moves, box[:, 0], box[:, 1])

    # Where nothing scores, the first trial wins, and it is a random one.
    trials = [rng.uniform(box[:, 0], box[:, 1], (_N_GLOBAL, len(box)))]
    trials += [around(points[history.best()], step) for step in _ZOOM_STEPS]
    winner = best_of(trials)
    for step in _ZOOM_STEPS:
        winner = best_of([winner, around(winner, step)])
    return winner


def _starting_design(history: _History, size: int, rng: np.random.Generator) -> Floats:
    """Return what is left of a Latin hypercube. The same seed continues the same one."""
    low, high = history.box.T
    check_output_size("The starting design", int(size) * len(low), "Lower n_initial.")
    unit = qmc.LatinHypercube(len(low), seed=rng).random(size)
    remaining = unit[len(history.points) :]
    return np.minimum(low + remaining * (high - low), high)


def _read_box(bounds: ArrayLike | Bounds) -> Floats:
    """Return one row of (low, high) for each input."""
    pairs = np.column_stack([bounds.lb, bounds.ub]) if isinstance(bounds, Bounds) else bounds
    box = as_floats("bounds", pairs)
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
        The surrogate, which is cloned and given ``outliers="keep"``. None
        means :class:`~sklgp.KrigingRegressor`.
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
    constraint_funcs = [constraints] if callable(constraints) else constraints
    if (
        not callable(func)
        or not isinstance(constraint_funcs, Sequence)
        or not all(map(callable, constraint_funcs))
    ):
        raise ValueError("func must be a callable, and constraints one or a sequence of them.")
    estimator = KrigingRegressor() if estimator is None else estimator
    check_sklgp_model(unwrap(estimator).model)
    if unwrap(estimator).transform.transformers:
        raise ValueError("estimator cannot transform y. Let func return the transformed value.")
    history = (
        _History(box) if resume is None else _read_history(resume, box, bool(constraint_funcs))
    )

    n_before = len(history.values)
    starts = _starting_design(history, n_initial or 2 * len(box) + 4, rng)
    if n_before:
        # With the seed of the earlier call, the search would try the same candidates again.
        rng = np.random.default_rng([int(rng.integers(2**63)), n_before])
    failure = None
    try:
        for call in range(n_calls):
            point = starts[call] if call < len(starts) else _propose(history, estimator, rng)
            constraint_values = np.concatenate(
                [[], *(np.ravel(check(point.copy())) for check in constraint_funcs)]
            )
            history.check_n_constraints(len(constraint_values))
            value = float(np.asarray(func(point.copy())).item())
            history = history.plus(point, value, constraint_values)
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
    """Return the evaluations of an earlier search."""
    if not isinstance(resume, Mapping) or not {"x_iters", "func_vals"} <= set(resume):
        raise ValueError("resume must be an earlier result, or hold its x_iters and func_vals.")
    n_inputs = len(box)
    points = as_floats("resume", resume["x_iters"])
    values = np.asarray(resume["func_vals"], dtype=np.float64)
    constraint_values = np.asarray(
        resume.get("constraint_vals", np.empty((len(values), 0))), dtype=np.float64
    )
    if (
        points.shape != (len(values), n_inputs)
        or constraint_values.ndim != 2
        or len(constraint_values) != len(values)
    ):
        raise ValueError(f"resume must hold one value and {n_inputs} inputs for each evaluation.")
    if bool(constraint_values.size) != is_constrained:
        raise ValueError("resume comes from a search with other constraints.")
    return _History(box, list(points), list(values), list(constraint_values))
