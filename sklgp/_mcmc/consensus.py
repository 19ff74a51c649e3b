"""One partition that stands for all the draws (Dahl, 2006)."""

import numpy as np

from sklgp._core.typing import Floats, Indices

# Shares of pairs are known well enough from so many rows, and from so many other draws.
_MOST_ROWS = 2000
_MOST_DRAWS = 100


def _shared_rows(first: Indices, second: Indices) -> Floats:
    """Count the rows that each group of one partition shares with each group of another."""
    width = int(second.max()) + 1
    pairs = first.astype(np.intp) * width + second
    counts = np.bincount(pairs, minlength=(int(first.max()) + 1) * width)
    return counts.reshape(-1, width).astype(np.float64)


def most_typical(labels: Indices) -> int:
    """Return the draw that is nearest to the mean co-clustering matrix, which is never formed.

    `labels` has shape (draws, rows). The squared distance is the draw's number of pairs, less
    twice the mean number that it shares with another draw, plus a constant.
    """
    sample = labels[:, :: -(-labels.shape[1] // _MOST_ROWS)]
    step = -(-len(sample) // _MOST_DRAWS)
    judged = sample[::step]
    pairs = np.array([[np.sum(_shared_rows(a, b) ** 2) for b in judged] for a in judged])
    return step * int((np.diag(pairs) - 2 * pairs.mean(axis=1)).argmin())


def group_certainty(typical: Indices, labels: Indices) -> Floats:
    """Return the mean probability that two rows of each of a partition's groups are together."""
    sizes = np.bincount(typical)
    together = np.mean([np.sum(_shared_rows(typical, one) ** 2, axis=1) for one in labels], axis=0)
    return np.divide(
        together - sizes, sizes * (sizes - 1), out=np.ones(len(sizes)), where=sizes > 1
    )


def counterparts(typical: Indices, labels: Indices) -> Floats:
    """Return the share of each of a draw's groups that lies in each of the typical ones."""
    shared = _shared_rows(labels, typical)
    return shared / shared.sum(axis=1, keepdims=True)


def largest_first(labels: Indices) -> Indices:
    """Return each group's new number, if they are numbered from the one with the most rows."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
