"""Bayesian optimisation of an expensive function."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult

from sklgp._core.typing import Floats, Seed
from sklgp._utils.validation import as_floats, check_count

from ._optimizer import MAX_CALLS, Optimizer
from ._runs import Runs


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
    noisy: bool | str = "auto",
    resume: OptimizeResult | None = None,
) -> OptimizeResult:
    """Minimise an expensive function in few calls, as a loop over :class:`Optimizer`.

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
    noisy : bool or "auto", default="auto"
        Whether `func` may return another value at the same point. If the surrogate suspects so,
        "auto" spends the last call on the best point again, to find out.
    resume : OptimizeResult, default=None
        An earlier result, or any mapping with its `x_iters`, `func_vals` and, if there are
        constraints, `constraint_vals`. Points outside `bounds` inform the surrogate, but do not
        count as feasible.

    Returns
    -------
    result : scipy.optimize.OptimizeResult
        `x` and `fun` are the best feasible evaluation, and `fun_std` is 0. For a noisy function,
        `x` is the one that the surrogate predicts lowest, `fun` is that prediction, and `fun_std`
        is its standard deviation. `model` is the surrogate. `x_iters`, `func_vals` and
        `constraint_vals` hold all evaluations, and `nfev` counts the new ones. `success` is False
        if none is feasible, or if the search was stopped by `exception`.

    Examples
    --------
    >>> from sklgp.design import minimize
    >>> minimize(lambda x: (x[0] - 0.3) ** 2, [(-1, 1)], n_calls=12, random_state=0).x.round(2)
    array([0.3])
    """
    box = _read_box(bounds)
    check_count("n_calls", n_calls, 1, most=MAX_CALLS)
    checks = [constraints] if callable(constraints) else constraints
    if not callable(func) or not isinstance(checks, Sequence) or not all(map(callable, checks)):
        raise ValueError("func must be a callable, and constraints one or a sequence of them.")
    space = {place: (low, high) for place, (low, high) in enumerate(box)}
    optimizer = Optimizer(space, estimator, random_state, n_initial=n_initial, noisy=noisy)
    if resume is not None:
        optimizer._record(_read_runs(resume, box, bool(checks)))

    n_before = len(optimizer.values_)
    failure = None
    try:
        for call in range(n_calls):
            point = optimizer._test_of_noise() if call == n_calls - 1 else None
            point = point or optimizer.ask()[0]
            x = np.array(list(point.values()))
            limits = np.concatenate([[], *(np.ravel(check(x.copy())) for check in checks)])
            optimizer.tell(point, float(np.asarray(func(x)).item()), limits)
    except (Exception, KeyboardInterrupt) as error:
        if not len(optimizer.values_):
            raise
        failure = error
        # Catching this keeps a filter that turns warnings into errors from losing the evaluations.
        with contextlib.suppress(RuntimeWarning):
            warnings.warn(
                f"minimize stopped at {error!r}. Pass the result as resume to go on.",
                RuntimeWarning,
                stacklevel=2,
            )
    return _result(optimizer, n_before, failure)


def _result(optimizer: Optimizer, n_before: int, failure: BaseException | None) -> OptimizeResult:
    runs = optimizer._runs
    model = None
    # The evaluations must survive a surrogate that cannot be fitted, or a second Ctrl-C.
    with contextlib.suppress(Exception, KeyboardInterrupt):
        model = optimizer.model_
    best, value, std = optimizer._best(model)
    is_feasible = bool(runs.is_feasible[best])
    message = "Used all calls." if is_feasible else "Found no feasible point."
    return OptimizeResult(
        x=runs.table[best].copy(),
        fun=value,
        fun_std=std,
        model=model,
        success=failure is None and is_feasible,
        message=message if failure is None else f"Stopped by {failure!r}.",
        exception=failure,
        nfev=len(runs.values) - n_before,
        x_iters=runs.table,
        func_vals=optimizer.values_,
        constraint_vals=runs.constraints,
    )


def _read_runs(resume: OptimizeResult, box: Floats, is_constrained: bool) -> Runs:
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
    is_inside = ((points >= box[:, 0]) & (points <= box[:, 1])).all(axis=1)
    return Runs(points, values, constraint_values, np.asarray(is_inside))
