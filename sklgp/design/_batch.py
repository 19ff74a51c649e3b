"""Batches of candidates whose members do not repeat each other."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklgp._adapters.target import Target
from sklgp._core.typing import Floats, Indices, Seed
from sklgp._utils.validation import check_count, check_option

from ._scores import (
    BLOCK,
    Cost,
    best_so_far,
    mean_reduction,
    read_costs,
    reduction_at,
    reference_rows,
    thinned,
)

# Each pick updates a covariance or a table of draws over the whole shortlist.
MAX_BATCH = 1000
# The covariance among this many candidates takes 32 MB.
_SHORTLIST_SIZE = 2000
# The Monte Carlo error of a mean improvement is then about 2% of the draws' standard deviation.
_N_DRAWS = 2000


def check_batch_size(n: int, n_candidates: int, limit: int) -> None:
    """Require a batch that the candidates can fill."""
    check_count("n", n, 1)
    if n > min(n_candidates, limit):
        raise ValueError(
            f"n={n:,} exceeds the {n_candidates:,} candidates, or the limit of {limit:,}."
        )


def _shortlist(scores: Floats) -> Indices:
    """Keep the best candidates, and a sample of the rest, as the best tend to crowd together."""
    order = np.argsort(-scores, kind="stable")
    half = _SHORTLIST_SIZE // 2
    best = order[:half]
    others = thinned(order[half:], half)
    return np.sort(np.concatenate([best, others]))


def _pick_by_variance(
    covariance: Floats, noise: Floats, reference: slice | None, n: int, costs: Floats | float = 1.0
) -> list[int]:
    """Pick greedily, and condition the covariance on each pick. It is overwritten.

    The candidates come first in `covariance`. `reference` selects the columns whose variance is to
    fall (ALC). With None, the candidate of largest variance wins (ALM).
    """
    n_candidates = len(noise)
    picks: list[int] = []
    covariance = covariance[:n_candidates]
    # Rounding in the updates can take a variance to zero or below.
    floor = 1e-12 * np.diag(covariance) + 1e-300
    for _ in range(n):
        variance = np.maximum(np.diag(covariance), floor)
        if reference is None:
            scores = variance.copy()
        else:
            scores = mean_reduction(covariance[:, reference], variance + noise) / costs
        scores[picks] = -1
        pick = int(scores.argmax())
        picks.append(pick)
        column = covariance[pick] / np.sqrt(variance[pick] + noise[pick])
        covariance -= np.outer(column[:n_candidates], column)
    return picks


def _pick_by_improvement(improvements: Floats, scores: Floats, n: int) -> list[int]:
    """Pick greedily for the best improvement in the batch, given (candidates, joint draws)."""
    picks = [int(scores.argmax())]
    while len(picks) < n:
        # In each draw, only what a candidate adds to the picks so far still counts.
        improvements = np.maximum(improvements - improvements[picks[-1]], 0)
        # Once no draw gains, the candidates' own scores decide.
        gains = improvements.mean(axis=1) if improvements.any() else scores.copy()
        gains[picks] = -1
        picks.append(int(gains.argmax()))
    return picks


def _improvement_batch(
    surrogate: Target, rows: Floats, n: int, best: float, random_state: Seed
) -> Indices:
    """Return the batch for "ei"."""
    scores = surrogate.call("predict_shortfall", rows, best, include_noise=False)
    if n == 1:
        return scores.argmax(keepdims=True)
    pool = _shortlist(scores)
    draws = surrogate.call("sample_y", rows[pool], _N_DRAWS, random_state, include_noise=False)
    improvements = np.maximum(best - draws, 0)
    return pool[_pick_by_improvement(improvements, scores[pool], n)]


def _variance_batch(surrogate: Target, rows: Floats, n: int) -> Indices:
    """Return the batch for "alm"."""
    pool = np.arange(len(rows))
    if len(rows) > _SHORTLIST_SIZE:
        _, std = surrogate.call("predict", rows, return_std=True, include_noise=False)
        pool = _shortlist(std)
    noise = surrogate.measurement_noise(rows[pool])
    return pool[_pick_by_variance(surrogate.covariance(rows[pool]), noise, None, n)]


def _reduction_batch(
    surrogate: Target, rows: Floats, n: int, reference: Floats, costs: Floats
) -> Indices:
    """Return the batch for "alc"."""
    pool = np.arange(len(rows))
    if len(rows) > _SHORTLIST_SIZE:
        pool = _shortlist(reduction_at(surrogate, rows, reference) / costs)
    if reference is rows:
        joined = rows[pool]
        reference_columns = slice(None)
    else:
        joined = np.concatenate([rows[pool], reference])
        reference_columns = slice(len(pool), None)
    noise = surrogate.measurement_noise(rows[pool])
    covariance = surrogate.covariance(joined)
    return pool[_pick_by_variance(covariance, noise, reference_columns, n, costs[pool])]


def select_batch(
    model: Any,
    candidates: ArrayLike,
    n: int,
    criterion: str = "alc",
    *,
    reference: ArrayLike | None = None,
    cost: Cost = None,
    best: float | None = None,
    target: int | None = None,
    random_state: Seed = 0,
) -> Indices:
    """Choose several candidates to measure together, each given the ones chosen before it.

    The top scores alone would crowd one spot. Of more than 2,000 candidates, the 1,000 best and
    1,000 others are considered.

    Parameters
    ----------
    model : fitted sklgp estimator, bare or wrapped
        The surrogate.
    candidates : array-like of shape (n_candidates, n_features)
        Where measurements are possible.
    n : int
        The size of the batch, at most 1,000.
    criterion : {"alc", "alm", "ei"}, default="alc"
        :func:`variance_reduction`, the noise-free :func:`predictive_variance`, or the
        :func:`expected_improvement` of the batch's best member.
    reference : array-like of shape (n_reference, n_features), default=None
        For "alc": where the variance matters. At most 1,500 rows of it are used.
    cost : array-like of shape (n_candidates,) or dict, default=None
        For "alc": each pick is the best for its cost. For a
        :class:`~sklgp.MultiFidelityRegressor`, a dict may give the cost of each level.
    best : float, default=None
        For "ei": the value to beat.
    target : int, default=None
        The column of y, if there are several.
    random_state : int, RandomState, Generator or None, default=0
        For "ei": seeds the joint draws.

    Returns
    -------
    indices : ndarray of shape (n,)
        Distinct rows of `candidates`, in the order of choice.
    """
    check_option("criterion", criterion, ("alc", "alm", "ei"))
    if (reference is not None and criterion != "alc") or (best is not None and criterion != "ei"):
        raise ValueError('reference needs criterion="alc", and best needs criterion="ei".')
    if cost is not None and criterion != "alc":
        raise ValueError('cost needs criterion="alc".')
    surrogate = Target(model, target)
    rows = surrogate.prepare(candidates)
    check_batch_size(n, len(rows), MAX_BATCH)

    if criterion == "ei":
        return _improvement_batch(surrogate, rows, n, best_so_far(surrogate, best), random_state)
    if criterion == "alm":
        return _variance_batch(surrogate, rows, n)
    costs = read_costs(surrogate, rows, cost)
    matters = thinned(reference_rows(surrogate, rows, reference), BLOCK)
    return _reduction_batch(surrogate, rows, n, matters, costs)
