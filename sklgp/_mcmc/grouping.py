"""An order of the rows, and groups in it, from which any leaf reads off its Vecchia blocks.

The rows come in random order, and are cut into generations that double in size. Each generation
is sorted into compact groups. So the rows up to the end of a generation are a random sample, early
groups measure long distances, and late ones short distances.
"""

from typing import NamedTuple

import numpy as np

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import batches, stop_if_cancelled

GROUP_SIZE = 16
_N_GIVEN = 48
# A leaf keeps only the candidates that it holds, so there must be some to spare.
_N_CANDIDATES = 192
_N_NEAREST = 64


class Grouping(NamedTuple):
    """Each row's group, and each group's earlier rows, nearest first and padded with -1."""

    groups: Indices
    candidates: Indices
    n_given: int

    @classmethod
    def unused(cls, n_rows: int) -> "Grouping":
        """Return groups for leaves that need none."""
        return cls(np.arange(n_rows), np.empty((0, 0), dtype=np.intp), 0)


def _compact_groups(points: Floats, rows: Indices) -> list[Indices]:
    if len(rows) <= GROUP_SIZE:
        return [rows]
    own = points[rows]
    rows = rows[np.argsort(own[:, np.ptp(own, axis=0).round(6).argmax()], kind="stable")]
    half = -(-len(rows) // (2 * GROUP_SIZE)) * GROUP_SIZE
    return _compact_groups(points, rows[:half]) + _compact_groups(points, rows[half:])


def group_rows(points: Floats) -> tuple[Indices, Grouping]:
    """Return a new order for rows that are in random order, and the groups in the new order."""
    n_rows = len(points)
    edges = [0, *(GROUP_SIZE << k for k in range(((n_rows - 1) // GROUP_SIZE).bit_length()))]
    generations = map(np.arange, edges, [*edges[1:], n_rows])
    order = np.concatenate([rows for one in generations for rows in _compact_groups(points, one)])
    points = points[order]
    groups = np.arange(n_rows) // GROUP_SIZE
    tree = KDTree(points)
    candidates = np.full((groups[-1] + 1, _N_CANDIDATES), -1, dtype=np.intp)
    for part in batches(len(candidates), GROUP_SIZE * points.shape[1] * min(n_rows, 10**5), 64):
        stop_if_cancelled()
        rows = slice(part.start * GROUP_SIZE, part.stop * GROUP_SIZE)
        nearest = tree.query(points[rows], _N_NEAREST, before=groups[rows] * GROUP_SIZE)
        for place, group in enumerate(range(part.start, part.stop)):
            # Every member's nearest row, then every member's second nearest, and so on.
            listed = nearest[place * GROUP_SIZE : (place + 1) * GROUP_SIZE].T.ravel()
            listed = listed[np.sort(np.unique(listed, return_index=True)[1])]
            listed = listed[listed >= 0][:_N_CANDIDATES]
            candidates[group, : len(listed)] = listed
    return order, Grouping(groups, candidates, _N_GIVEN)
