"""Rows that carry no information: mere copies, and those that a huge known noise masks."""

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices

from .labels import first_rows, label_rows

# Continuous values never tie, and a tenth of the rows is more than rounding ties.
_DISTINCT_SHARE = 0.9
# A masked row's noise variance is this many times the whole variance of any other row.
_MASK_RATIO = 1e4
# With fewer other rows, their variance is too uncertain to measure the mask by.
_MIN_UNMASKED = 5
# Any large odd number mixes the bits.
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def _undo_single_precision(table: Floats) -> Floats:
    """Give each row that is exactly another's rounding to float32 that other row's values."""
    with np.errstate(over="ignore"):
        rounded = table.astype(np.float32)
    is_rounded = (rounded == table).all(axis=1)
    if is_rounded.all() or not is_rounded.any():
        return table
    labels = label_rows(rounded)
    precise = np.full(labels.max() + 1, -1)
    precise[labels[~is_rounded]] = np.flatnonzero(~is_rounded)
    has_source = is_rounded & (precise[labels] >= 0)
    return table[np.where(has_source, precise[labels], np.arange(len(table)))]


def _surely_distinct(X: Floats) -> bool:
    """Say whether no two rows agree even in single precision, by one sort of their hashes."""
    hashes = np.zeros(len(X), dtype=np.uint64)
    for column in X.T:
        with np.errstate(over="ignore"):
            hashes += (column.astype(np.float32) + 0).view(np.uint32)
        hashes *= _HASH_FACTOR
    hashes.sort()
    return bool((hashes[1:] != hashes[:-1]).all())


def originals(X: Floats, y: Floats, noise: Floats) -> Indices:
    """Return, for each row, an earlier row of which it is a mere copy, or else itself.

    Taken as replicates, copies would prove that there is no noise. They are kept where chance
    explains them: most repeated inputs differ in y; or some do, and y takes the same few values
    elsewhere too, as counts do.
    """
    if _surely_distinct(X):
        return np.arange(len(X))
    X, y = np.hsplit(_undo_single_precision(np.hstack([X, y])), [X.shape[1]])
    inputs = label_rows(X)
    if inputs.max() == len(X) - 1:
        return np.arange(len(X))
    labels = label_rows(np.column_stack([inputs, y, noise]))
    first = first_rows(labels)
    is_varied = np.bincount(inputs[first]) > 1
    n_repeated = (np.bincount(inputs) > 1).sum()
    is_discrete = label_rows(y[first]).max() + 1 < _DISTINCT_SHARE * len(first)
    if 2 * is_varied.sum() > n_repeated or (is_varied.any() and is_discrete):
        return np.arange(len(X))

    # Where y varies, ties may be honest. Only the copies that the table has elsewhere go.
    counts = np.bincount(labels)
    may_tie = is_varied[inputs[first]]
    n_kept = np.where(may_tie, np.ceil(counts / np.median(counts[~may_tie])), 1).astype(np.intp)
    order = np.argsort(labels, kind="stable")
    starts = np.cumsum(counts) - counts
    ranks = np.argsort(order) - starts[labels]
    return order[starts[labels] + ranks % n_kept[labels]]


def masked(y: Floats, noise: Floats) -> NDArray[np.bool_]:
    """Mark the rows of one target whose known noise is of another order than all the others'.

    Together they must say less than one of the other rows does.
    """
    order = np.argsort(noise, kind="stable")
    variances = noise[order]
    values = y[order] - y[order[0]]
    counts = np.arange(1, len(y) + 1)
    with np.errstate(all="ignore"):
        spreads = np.cumsum(values**2) / counts - (np.cumsum(values) / counts) ** 2
        whole = (spreads + variances)[:-1]
        later_precision = np.cumsum(1 / variances[::-1])[::-1][1:]
        is_step = (variances[1:] > _MASK_RATIO * whole) & (whole * later_precision < 1)
    steps = np.flatnonzero(is_step & (spreads[:-1] > 0) & (counts[:-1] >= _MIN_UNMASKED))
    return noise > variances[steps[0]] if len(steps) else np.zeros(len(y), dtype=bool)


def informative_rows(
    X: Floats | None, y: Floats, alpha: Floats, noise: Floats
) -> tuple[Indices, Indices]:
    """Return the rows to keep, and for every row the place of the one that stands for it, or -1.

    Without X, copies stay.
    """
    rows = np.arange(len(y))
    if noise.any():
        by_target = map(masked, y.T, np.broadcast_to(noise, y.shape).T)
        rows = np.flatnonzero(~np.all(list(by_target), axis=0))
    sources = None
    if X is not None:
        tables = (X, y, np.hstack([alpha, noise]))
        sources = originals(*(tables if len(rows) == len(y) else (one[rows] for one in tables)))
    if len(rows) == len(y) and (sources is None or np.array_equal(sources, rows)):
        return rows, rows
    positions = np.full(len(y), -1)
    kept, positions[rows] = np.unique(
        rows if sources is None else rows[sources], return_inverse=True
    )
    return kept, positions
