"""Space-filling subsets of candidates, which need no measurements."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel, Matern

from sklgp._adapters.frames import as_input, frame_columns
from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import model_with
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_checks import check_kernel
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._data.inputs import read_table
from sklgp._solvers.dense import DenseKriging
from sklgp._utils.parallel import batches
from sklgp._utils.validation import check_output_size

from ._batch import check_batch_size

# The search keeps one row of a Cholesky factor for each point, and its time grows as their square.
_MAX_POINTS = 5000
# A share of the variance, added as noise so that repeated rows leave the matrix invertible.
_NUGGET = 1e-6


def _unit_scaled(candidates: Floats, existing: Floats) -> tuple[Floats, Floats]:
    """Put the candidates' box on the unit cube. Columns that are constant there drop out."""
    spread = np.ptp(candidates, axis=0)
    factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return (candidates - candidates[0]) * factor, (existing - candidates[0]) * factor


def _greedy(candidates: Floats, existing: Floats, n: int, kernel: Kernel | None) -> Indices:
    """Add the candidate of largest variance given all before it, which most raises log det K.

    This is a pivoted Cholesky factorisation, in which the existing rows are the first pivots.
    """
    size = len(existing) + n
    if size > _MAX_POINTS:
        raise ValueError(
            f"n and the existing rows come to {size:,}, above the limit of {_MAX_POINTS:,}."
        )
    check_output_size("The search", size * len(candidates), "Offer fewer candidates.")
    if kernel is None:
        candidates, existing = _unit_scaled(candidates, existing)
        n_dims = max(int(np.count_nonzero(np.ptp(candidates, axis=0))), 1)
        # About half the final spacing: a longer range pushes the points to the boundary.
        kernel = Matern(0.5 * size ** (-1 / n_dims))
    covariance = kernel_form(kernel, candidates).covariance()
    variance = np.array(covariance.variance(candidates))
    # Row i holds each candidate's covariance with point i, given the points before i, over the
    # standard deviation of point i.
    factor = np.empty((size, len(candidates)))
    noise = covariance.noise(candidates) + _NUGGET * variance + 1e-300
    if len(existing):
        existing_noise = covariance.noise(existing) + _NUGGET * covariance.variance(existing)
        dense = DenseKriging(covariance, existing, np.empty((len(existing), 0)), existing_noise)
        # Roughly, a kernel value for each existing row and then a triangular solve.
        cost_per_candidate = len(existing) * (100 + len(existing) / 20)
        for part in batches(len(candidates), cost_per_candidate):
            cross = covariance.cross(existing, candidates[part])
            solved = dense.whiten(cross.T)
            factor[: len(existing), part] = solved
            variance[part] -= np.einsum("ij,ij->j", solved, solved)
    picks = []
    for step in range(len(existing), size):
        pick = (variance + noise).argmax()
        picks.append(pick)
        prior = covariance.cross(candidates[[pick]], candidates)[0]
        column = prior - factor[:step, pick] @ factor[:step]
        factor[step] = column / np.sqrt(max(variance[pick], 0) + noise[pick])
        variance = variance - factor[step] ** 2
        variance[pick] = -np.inf
    return np.array(picks, dtype=np.intp)


def d_optimal(
    candidates: ArrayLike,
    n: int,
    *,
    existing: ArrayLike | None = None,
    kernel: Kernel | None = None,
) -> Indices:
    """Choose candidates that greedily maximise the determinant of their covariance.

    Parameters
    ----------
    candidates : array-like of shape (n_candidates, n_features)
        Where measurements are possible.
    n : int
        How many to choose. With the existing rows, at most 5,000.
    existing : array-like of shape (n_existing, n_features), default=None
        Rows that are already in the design, and so are kept away from.
    kernel : scikit-learn kernel, default=None
        None is a Matern kernel on the candidates' bounding box, so units do not matter.

    Returns
    -------
    indices : ndarray of shape (n,)
        Distinct rows of `candidates`, in the order of choice.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp.design import d_optimal
    >>> np.sort(d_optimal(np.arange(9)[:, None], 3))
    array([0, 4, 8])
    """
    table = read_table("candidates", candidates)
    check_batch_size(n, len(table), _MAX_POINTS)
    known = table[:0]
    if existing is not None:
        known = read_table("existing", existing, ensure_min_samples=0)
        if known.shape[1] != table.shape[1]:
            raise ValueError(
                f"existing has {known.shape[1]} columns, and candidates {table.shape[1]}."
            )
        names = frame_columns(candidates)
        if names is not None and frame_columns(existing) not in (None, names):
            raise ValueError(f"existing must have the columns {names}, in that order.")
    if kernel is not None:
        check_kernel(kernel, table, on_sphere=False)
    return _greedy(table, known, n, kernel)


def _as_numbers(table: np.ndarray, categories: list[np.ndarray | None]) -> Floats:
    """Replace each categorical column by indicator columns."""
    columns = [
        column if labels is None else column[:, None] == labels
        for column, labels in zip(table.T, categories, strict=True)
    ]
    return np.ascontiguousarray(np.column_stack(columns), dtype=np.float64)


def _apportion(n: int, sizes: Indices) -> Indices:
    """Split n in proportion to the sizes, by the method of largest remainders."""
    quotas, remainders = np.divmod(n * sizes, sizes.sum())
    n_left = n - quotas.sum()
    largest_first = np.argsort(-remainders, kind="stable")
    quotas[largest_first[:n_left]] += 1
    return quotas


def treed_d_optimal(
    model: Any, candidates: ArrayLike, n: int, *, target: int | None = None
) -> Indices:
    """Choose a :func:`d_optimal` design within each leaf of a treed model's most probable tree.

    Leaves get new points in proportion to their candidates, away from their training rows.

    Parameters
    ----------
    model : fitted TreedGPRegressor, bare or wrapped
        Gives the partition.
    candidates : array-like of shape (n_candidates, n_features)
        Where measurements are possible.
    n : int
        How many to choose in all. A leaf's share and its training rows must not exceed 5,000.
    target : int, default=None
        The column of y, if there are several.

    Returns
    -------
    indices : ndarray of shape (n,)
        Distinct rows of `candidates`, leaf by leaf.
    """
    treed = model_with(model, "tree_", "TreedGPRegressor")
    surrogate = Target(model, target)
    rows = surrogate.prepare(candidates)
    check_batch_size(n, len(rows), _MAX_POINTS)
    leaves = treed.apply(as_input(treed, rows), surrogate.index)
    training_leaves = treed.apply(as_input(treed, treed.X_train_), surrogate.index)
    table = _as_numbers(np.concatenate([rows, treed.X_train_]), treed.categories_)
    offered = table[: len(leaves)]
    training = table[len(leaves) :]

    labels, sizes = np.unique(leaves, return_counts=True)
    picks = []
    for label, quota in zip(labels, _apportion(n, sizes), strict=True):
        if quota == 0:
            continue
        inside = np.flatnonzero(leaves == label)
        chosen = _greedy(offered[inside], training[training_leaves == label], quota, None)
        picks.append(inside[chosen])
    return np.concatenate(picks)
