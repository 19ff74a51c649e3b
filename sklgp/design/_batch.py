"""Batches of candidates whose members do not repeat each other."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklgp._adapters.target import Target
from sklgp._core.typing import Floats, Indices, Seed
from sklgp._utils.validation import check_count, check_option

from ._scores import BLOCK, best_so_far, mean_reduction, reduction_at, thinned

MAX_BATCH = 1000
_POOL = 2000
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
    return np.sort(np.r_[order[: _POOL // 2], thinned(order[_POOL // 2 :], _POOL // 2)])


def _by_variance(covariance: Floats, noise: Floats, reference: slice | None, n: int) -> list[int]:
    """Pick greedily, conditioning the covariance on each pick. Candidates come first in it."""
    picks: list[int] = []
    covariance = covariance[: len(noise)]
    floor = 1e-12 * np.diag(covariance) + 1e-300
    for _ in range(n):
        variance = np.maximum(np.diag(covariance), floor)
        if reference is None:
            scores = variance.copy()
        else:
            scores = mean_reduction(covariance[:, reference], variance + noise)
        scores[picks] = -1
        picks.append(pick := int(scores.argmax()))
        column = covariance[pick] / np.sqrt(variance[pick] + noise[pick])
        covariance -= np.outer(column[: len(noise)], column)
    return picks


def _by_improvement(improvements: Floats, scores: Floats, n: int) -> list[int]:
    """Pick greedily for the best improvement of the whole batch, over joint draws."""
    picks = [int(scores.argmax())]
    while len(picks) < n:
        improvements = np.maximum(improvements - improvements[picks[-1]], 0)
        # Once no draw gains, the candidates' own scores decide.
        gains = improvements.mean(axis=1) if improvements.any() else scores.copy()
        gains[picks] = -1
        picks.append(int(gains.argmax()))
    return picks


def select_batch(
    model: Any,
    candidates: ArrayLike,
    n: int,
    criterion: str = "alc",
    *,
    reference: ArrayLike | None = None,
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
    surrogate = Target(model, target)
    rows = surrogate.prepare(candidates)
    check_batch_size(n, len(rows), MAX_BATCH)

    if criterion == "ei":
        best = best_so_far(surrogate, best)
        scores = surrogate.call("predict_shortfall", rows, best, include_noise=False)
        if n == 1:
            return scores.argmax(keepdims=True)
        pool = _shortlist(scores)
        draws = surrogate.call("sample_y", rows[pool], _N_DRAWS, random_state, include_noise=False)
        return pool[_by_improvement(np.maximum(best - draws, 0), scores[pool], n)]

    matters = thinned(rows if reference is None else surrogate.prepare(reference), BLOCK)
    pool = np.arange(len(rows))
    if len(rows) > _POOL and criterion == "alc":
        pool = _shortlist(reduction_at(surrogate, rows, matters))
    elif len(rows) > _POOL:
        pool = _shortlist(surrogate.call("predict", rows, return_std=True, include_noise=False)[1])
    joined = rows[pool]
    columns = slice(None) if criterion == "alc" else None
    if criterion == "alc" and matters is not rows:
        joined = np.concatenate([joined, matters])
        columns = slice(len(pool), None)
    noise = surrogate.measurement_noise(rows[pool])
    return pool[_by_variance(surrogate.covariance(joined), noise, columns, n)]
