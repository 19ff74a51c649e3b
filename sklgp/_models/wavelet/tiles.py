"""Compact groups of rows. The rows of one group meet nearly the same wavelets."""

from collections.abc import Iterator

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import stop_if_cancelled

from .halving import split_level

# A tile's features are held as one dense block. Larger tiles meet more features each, and smaller
# ones spend their time in gathering.
TILE_ROWS = 384
# A batch of tiles is one task. Its size is fixed, so that sums do not depend on `n_jobs`.
BATCH_ROWS = 16384


def tiles(places: Floats, max_rows: int = TILE_ROWS) -> Iterator[Indices]:
    """Yield the rows in each leaf of a balanced kd-tree."""
    n_rows, n_axes = places.shape
    # The fewest halvings that leave at most `max_rows` in a leaf.
    depth = ((n_rows - 1) // max_rows).bit_length()
    n_leaves = 2**depth
    order = np.arange(n_rows, dtype=np.uint64)
    boxes = np.empty((2 * n_leaves - 1, 2, n_axes))
    for level in range(depth + 1):
        split_level(places, level, order, boxes)
    edges = np.arange(1, n_leaves) * n_rows // n_leaves
    for rows in np.split(order.view(np.intp), edges):
        stop_if_cancelled()
        if len(rows):
            yield rows


def split_batches(places: Floats) -> list[Indices]:
    """Return the rows of each batch."""
    return list(tiles(places, BATCH_ROWS))
