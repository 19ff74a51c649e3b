"""Batches of queries that lie close together, so that few tiles are factorised more than once."""

from collections.abc import Callable, Iterator

import numpy as np

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Indices
from sklgp._data.columns import Rows
from sklgp._predictive.marginals import Marginals
from sklgp._solvers.tiles import TileKriging
from sklgp._utils.parallel import TASK_COST, Runner

# So many numbers are gathered before any is handed on, which bounds the memory.
_MOST_GATHERED = 2_000_000
# A larger batch has fewer tiles on its border, and a smaller one keeps its arrays in cache.
_BATCH_ROWS = (256, 32768)


def _compact_groups(solver: TileKriging, rows: Rows, cost: float) -> list[Indices]:
    n_rows = len(rows.points)
    tiles_per_row = min(solver.tiling.n_tiles / n_rows, 2)
    own_cost = cost + tiles_per_row * solver.covariance.cost(solver.n_neighbors)
    size = int(np.clip(2 * TASK_COST / own_cost, *_BATCH_ROWS))
    if n_rows <= size:
        return [np.arange(n_rows)]
    return KDTree(solver.search.embed(rows.points), size).leaves()


def stream_by_tile(
    solver: TileKriging,
    predict: Callable[[Rows], Marginals],
    rows: Rows,
    cost: float,
    runner: Runner,
) -> Iterator[Marginals]:
    """Yield the distributions of consecutive runs of rows, each of which has one component."""
    step = max(_MOST_GATHERED // solver.values.shape[1], _BATCH_ROWS[0])
    for start in range(0, len(rows.points), step):
        own = rows.take(slice(start, start + step))
        groups = _compact_groups(solver, own, cost)
        found = runner.stream(predict, [(own.take(group),) for group in groups], "Predicting")
        gathered = None
        for marginals, group in zip(found, groups, strict=True):
            if gathered is None:
                gathered = np.empty((2, 1, len(own.points), marginals.location.shape[2]))
            gathered[0, 0, group] = marginals.location[0]
            gathered[1, 0, group] = marginals.std[0]
        assert gathered is not None
        for first in range(0, len(own.points), _BATCH_ROWS[1]):
            yield Marginals(*gathered[:, :, first : first + _BATCH_ROWS[1]])
