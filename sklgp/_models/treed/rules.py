"""A tree's splits in the user's columns and units, and the rows that they send to each node."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices

from .split_columns import SplitColumns
from .state import LEFT, RIGHT, State


class Rules(NamedTuple):
    """A tree in preorder. A leaf has -1 for its children and its feature.

    A rule on a category has a NaN threshold. Its row of `goes_left` has an entry per code, and a
    last one for categories that the fit did not see.
    """

    left: Indices
    right: Indices
    feature: Indices
    threshold: Floats
    goes_left: NDArray[np.bool_]

    def descend(self, table: Floats) -> Iterator[tuple[int, Indices]]:
        """Yield each node that rows reach, in preorder, with those rows in ascending order."""
        pending = [(0, np.arange(len(table)))]
        while pending:
            node, rows = pending.pop()
            yield node, rows
            if self.left[node] >= 0:
                values = table[rows, self.feature[node]]
                if np.isnan(self.threshold[node]):
                    is_left = self.goes_left[node, values.astype(np.intp)]
                else:
                    is_left = values <= self.threshold[node]
                sides = [(self.right[node], rows[~is_left]), (self.left[node], rows[is_left])]
                pending += [side for side in sides if len(side[1])]

    def partition(self, table: Floats) -> dict[int, Indices]:
        """Return the rows of each leaf that has any, by its place among the leaves."""
        places = np.cumsum(self.left < 0) - 1
        return {places[node]: rows for node, rows in self.descend(table) if self.left[node] < 0}


def draw_rules(
    state: State, leaf_counts: Floats, splits: SplitColumns, rng: np.random.Generator
) -> Rules:
    """Place each threshold in its gap, and send unseen categories the way of a random row."""
    left = state.nodes[:, LEFT].copy()
    right = state.nodes[:, RIGHT].copy()
    counts = np.zeros(len(left))
    counts[state.is_leaf] = leaf_counts
    for node in reversed(np.flatnonzero(~state.is_leaf)):
        counts[node] = counts[left[node]] + counts[right[node]]
    # A rule is on a number or on a category, so one uniform draw serves either.
    uniforms = rng.random(len(left))
    thresholds = splits.thresholds(state.nodes, uniforms)
    unseen_goes_left = uniforms * counts < counts[left]
    goes_left = np.column_stack([state.masks, unseen_goes_left])
    return Rules(left, right, splits.features(state.nodes), thresholds, goes_left)
