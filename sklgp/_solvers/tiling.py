"""Overlapping tiles of space, each with one design that all its queries share.

Tiles and designs follow from the sites alone, so no query's answer depends on another. They are
worked out when queries reach them, and nothing is kept but the sites' tree.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.neighbors import Holes
from sklgp._core.tile_kriging import add_surroundings
from sklgp._core.tiling import DesignSearch, Locator, RimSearch
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.columns import varying_columns
from sklgp._data.inputs import is_numeric_table
from sklgp._utils.parallel import TASK_COST, batches, stop_if_cancelled

# In more columns a box's margin holds most of its sites, and few queries share a design.
MAX_TILED_DIMS = 4
DESIGN_SIZE = 112
# In half-widths: a tile's share fades out within the overlap on either side of its edge, and its
# design has every site within the margin. The odd digits keep a grid's sites off that limit.
_OVERLAP = 0.3
_MARGIN = 0.3507
# The share of a design that those sites may take. The rest thin out with their distance.
_INNER_SHARE = 0.85
# No site outside counts as nearer than this share of the box's diagonal.
_SOFTNESS = 0.25
# A tile is probed at so many half-widths from its centre. A probe lies in a gap if the design lacks
# one of its few nearest sites. The rim of a gap says the most about it, so the design then gets
# this share of its size in the sites nearest to each such probe, up to a multiple of that size.
_PROBE_OFFSET = 0.8
_N_PROBED = 8
_RIM_SHARE = 0.7
_MOST_GROWTH = 3
# The weights around a query add up to this, as those of the 40 nearest sites on a map do.
NEARBY_WEIGHT = 13.8


class Plan(NamedTuple):
    """Some designs, and the queries that have a share in each.

    Design t predicts the `members` from ``edges[t]`` up to ``edges[t + 1]``. A query's `weights`
    add up to 1. `boxes` are the designs' tiles, if they have any.
    """

    designs: Indices
    edges: Indices
    members: Indices
    weights: Floats
    boxes: Floats | None = None

    @classmethod
    def one_each(cls, designs: Indices) -> "Plan":
        """Return the plan in which every query has a design of its own."""
        edges = np.arange(len(designs) + 1)
        return cls(designs, edges, edges[:-1], np.ones(len(designs)))

    @property
    def owners(self) -> Indices:
        """The design of each member."""
        return np.repeat(np.arange(len(self.designs)), np.diff(self.edges))

    def pieces(
        self, design_cost: float, query_cost: float
    ) -> Iterator[tuple[slice, tuple[Indices, Indices, Indices, Floats]]]:
        """Yield runs of designs that hold off Ctrl-C only briefly, and the core's view of each."""
        spent = design_cost * np.arange(len(self.edges)) + query_cost * self.edges
        _, starts = np.unique(spent[:-1] // TASK_COST, return_index=True)
        for start, stop in zip(starts, [*starts[1:], len(self.designs)], strict=True):
            stop_if_cancelled()
            own = (self.designs[start:stop], self.edges[start : stop + 1])
            yield slice(start, stop), (*own, self.members, self.weights)

    def main_designs(self) -> Indices:
        """Return for each query the design in which it has the most weight."""
        order = np.lexsort((self.weights, self.members))
        last = np.cumsum(np.bincount(self.members)) - 1
        return self.designs[self.owners[order[last]]]


def thinned_designs(
    search: MetricSearch, boxes: Floats, size: int, holes: Holes | None = None
) -> Indices:
    """Return the sites in each box, and others further out, up to `size` in all.

    `holes` has a ball for each box, which its design may not use.
    """
    out = np.empty((len(boxes), size), dtype=np.intp)
    centers, radii = holes or (None, None)
    DesignSearch(search.tree, size, _SOFTNESS).run(boxes, centers, radii, out)
    return out


def surroundings(
    search: MetricSearch,
    points: Floats,
    queries: Floats,
    plan: Plan,
    amounts: Floats,
    total_weight: float = NEARBY_WEIGHT,
) -> tuple[Floats, Floats]:
    """Return each query's distance to the sites, and the mean of some amounts around it.

    `amounts` has shape (designs, sites, any). The mean is over about three times `total_weight`
    sites. Both results are continuous in the query.
    """
    gaps = np.zeros(len(queries))
    averages = np.zeros((len(queries), amounts.shape[2]))
    embedded = search.embed(queries)
    size = plan.designs.shape[1]
    for part, piece in plan.pieces(100 * size, 20 * size):
        places = search.embed(points.take(plan.designs[part].ravel(), axis=0))
        places = places.reshape(-1, size, points.shape[1])
        add_surroundings(places, *piece, embedded, amounts[part], total_weight, gaps, averages)
    return gaps, averages


@functools.cache
def _probes(n_dims: int) -> Floats:
    """Return places in a box, as shares of its sides: a grid, or its centre and corners."""
    grid = np.array(list(itertools.product((-1, 0, 1), repeat=n_dims)))
    if n_dims > 2:
        grid = grid[grid.all(axis=1) | ~grid.any(axis=1)]
    return (1 + _PROBE_OFFSET * grid) / 2


@dataclass(frozen=True)
class Tiling:
    """The tiles of a search's sites, with up to `size` sites in each design."""

    search: MetricSearch
    size: int

    @property
    def _root(self) -> Floats:
        """A cube around the sites with room to spare, so that tiles widen away from the data.

        The sites' middle lies a third of the way along, where no cut ever comes near. So data
        that are flat in some direction need no two tiles there.
        """
        low, high = self.search.tree.boxes[0]
        side = 3.0113 * (high - low).max()
        return (low + high) / 2 + side * np.array([[-1 / 3], [2 / 3]])

    @property
    def n_tiles(self) -> float:
        """About how many tiles hold the sites."""
        n_dims = self._root.shape[1]
        return 1.5 * (1 + _MARGIN) ** n_dims * self.search.tree.n_points / self.size

    def _inside(self, queries: Floats) -> Floats:
        return np.clip(self.search.embed(queries), *self._root)

    def plan(self, queries: Floats) -> Plan:
        """Find the tiles that the queries fall in, and their designs."""
        tree = self.search.tree
        size = min(self.size, tree.n_points)
        most_inner = size if size == tree.n_points else max(int(_INNER_SHARE * size), 1)
        locator = Locator(tree, self._root, most_inner, _MARGIN, _OVERLAP)
        boxes, stops, members, weights = locator.run(self._inside(queries))
        weights /= np.bincount(members, weights)[members]
        designs = np.full((len(boxes), int(_MOST_GROWTH * size)), -1)
        for part in batches(len(boxes), 3000 * size):
            stop_if_cancelled()
            self._fill_designs(boxes[part], size, designs[part])
        designs = np.ascontiguousarray(designs[:, designs.max(axis=0) >= 0])
        return Plan(designs, np.append(0, stops), members, weights, boxes)

    def _fill_designs(self, boxes: Floats, size: int, designs: Indices) -> None:
        tree = self.search.tree
        sides = boxes[:, 1:] - boxes[:, :1]
        designs[:, :size] = thinned_designs(
            self.search, boxes + _MARGIN / 2 * sides * [[-1], [1]], size
        )
        probes = boxes[:, :1] + _probes(boxes.shape[2]) * sides
        n_rim = max(int(_RIM_SHARE * size), 1)
        RimSearch(tree, n_rim).extend(probes, min(_N_PROBED, n_rim), designs)

    def weight_slopes(self, plan: Plan, queries: Floats, directions: Floats) -> Floats:
        """Return the slopes of a plan's weights, with shape (members, directions)."""
        assert plan.boxes is not None
        inside = self._inside(queries)
        is_free = inside == self.search.embed(queries)
        steps = (self.search.embed_steps(directions) * is_free[:, None])[plan.members]
        low, high = plan.boxes[plan.owners].swapaxes(0, 1)
        half_widths = np.maximum((high - low) / 2, 1e-300)
        offsets = (inside[plan.members] - (low + high) / 2) / half_widths
        # A weight is a product over the columns of x^2 (3 - 2x).
        x = np.clip((1 + _OVERLAP - np.abs(offsets)) / (2 * _OVERLAP), 1e-100, 1)
        in_log = -3 * np.sign(offsets) * (1 - x) / (x * (3 - 2 * x) * _OVERLAP * half_widths)
        own = plan.weights[:, None] * np.einsum("pmd,pd->pm", steps, in_log)
        totals = np.zeros((len(queries), directions.shape[1]))
        np.add.at(totals, plan.members, own)
        return own - plan.weights[:, None] * totals[plan.members]


def suits_tiles(points: Floats) -> bool:
    """Say whether these are vectors with few enough columns that vary."""
    return is_numeric_table(points) and bool(varying_columns(points).sum() <= MAX_TILED_DIMS)
