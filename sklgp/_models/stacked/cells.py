"""The geometry of spatial cells: the split, the halos, and the weights that blend them."""

from typing import NamedTuple

import numpy as np

from sklgp._core.neighbors import Holes
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.labels import rows_by_label
from sklgp._utils.parallel import Runner, batches, stop_if_cancelled

from .halo import nearest_outside
from .level import Shares

# One core site in this many searches for the halo.
_PROBE_STEP = 16
_N_NEAR_SITES = 12
_ANCHORS_PER_CELL = 4
_N_NEAR_ANCHORS = 32
# Anchors take over from sites as a query's gap grows between these shares of their reach.
_WIDENING = (0.1, 0.4)


def split(coordinates: Floats, size: int) -> Indices:
    """Label distinct points by the leaves of a kd-tree, with about `size` points in each."""
    labels = np.empty(len(coordinates), dtype=np.intp)
    n_cells = 0
    pending = [(np.arange(len(coordinates)), coordinates.T.copy(), -(-len(coordinates) // size))]
    while pending:
        stop_if_cancelled()
        rows, columns, n_leaves = pending.pop()
        if n_leaves == 1:
            labels[rows] = n_cells
            n_cells += 1
            continue
        column = columns[np.ptp(columns, axis=1).argmax()]
        rank = len(rows) * (n_leaves // 2) // n_leaves
        pivot = np.partition(column, rank)[rank]
        # Equal values stay together, unless the metric tells none of the points apart.
        cuts = {np.count_nonzero(cut): cut for cut in (column < pivot, column <= pivot)}
        counts = [count for count in cuts if 0 < count < len(rows)]
        left = (
            cuts[min(counts, key=lambda n: abs(n - rank))]
            if counts
            else np.arange(len(rows)) < rank
        )
        for side in (np.flatnonzero(~left), np.flatnonzero(left)):
            pending.append((rows[side], columns.take(side, axis=1), -(-len(side) // size)))
    return labels


def _halos(
    search: MetricSearch,
    points: Floats,
    places: Floats,
    cells: Indices,
    size: int,
    cores: list[Indices],
) -> list[Indices]:
    probes = [core[::_PROBE_STEP] for core in cores]
    found = search.query(points[np.concatenate(probes)], min(len(points), size + 2 * _PROBE_STEP))
    groups = np.split(found, np.cumsum([len(one) for one in probes[:-1]], dtype=np.intp))
    halos = np.empty((len(cores), size), dtype=np.intp)
    return [
        halo[: nearest_outside(places, cells, core, group.ravel(), halo)]
        for core, group, halo in zip(cores, groups, halos, strict=True)
    ]


def find_halos(blender: "Blender", places: Floats, size: int, runner: Runner) -> list[Indices]:
    """Return, for each cell, up to `size` of the sites nearest to it. Sites are in random order.

    `places` are the sites in the blender's metric.
    """
    search = blender.search
    cores = blender.cores
    size = min(size, len(places))
    cost = len(places) / len(cores) * (search.cost / _PROBE_STEP + 200 * size)
    common = (search, blender.points, places, blender.cells, size)
    tasks = [(*common, cores[part]) for part in batches(len(cores), cost)]
    return [halo for part in runner.stream(_halos, tasks, "Finding halos") for halo in part]


def smoothstep(values: Floats, low: float, high: float) -> Floats:
    """Rise from 0 at `low` to 1 at `high`, with no kink."""
    position = np.clip((values - low) / (high - low), 0, 1)
    return position * position * (3 - 2 * position)


def anchors_share(gaps: Floats, reach: Floats) -> Floats:
    """Return the anchors' share of each query's vote. `reach` is to the farthest that votes."""
    return smoothstep(gaps / np.maximum(reach, 1e-300), *_WIDENING)


class _Votes(NamedTuple):
    cells: Indices
    weights: Floats
    distances: Floats


class _Voters:
    """Sites that vote for their cells, with weights that reach zero as they leave the nearest."""

    def __init__(self, points: Floats, cells: Indices, search: MetricSearch, count: int) -> None:
        self.search = search
        self._cells = cells
        self._points = points
        self._count = count

    def vote(self, queries: Floats, holes: Holes | None = None) -> _Votes:
        nearest = self.search.query(queries, min(self._count + 1, len(self._cells)), holes=holes)
        distances = self.search.distances(
            np.repeat(queries, nearest.shape[1], axis=0), self._points[nearest.ravel()]
        ).reshape(nearest.shape)
        reach = distances.max(axis=1, keepdims=True) * (1 if len(self._cells) > self._count else 2)
        # The margin serves a query that is equally far from all of them.
        weights = (1 + 1e-9 - distances / np.maximum(reach, 1e-300)) ** 2 * (nearest >= 0)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        return _Votes(self._cells[nearest], weights, distances)


class Blender:
    """Weighs cells at each query, continuously.

    Among the data the nearest sites vote, so only the cells at a border share a query. In a gap
    a few anchors per cell vote, so that all the cells around it do.
    """

    def __init__(
        self, points: Floats, cells: Indices, metric: Floats, search: MetricSearch
    ) -> None:
        self.points = points
        self.cells = cells
        self.cores = rows_by_label(cells)
        self.n_cells = len(self.cores)
        self._sites = _Voters(points, cells, search, _N_NEAR_SITES)
        anchors = np.sort(np.concatenate([core[:_ANCHORS_PER_CELL] for core in self.cores]))
        self.search = search
        thinned = MetricSearch(points[anchors], metric)
        # The first anchor is the first site, so both searches have one origin.
        self._anchors = _Voters(points[anchors], cells[anchors], thinned, _N_NEAR_ANCHORS)
        self.cost = 2 * self.search.cost + 500 * (_N_NEAR_SITES + _N_NEAR_ANCHORS)

    def shares(self, queries: Floats) -> tuple[Shares, Floats]:
        """Return the cells' weights, and each query's distance to the nearest site."""
        near = self._sites.vote(queries)
        wide = self._anchors.vote(queries)
        gaps = near.distances[:, 0]
        width = anchors_share(gaps, wide.distances[:, -1])[:, None]
        weights = np.hstack([(1 - width) * near.weights, width * wide.weights])
        return self._tally(np.hstack([near.cells, wide.cells]), weights), gaps

    def shares_around(self, queries: Floats, holes: Holes) -> tuple[Shares, Floats]:
        """Return the vote of the anchors outside each query's hole, and their reach."""
        votes = self._anchors.vote(queries, holes)
        return self._tally(votes.cells, votes.weights), votes.distances.max(axis=1)

    def _tally(self, cells: Indices, weights: Floats) -> Shares:
        rows, places = np.nonzero(weights > 1e-14)
        keys, labels = np.unique(rows * self.n_cells + cells[rows, places], return_inverse=True)
        return Shares(*np.divmod(keys, self.n_cells), np.bincount(labels, weights[rows, places]))
