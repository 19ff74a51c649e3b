"""How much a measurement at each candidate is worth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklgp._adapters.target import Target
from sklgp._core.typing import Floats
from sklgp._utils.validation import as_floats

Cost = ArrayLike | Mapping[float, float] | None

# A covariance of two such blocks takes 72 MB.
BLOCK = 1500
# The lowest fitted value is sought only at this many of the lowest y, to bound the time.
_MAX_ROWS_FOR_BEST = 10000


def thinned(rows: Floats, count: int) -> Floats:
    """Return at most `count` rows, always the same ones."""
    if len(rows) <= count:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))]


def predictive_variance(
    model: Any, X: ArrayLike, *, include_noise: bool = True, target: int | None = None
) -> Floats:
    """Score candidates by their predictive variance, which is MacKay's criterion (ALM).

    Parameters
    ----------
    model : fitted estimator, bare or wrapped
        The surrogate. Its `predict` must take `return_std`.
    X : array-like of shape (n_candidates, n_features)
        The candidates.
    include_noise : bool, default=True
        Whether to count the learned noise. If it varies, True draws samples to noisy places.
    target : int, default=None
        The column of y, if there are several.

    Returns
    -------
    scores : ndarray of shape (n_candidates,)
        Higher is more informative.
    """
    surrogate = Target(model, target, any_model=True)
    rows = surrogate.prepare(X)
    _, std = surrogate.call("predict", rows, return_std=True, include_noise=include_noise)
    return std**2


def mean_reduction(cross: Floats, variance: Floats) -> Floats:
    """Return the mean drop in the references' variance, from each row's covariances with them."""
    # Dividing first keeps the fourth power of y's unit from overflowing.
    scaled = cross / np.sqrt(np.maximum(variance, 1e-300))[:, None]
    return np.einsum("ij,ij->i", scaled, scaled) / cross.shape[1]


def reduction_at(surrogate: Target, rows: Floats, reference: Floats) -> Floats:
    """Return `variance_reduction` for prepared rows."""
    noise = surrogate.measurement_noise(rows)
    scores = np.zeros(len(rows))
    # The model returns a covariance for each of its targets.
    block_size = max(int(BLOCK / np.sqrt(surrogate.n_targets)), 1)
    if reference is rows and len(rows) <= 2 * block_size:
        covariance = surrogate.covariance(rows)
        return mean_reduction(covariance, np.diag(covariance) + noise)
    for start in range(0, len(rows), block_size):
        part = slice(start, start + block_size)
        size = len(rows[part])
        for first in range(0, len(reference), block_size):
            block = reference[first : first + block_size]
            # The model gives covariances only within one set of rows, so the two are joined.
            joined = np.concatenate([rows[part], block])
            covariance = surrogate.covariance(joined)[:size]
            drop = mean_reduction(covariance[:, size:], np.diag(covariance) + noise[part])
            scores[part] += drop * len(block) / len(reference)
    return scores


def reference_rows(surrogate: Target, rows: Floats, reference: ArrayLike | None) -> Floats:
    """Return where the variance matters."""
    if reference is None:
        return surrogate.of_interest(thinned(rows, BLOCK))
    return surrogate.prepare(reference)


def read_costs(surrogate: Target, rows: Floats, cost: Cost) -> Floats:
    """Return the cost of each candidate."""
    if isinstance(cost, Mapping):
        if not surrogate.has_levels:
            raise ValueError("cost can be a dict of levels only for a MultiFidelityRegressor.")
        model = surrogate.model
        if missing := [level for level in model.levels_.tolist() if level not in cost]:
            raise ValueError(f"cost lacks the level {missing[0]:g}.")
        by_level = as_floats("cost", [cost[level] for level in model.levels_.tolist()])
        cost = by_level[model._places(rows).levels]
    costs = np.ones(len(rows)) if cost is None else as_floats("cost", cost)
    if costs.shape != (len(rows),) or (costs <= 0).any():
        raise ValueError(
            f"cost must be a positive number for each of the {len(rows):,} candidates, or a dict "
            "with one for each level."
        )
    return costs


def variance_reduction(
    model: Any,
    X: ArrayLike,
    reference: ArrayLike | None = None,
    *,
    cost: Cost = None,
    target: int | None = None,
) -> Floats:
    """Score candidates by how much they would lower the variance elsewhere (Cohn's ALC).

    The score of x is the mean over the reference rows r of ``cov(x, r)**2 / var(x)``. The
    covariance is that of the noise-free function, over the whole posterior. ``var(x)`` adds the
    learned noise and the model's `known_noise_`. For a Gaussian process with fixed
    hyperparameters, that is exactly the drop in variance from adding x.

    Parameters
    ----------
    model : fitted sklgp estimator, bare or wrapped
        The surrogate.
    X : array-like of shape (n_candidates, n_features)
        The candidates.
    reference : array-like of shape (n_reference, n_features), default=None
        Where the variance matters. None means the candidates, or a fixed sample of 1,500 of them.
        With several fidelities, those are taken at the most accurate level.
    cost : array-like of shape (n_candidates,) or dict, default=None
        Divides the scores. For a :class:`~sklgp.MultiFidelityRegressor`, a dict may give the cost
        of each level.
    target : int, default=None
        The column of y, if there are several.

    Returns
    -------
    scores : ndarray of shape (n_candidates,)
        In the units of y squared. Higher is more informative.
    """
    surrogate = Target(model, target)
    rows = surrogate.prepare(X)
    costs = read_costs(surrogate, rows, cost)
    return reduction_at(surrogate, rows, reference_rows(surrogate, rows, reference)) / costs


def best_so_far(surrogate: Target, best: float | None) -> float:
    """Return `best`, or else the lowest fitted value, which noise cannot flatter."""
    if best is not None:
        if as_floats("best", best).ndim:
            raise ValueError(f"best must be one number, got {best!r}.")
        return surrogate.in_model_units(np.array([best], dtype=np.float64)).item()
    model = surrogate.model
    observed = model.y_train_.reshape(len(model.y_train_), -1)[:, surrogate.index]
    lowest = np.argsort(observed, kind="stable")[:_MAX_ROWS_FOR_BEST]
    rows = surrogate.of_interest(np.asarray(model.X_train_)[lowest])
    return float(surrogate.call("predict", rows).min())


def expected_improvement(
    model: Any, X: ArrayLike, best: float | None = None, *, target: int | None = None
) -> Floats:
    """Score candidates by how far the noise-free function is expected to fall below the best.

    It uses the model's own predictive distribution, which may be a mixture. To maximise, fit -y.

    Parameters
    ----------
    model : fitted sklgp estimator, bare or wrapped
        The surrogate.
    X : array-like of shape (n_candidates, n_features)
        The candidates.
    best : float, default=None
        The value to beat, in the units of y. None means the lowest predicted mean at the
        training rows.
    target : int, default=None
        The column of y, if there are several.

    Returns
    -------
    scores : ndarray of shape (n_candidates,)
        The mean of ``max(best - f(x), 0)``.
    """
    surrogate = Target(model, target)
    rows = surrogate.prepare(X)
    return surrogate.call(
        "predict_shortfall", rows, best_so_far(surrogate, best), include_noise=False
    )
