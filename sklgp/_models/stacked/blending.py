"""The second level of weights for cells: which cells predict at a query, and how much each."""

from typing import NamedTuple

import numpy as np

from sklgp._core.neighbors import Holes
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.labels import rows_by_label

from .expert_set import ExpertWeights

# Few enough that, away from a border, all of them lie in one cell.
_N_NEAR_SITES = 12
# A cell's anchors are its first sites. So the nearest anchors are those of about eight cells.
_ANCHORS_PER_CELL = 4
_N_NEAR_ANCHORS = 32
# Anchors take over from sites as a query's gap grows between these shares of their reach.
_WIDENING = (0.1, 0.4)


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
        reach = distances.max(axis=1, keepdims=True)
        if len(self._cells) <= self._count:
            # No voter is left out, so the farthest keeps some weight.
            reach *= 2
        # The margin serves a query that is equally far from all of them.
        weights = (1 + 1e-9 - distances / np.maximum(reach, 1e-300)) ** 2 * (nearest >= 0)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        return _Votes(self._cells[nearest], weights, distances)


class CellBlender:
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

    def shares(self, queries: Floats) -> tuple[ExpertWeights, Floats]:
        """Return the cells' weights, and each query's distance to the nearest site."""
        near = self._sites.vote(queries)
        far = self._anchors.vote(queries)
        gaps = near.distances[:, 0]
        width = anchors_share(gaps, far.distances[:, -1])[:, None]
        weights = np.hstack([(1 - width) * near.weights, width * far.weights])
        return self._tally(np.hstack([near.cells, far.cells]), weights), gaps

    def shares_around(self, queries: Floats, holes: Holes) -> tuple[ExpertWeights, Floats]:
        """Return the vote of the anchors outside each query's hole, and their reach."""
        votes = self._anchors.vote(queries, holes)
        return self._tally(votes.cells, votes.weights), votes.distances.max(axis=1)

    def _tally(self, cells: Indices, weights: Floats) -> ExpertWeights:
        rows, places = np.nonzero(weights > 1e-14)
        keys, labels = np.unique(rows * self.n_cells + cells[rows, places], return_inverse=True)
        return ExpertWeights(
            *np.divmod(keys, self.n_cells), np.bincount(labels, weights[rows, places])
        )
