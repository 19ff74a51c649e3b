"""The sums over the rows that the variational bound needs of one grid's wavelets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._solvers.features import Sums
from sklgp._utils.parallel import Runner

from .basis import Basis, tiles
from .features import add_submatrix

# The levels beyond the finest count as white noise. Each has a quarter of the last one's variance.
TAIL = 1 / 3
# A batch is one task, of about a twentieth of a second.
_BATCH_ROWS = 16384


class Batch(NamedTuple):
    """Points in the box. `columns` holds the trend's terms, and then the target."""

    points: Floats
    columns: Floats
    precisions: Floats


def split_batches(points: Floats) -> list[Indices]:
    """Split rows into compact batches, whatever the number of workers."""
    return list(tiles(points, _BATCH_ROWS))


def _gram(basis: Basis, places: Indices, batch: Batch) -> Floats:
    out = np.zeros((len(places) + batch.columns.shape[1],) * 2)
    for _, active, block in basis.blocks(
        batch.points, places, batch.columns, np.sqrt(batch.precisions)
    ):
        add_submatrix(out, active, block @ block.T)
    return out


def _total(results: Iterator[Floats]) -> Floats:
    total = next(results)
    for result in results:
        total += result
    return total


def left_out(basis: Basis, kept: Indices) -> Floats:
    """Return the multiple of each feature's variance that the kept ones leave unexplained."""
    shares = np.ones(basis.size)
    shares[kept] = 0
    shares[basis.offsets[-2] :] += TAIL
    return shares


def sum_rows(
    basis: Basis, batches: list[Batch], runner: Runner, kept: Indices | tuple[Floats, int]
) -> Sums:
    """Sum over the batches, for the listed features or else the best so many at some variances."""
    tasks: list[tuple] = [(batch.points, batch.precisions) for batch in batches]
    plain, weighted = _total(runner.stream(basis.energies, tasks, "Choosing features"))
    if isinstance(kept, tuple):
        variances, n_kept = kept
        # Halfway between what a feature does for the error and for the bound.
        kept = _highest(variances * np.sqrt(plain * weighted), n_kept)
    tasks = [(basis, basis.places(kept), batch) for batch in batches]
    products = _total(runner.stream(_gram, tasks, "Summing features"))
    precisions = np.concatenate([batch.precisions for batch in batches])
    return Sums.from_products(kept, products, weighted * left_out(basis, kept), precisions)


def _highest(scores: Floats, count: int) -> Indices:
    useful = np.flatnonzero(scores > 0)
    # On a grid many features tie, and rounding errors must not decide between them.
    ranks = np.argsort(-np.round(np.log(scores[useful]), 2), kind="stable")
    return np.sort(useful[ranks[:count]])
