"""All that the model needs of the rows: the products of the bumps, the trend's terms and y."""

import numpy as np
from scipy import sparse

from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._utils.parallel import batches, stop_if_cancelled

from .knots import Knots

# Bumps that meet keep an entry even where no row lies, as a query there needs their covariance.
_PLACEHOLDER = 1e-200
# The multiply-adds that one entry of a sparse product is worth.
_SPARSE_COST = 10


def sparse_rows(columns: np.ndarray, values: Floats, width: int) -> sparse.csr_array:
    """Return the matrix that has equally many entries in every row."""
    starts = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), width))


def _on_finest(
    knots: Knots, places: Floats, values: Floats, roots: Floats
) -> tuple[sparse.csr_array, Floats]:
    level = knots.n_levels - 1
    gram = _PLACEHOLDER * knots.overlaps(level)
    moments = np.zeros((gram.shape[0], values.shape[1]))
    # Rows that are taken in order along the first axis touch only a strip of the knots.
    order = np.argsort(places[:, 0], kind="stable")
    for part in batches(len(order), _SPARSE_COST * (knots.degree + 1) ** (2 * places.shape[1])):
        stop_if_cancelled()
        rows = order[part]
        indices, bumps = knots.bumps(places[rows], level)
        design = sparse_rows(knots.flat(indices, level)[0], bumps * roots[rows, None], len(moments))
        gram = gram + design.T.tocsr() @ design
        moments += design.T @ values[rows]
    return gram, moments


def upper_products(
    knots: Knots, places: Floats, values: Floats, precisions: Floats
) -> sparse.csr_array:
    """Return the weighted products of the knots' bumps and then of the columns of `values`."""
    roots = np.sqrt(precisions)
    values = values * roots[:, None]
    gram, moments = _on_finest(knots, places, values, roots)
    extra = len(knots) + np.arange(values.shape[1])
    pieces = [(extra, extra, sparse.coo_array(np.triu(values.T @ values + _PLACEHOLDER)))]
    # These are the products of the present level with itself, and with each finer one.
    blocks = [gram]
    for level in reversed(knots.levels):
        stop_if_cancelled()
        own = knots.numbers[level]
        pieces.append((own, extra, sparse.coo_array(moments)))
        for finer, block in enumerate(blocks, start=level):
            pieces.append(
                (own, knots.numbers[finer], sparse.triu(block) if finer == level else block)
            )
        if level:
            coarsen = knots.refinement(level - 1).T.tocsr()
            blocks = [coarsen @ block for block in blocks]
            blocks.insert(0, blocks[0] @ coarsen.T)
            moments = coarsen @ moments

    entries = []
    for left, right, block in pieces:
        block = block.tocoo()
        first, second = left[block.row].astype(np.intc), right[block.col].astype(np.intc)
        entries.append((block.data, np.minimum(first, second), np.maximum(first, second)))
    data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    # The levels are collinear, and rounding must not make their products indefinite.
    data[rows == columns] *= 1 + RELATIVE_NOISE_FLOOR
    return sparse.csr_array((data, (rows, columns)), shape=(extra[-1] + 1,) * 2)
