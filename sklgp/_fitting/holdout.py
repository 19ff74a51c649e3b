"""Hidden balls: trials of a model at the data's own spacing, and inside gaps of many sizes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from sklgp._core.neighbors import Holes
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._solvers.tiling import thinned_designs
from sklgp._utils.parallel import Runner, batches

# A ball's radius is read from this many neighbours in a sample. Fewer would make it erratic.
_N_REFERENCES = 3
# A site lies off its ball's centre by up to this share of the radius, as most of a real gap lies
# near one of its sides.
_MAX_OFFSET = 0.6
# Just under 1, and odd, to keep the sites of a grid off the edge, where rounding would decide.
_RADIUS_SHARE = 0.9937
# The correlation between the errors of two trials that hide each other's site, roughly.
_OVERLAP_CORRELATION = 0.1


@dataclass(frozen=True)
class HiddenBalls:
    """Some of the sites, each inside a ball that is hidden while it is predicted.

    The first `n_single` balls hide that site alone. The rest overlap, so each of their trials is
    `worth` less than an independent one. `holes` are in the coordinates of the `search`.
    """

    search: MetricSearch
    sites: Indices
    points: Floats
    holes: Holes
    n_single: int
    worth: Floats

    @classmethod
    def draw(
        cls,
        search: MetricSearch,
        points: Floats,
        n_single: int,
        n_gaps: int,
        gap_sizes: tuple[float, float],
        rng: np.random.Generator,
        runner: Runner,
    ) -> "HiddenBalls":
        """Hide single sites, and balls whose numbers of sites span `gap_sizes` evenly in their log.

        The `search` is over the `points`, which are in random order.
        """
        n_sites = len(points)
        smallest, largest = gap_sizes
        n_single = min(n_sites, n_single)
        n_gaps = min(n_sites, n_gaps) if largest > smallest else 0
        sites = n_sites - 1 - np.arange(n_single + n_gaps) % n_sites
        own_points = points[sites]
        is_gap = np.arange(len(sites)) >= n_single
        sizes = np.where(is_gap, smallest * (largest / smallest) ** rng.random(len(sites)), 1)

        # The first sites are a random sample, so the third nearest among the first 3 / size of
        # them is about as far as the size-th nearest of all.
        before = np.minimum(np.ceil(_N_REFERENCES * n_sites / sizes), n_sites).astype(np.intp)
        parts = batches(len(sites), search.cost)
        tasks = [(own_points[part], _N_REFERENCES, before[part]) for part in parts]
        nearest = np.concatenate(runner.map(search.query, tasks, "Sizing gaps"))
        # A single site is its own nearest, and its ball ends halfway to the next.
        places = search.embed(own_points)
        to_edge = search.embed(points[np.where(is_gap, nearest[:, -1], nearest[:, 1])]) - places
        holes = Holes(
            places + (_MAX_OFFSET * is_gap * rng.random(len(sites)))[:, None] * to_edge,
            np.linalg.norm(to_edge, axis=1) * np.where(is_gap, _RADIUS_SHARE, 0.5),
        )
        overlap = is_gap * _OVERLAP_CORRELATION * sizes * n_gaps / n_sites
        return cls(search, sites, own_points, holes, n_single, 1 / np.sqrt(1 + overlap))

    def nearest_outside(self, count: int, runner: Runner) -> Indices:
        """Return each site's nearest sites outside its ball, as `MetricSearch.query` does."""
        centers, radii = self.holes
        tasks = [
            (self.points[part], count, None, Holes(centers[part], radii[part]))
            for part in batches(len(self.sites), self.search.cost + 300 * count)
        ]
        return np.concatenate(runner.map(self.search.query, tasks, "Hiding gaps"))

    def thinned_outside(self, count: int, runner: Runner) -> Indices:
        """Return for each site a design outside its ball, which thins out as a tile's does."""
        boxes = np.repeat(self.search.embed(self.points)[:, None], 2, axis=1)
        centers, radii = self.holes
        tasks = [
            (self.search, boxes[part], count, Holes(centers[part], radii[part]))
            for part in batches(len(self.sites), 3000 * count)
        ]
        return np.concatenate(runner.map(thinned_designs, tasks, "Hiding gaps"))

    def hides(self, points: Floats, balls: slice = slice(None)) -> NDArray[np.bool_]:
        """Mark the points inside each of some balls, with shape (balls, points)."""
        centers, radii = self.holes
        return cdist(centers[balls], self.search.embed(points)) < radii[balls, None]
