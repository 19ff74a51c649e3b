"""A scan of all the sites, at every scale, for boxes whose mean stands out from those around it.

The boxes are a kd-tree's nodes. Each node's 16 descendants, four levels down, are compared with a
plane through their means. That needs no model, and little more time than building the tree.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import joined_ranges

# A leaf holds at most so many sites, or more if there would be over so many leaves.
_LEAF_SIZE = 6
_N_LEAVES = 100_000
_N_LEVELS = 4
# With fewer boxes than this in a group, its plane would follow any one of them.
_LEAST_BOXES = 9
# In standard errors. A peak that the tree cuts in four still shows this much in its best box.
_LEAST_SCORE = 2.7
# The median absolute value of a standard normal variable.
_NORMAL_MEDIAN = 0.6745


class Spot(NamedTuple):
    """A box's sites, how far their mean is above the plane, and the standard error of that."""

    sites: Indices
    excess: float
    error: float


class SpotScan:
    """Sites at `places`, whose `values` have noise in inverse proportion to their `weights`.

    Where the noise follows from the mean, `score` takes boxes' means, expected means and total
    weights, and returns their standard scores at a weight of one.
    """

    def __init__(
        self,
        places: Floats,
        values: Floats,
        weights: Floats,
        score: Callable[[Floats, Floats, Floats], Floats] | None = None,
    ) -> None:
        self._score = score
        self.places = places
        self.values = values
        self.weights = weights
        tree = KDTree(places, max(_LEAF_SIZE, len(places) // _N_LEAVES))
        self._order = tree.rows
        self._starts, self._stops, self._children = tree.nodes.T[:3].copy()
        del tree
        ordered = weights[self._order]
        self._totals = np.maximum(self._sums(ordered), weights.min())
        means = [self._sums(ordered * own[self._order]) for own in (values, *places.T)]
        self._means, *centers = np.array(means) / self._totals
        self._centers = np.transpose(centers)
        self._leaves = np.flatnonzero(self._children == 0)

    def _sums(self, ordered: Floats) -> Floats:
        totals = np.zeros(len(ordered) + 1)
        np.cumsum(ordered, out=totals[1:])
        return totals[self._stops] - totals[self._starts]

    def _roughness(self) -> Floats:
        """Return each node's mean step from site to site, at a weight of one."""
        values = self.values[self._order]
        variances = 1 / self.weights[self._order]
        steps = np.abs(np.diff(values, prepend=values[0]))
        steps[1:] /= np.sqrt(variances[1:] + variances[:-1])
        return self._sums(steps) / (self._stops - self._starts)

    def _sites(self, nodes: Indices) -> Indices:
        sizes = self._stops[nodes] - self._starts[nodes]
        return self._order[joined_ranges(self._starts[nodes], sizes)].astype(np.intp)

    def around(self, center: Floats, metric: Floats, radius: float, least: int) -> Indices:
        """Return the sites of the leaves within a radius, and of at `least` so many leaves."""
        squares = (((self._centers[self._leaves] - center) @ metric) ** 2).sum(axis=1)
        least = min(least, len(squares)) - 1
        limit = max(radius**2, np.partition(squares, least)[least])
        return self._sites(self._leaves[squares <= limit])

    def _groups(self) -> tuple[Indices, Indices]:
        """Return the large nodes, and their descendants. -1 fills the places below a leaf."""
        children = np.append(self._children, 0)
        heads = np.flatnonzero(self._stops - self._starts > _LEAST_BOXES * _LEAF_SIZE / 2)
        groups = heads[:, None]
        for _ in range(_N_LEVELS):
            first = children[groups]
            groups = np.hstack([np.where(first, first, groups), np.where(first, first + 1, -1)])
        is_full = (groups >= 0).sum(axis=1) >= _LEAST_BOXES
        return heads[is_full], groups[is_full]

    def _contrasts(self, groups: Indices) -> tuple[Floats, Floats]:
        """Return each box's excess over the others' plane, and its std under unit noise."""
        roots = np.sqrt(self._totals[groups]) * (groups >= 0)
        offsets = self._centers[groups] - self._centers[groups[:, :1]]
        offsets /= np.abs(offsets * (groups >= 0)[..., None]).max((1, 2), keepdims=True) + 1e-300
        terms = roots[..., None] * np.insert(offsets, 0, 1, axis=2)
        gram = terms.swapaxes(1, 2) @ terms
        # Boxes on a line or on a sphere leave a direction open.
        gram += 1e-9 * gram[:, :1, :1] * np.eye(gram.shape[1])
        solved = terms @ np.linalg.inv(gram)
        values = roots * (self._means[groups] - self._means[groups[:, :1]])
        residuals = values - (solved @ (values[:, None] @ terms).swapaxes(1, 2))[..., 0]
        free = np.maximum(1 - np.einsum("gij,gij->gi", solved, terms), 1e-6)
        roots[groups < 0] = np.nan
        return residuals / (roots * free), 1 / (roots * np.sqrt(free))

    def spots(self) -> Iterator[Spot]:
        """Yield boxes that share no site, from the one that stands out most."""
        heads, groups = self._groups()
        if not len(groups):
            return
        excesses, errors = self._contrasts(groups)
        if self._score:
            means = self._means[groups]
            excesses = self._score(means, means - excesses, self._totals[groups])
        else:
            noise = self._roughness()
            errors *= noise[heads, None] + 1e-12 * noise[0] + 1e-100
        # It is raised to what is usual in groups of each size.
        sizes = np.log2(self._stops[heads] - self._starts[heads]).round()
        for size in np.unique(sizes):
            usual = np.nanmedian(np.abs(excesses / errors)[sizes == size]) / _NORMAL_MEDIAN
            errors[sizes == size] *= max(usual, 1.0)
        scores = np.abs(excesses / errors).ravel()
        high = np.flatnonzero(scores > _LEAST_SCORE)
        is_taken = np.zeros(len(self.places), dtype=bool)
        for place in high[np.argsort(-scores[high])]:
            sites = self._sites(groups.flat[[place]])
            if not is_taken[sites].any():
                is_taken[sites] = True
                yield Spot(sites, excesses.flat[place], errors.flat[place])
