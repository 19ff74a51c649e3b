"""An order of the rows, and groups in it, from which any region reads off its Vecchia blocks.

The rows come in random order, and are cut into generations that double in size. Each generation
is sorted into compact groups. So the rows up to the end of a generation are a random sample, early
groups measure long distances, and late ones short distances.
"""

import math
from typing import NamedTuple

import numpy as np

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import batches, stop_if_cancelled

# A block is a group and the rows that it is conditioned on. Its 64 rows share one factorisation.
GROUP_SIZE = 16
_N_GIVEN = 48
# A region keeps only the candidates that it holds, so there must be some to spare.
_N_CANDIDATES = 192
# Each member lists so many earlier rows, which is enough to fill a block even if all lists agree.
_N_NEAREST = 64
# Widths that agree to so many decimals are equal, so that a change of units picks the same column.
_WIDTH_DECIMALS = 6


class Grouping(NamedTuple):
    """Each row's group, and each group's earlier rows, nearest first and padded with -1."""

    groups: Indices
    candidates: Indices
    n_given: int

    @classmethod
    def unused(cls, n_rows: int) -> "Grouping":
        """Return groups for regions that need none."""
        return cls(np.arange(n_rows), np.empty((0, 0), dtype=np.intp), 0)


def _generations(n_rows: int) -> list[Indices]:
    """Cut the rows into one group's worth, and then runs as long as all before them."""
    starts = []
    start = GROUP_SIZE
    while start < n_rows:
        starts.append(start)
        start *= 2
    return np.split(np.arange(n_rows), starts)


def _compact_order(points: Floats, rows: Indices) -> Indices:
    """Order rows so that each group is compact, by halving them along their widest column."""
    if len(rows) <= GROUP_SIZE:
        return rows
    widest = np.ptp(points[rows], axis=0).round(_WIDTH_DECIMALS).argmax()
    rows = rows[np.argsort(points[rows, widest], kind="stable")]
    half = GROUP_SIZE * math.ceil(len(rows) / (2 * GROUP_SIZE))
    return np.append(_compact_order(points, rows[:half]), _compact_order(points, rows[half:]))


def _merge_neighbors(nearest: Indices) -> Indices:
    """List every member's nearest row, then every member's second nearest, and so on, each once."""
    by_rank = nearest.T.ravel()
    _, first_places = np.unique(by_rank, return_index=True)
    distinct = by_rank[np.sort(first_places)]
    return distinct[distinct >= 0]


def group_rows(points: Floats) -> tuple[Indices, Grouping]:
    """Return a new order for rows that are in random order, and the groups in the new order."""
    n_rows, n_columns = points.shape
    order = np.concatenate([_compact_order(points, rows) for rows in _generations(n_rows)])
    points = points[order]
    groups = np.arange(n_rows) // GROUP_SIZE
    n_groups = groups[-1] + 1
    tree = KDTree(points)
    candidates = np.full((n_groups, _N_CANDIDATES), -1, dtype=np.intp)
    # Batches only set how soon Ctrl-C is noticed. At worst, a search visits every row.
    group_cost = GROUP_SIZE * n_columns * min(n_rows, 10**5)
    for part in batches(n_groups, group_cost, max_rows=64):
        stop_if_cancelled()
        rows = slice(part.start * GROUP_SIZE, part.stop * GROUP_SIZE)
        nearest = tree.query(points[rows], _N_NEAREST, before=groups[rows] * GROUP_SIZE)
        for place, group in enumerate(range(part.start, part.stop)):
            members = slice(place * GROUP_SIZE, (place + 1) * GROUP_SIZE)
            listed = _merge_neighbors(nearest[members])[:_N_CANDIDATES]
            candidates[group, : len(listed)] = listed
    return order, Grouping(groups, candidates, _N_GIVEN)
