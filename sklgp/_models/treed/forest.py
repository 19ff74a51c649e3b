"""The kept draws as arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.region import Fits, RegionUnits
from sklgp._mcmc.region_posterior import Regions, RegionSolvers

from .layout import SplitColumns
from .start import WarmStart
from .state import State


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


def draw_rules(state: State, fits: Fits, splits: SplitColumns, rng: np.random.Generator) -> Rules:
    """Place each threshold in its gap, and send unseen categories the way of a random row."""
    left, right, column, _ = state.nodes.T.copy()
    counts = np.zeros(len(left))
    chances = rng.random(len(left))
    counts[left < 0] = fits.counts
    for node in np.flatnonzero(left >= 0)[::-1]:
        counts[node] = counts[left[node]] + counts[right[node]]
    goes_left = np.column_stack([state.masks, chances * counts < counts[left]])
    feature = np.append(splits.columns, -1)[column]
    return Rules(left, right, feature, splits.thresholds(state.nodes, chances), goes_left)


class Forest(NamedTuple):
    """One target's kept draws, the most probable tree, and what a warm start needs."""

    trees: list[tuple[Rules, Regions]]
    units: RegionUnits
    solvers: RegionSolvers
    best_rules: Rules
    warm_start: WarmStart
