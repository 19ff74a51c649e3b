"""The kept draws as arrays, and the mixture that they predict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.region_posterior import Leaves, RegionPosterior, Sites
from sklgp._utils.parallel import stop_if_cancelled

from .layout import RegionColumns, SplitColumns
from .problem import Problem
from .state import Fits, State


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


def _draw_rules(state: State, fits: Fits, splits: SplitColumns, rng: np.random.Generator) -> Rules:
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


@dataclass(frozen=True)
class Forest:
    """One target's draws, and the rows that they were fitted to. y is in multiples of `unit`."""

    trees: list[tuple[Rules, Leaves]]
    columns: RegionColumns
    table: Floats
    sites: Sites
    unit: float

    @classmethod
    def from_draws(
        cls,
        draws: Sequence[tuple[State, Fits]],
        problem: Problem,
        columns: RegionColumns,
        splits: SplitColumns,
        table: Floats,
        fixed_noise: float,
        unit: float,
        rng: np.random.Generator,
    ) -> "Forest":
        """Turn what the samplers kept into the user's columns and thresholds."""
        trees = [
            (_draw_rules(state, fits, splits, rng), Leaves.from_fits(state, fits, problem))
            for state, fits in draws
        ]
        sites = Sites(
            problem.points,
            problem.values,
            problem.known_noise,
            fixed_noise,
            problem.kernel.single_index,
            problem.max_exact,
        )
        return cls(trees, columns, table, sites, unit)

    def leaves_of(self, draw: int, table: Floats) -> Iterator[tuple[RegionPosterior, Indices]]:
        """Yield each of a draw's leaves that query rows fall in, with those rows."""
        rules, leaves = self.trees[draw]
        members = rules.partition(self.table) if leaves.factors.any() else {}
        for leaf, rows in rules.partition(table).items():
            stop_if_cancelled()
            yield RegionPosterior(leaves, leaf, self.sites, members.get(leaf)), rows

    def components(self, table: Floats, include_noise: bool, with_spread: bool) -> Floats:
        """Return each draw's means, stds and degrees of freedom, with shape (3, draws, rows)."""
        out = np.empty((3, len(self.trees), len(table)))
        points = self.columns.points(table)
        basis = self.columns.basis(table)
        for draw in range(len(self.trees)):
            for leaf, rows in self.leaves_of(draw, table):
                where = slice(None) if len(rows) == len(table) else rows
                mean, field, loadings = leaf.predict(points[where], basis[where], with_spread)
                variance = field + np.einsum("ij,ij->i", loadings, loadings)
                out[0, draw, where] = self.unit * mean
                out[1, draw, where] = self.unit * np.sqrt(variance + include_noise * leaf.noise)
                out[2, draw, where] = leaf.degrees
        return out
