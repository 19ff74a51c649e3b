"""Kriging from each query's nearest points, with a small factorisation for every query."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklgp._core.covariance import Covariance, IndefiniteKernelError, noise_floor
from sklgp._core.kriging import krige, kriging_weights
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import Search, nearest_others, search_for
from sklgp._covariance.term_search import search_by_term
from sklgp._predictive.correlation import Correlation
from sklgp._predictive.sequential import QuerySites, SequentialCorrelation, SequentialErrors
from sklgp._utils.parallel import Runner, batches

from .blocks import bundler_for, exact_block, whiten
from .solver import Solver

# The points that condition a site's error in joint draws. They only shape its correlation with
# the other errors, which takes fewer than its variance does.
_N_NEARBY = 60
# For `whitened`: the first points are taken jointly, as they carry the dependence over long
# distances, and each later one is given its nearest predecessors.
_N_JOINT = 200
_N_GIVEN = 30


class NeighborKriging(Solver):
    """The posterior at each query, given its `n_neighbors` nearest points.

    Nearness is measured in the covariance's own metric, unless a `search` is given. `whitened`
    needs the points in random order.
    """

    def __init__(
        self,
        covariance: Covariance,
        points: Floats,
        values: Floats,
        noise: Floats,
        n_neighbors: int = _N_GIVEN,
        search: Search | None = None,
    ) -> None:
        super().__init__(covariance, points, np.ascontiguousarray(values), noise)
        self.n_neighbors = min(n_neighbors, len(points))
        if search is not None:
            self.search = search

    @cached_property
    def search(self) -> Search:
        return search_for(self.points, self.covariance)

    @property
    def cost(self) -> float:
        substitution = self.n_neighbors**2 * self.values.shape[1] / 2
        return self.search.cost + self.covariance.cost(self.n_neighbors) + substitution

    def neighbors(self, queries: Floats) -> Indices:
        """Return the points that each query is predicted from."""
        return self.search.query(queries, self.n_neighbors)

    def krige(
        self, queries: Floats, neighbors: Indices, errors: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the means and noise-free variances, given each query's own list of points.

        ``errors[q, i]`` gets the standardised errors of query q's point i, given those before it.
        """
        means = np.empty((len(queries), self.values.shape[1]))
        variances = np.empty(len(queries))
        patch = self.covariance.patch(self.points, queries, neighbors.shape[1] + 1)
        designs = np.ascontiguousarray(neighbors)
        if bundler := bundler_for(patch, patch.capacity, self.values, self.noise):
            is_valid = bundler.krige(designs, means, variances, errors)
        else:
            is_valid = krige(patch, designs, self.values, self.noise, means, variances, errors)
        if not is_valid:
            raise IndefiniteKernelError
        return means, variances

    def weights(self, queries: Floats, neighbors: Indices) -> tuple[Floats, Floats]:
        """Do as `krige`, but return each query's weights on its points in the place of means."""
        weights = np.zeros(neighbors.shape)
        variances = np.empty(len(queries))
        patch = self.covariance.patch(self.points, queries, neighbors.shape[1] + 1)
        system = (np.ascontiguousarray(neighbors), np.empty((len(self.points), 0)), self.noise)
        if not kriging_weights(patch, *system, weights, variances):
            raise IndefiniteKernelError
        return weights, variances

    def predict(self, queries: Floats, with_variance: bool = True) -> tuple[Floats, Floats]:
        return self.krige(queries, self.neighbors(queries))

    def leave_one_out(self, rows: Indices) -> tuple[Floats, Floats]:
        """Predict some of the points, each from the nearest others."""
        n_neighbors = min(self.n_neighbors, len(self.points) - 1)
        found = []
        for part in batches(len(rows), self.cost):
            others = nearest_others(self.search, self.points, rows[part], n_neighbors)
            found.append(self.krige(self.points[rows[part]], others))
        means, variances = map(np.concatenate, zip(*found, strict=True))
        return means, variances

    def error_correlation(self, queries: Floats, runner: Runner) -> Correlation:
        return NearbyErrors(self, queries, runner, self.search)

    def _whiten_rows(self, rows: Indices) -> Floats:
        points = self.points[rows]
        means, field = self.krige(points, self.search.query(points, _N_GIVEN, before=rows))
        noise = np.maximum(self.noise[rows], noise_floor(self.covariance.variance(points)))
        return (self.values[rows] - means) / np.sqrt(field + noise)[:, None]

    def whitened(self, runner: Runner) -> Iterator[Floats]:
        joint = exact_block(min(len(self.points), _N_JOINT))
        yield whiten(self.covariance, self.points, self.values, self.noise, joint)
        rows = np.arange(_N_JOINT, len(self.points))
        if len(rows):
            substitution = _N_GIVEN**2 * self.values.shape[1]
            cost = self.search.cost + self.covariance.cost(_N_GIVEN) + substitution
            tasks = [(rows[part],) for part in batches(len(rows), cost)]
            yield from runner.stream(self._whiten_rows, tasks, "Fitting the trend")


def _designs_and_variances(nearby: NeighborKriging, sites: Floats) -> tuple[Indices, Floats]:
    designs = nearby.neighbors(sites)
    return designs, nearby.krige(sites, designs)[1]


@dataclass(frozen=True)
class NearbyErrors(SequentialErrors):
    """The errors of any solver, each given its nearest points and the nearest earlier errors."""

    solver: Solver
    queries: Floats
    runner: Runner
    search: Search | None = None

    def _link(self, sites: QuerySites) -> SequentialCorrelation:
        covariance = self.solver.covariance
        points = self.solver.points
        noise = self.solver.noise
        no_values = np.empty((len(points), 0))
        search = search_by_term(points, covariance, self.search)
        nearby = NeighborKriging(covariance, points, no_values, noise, _N_NEARBY, search)
        tasks = [(nearby, sites.points[part]) for part in batches(len(sites.points), nearby.cost)]
        designs, variances = self.runner.concatenate(_designs_and_variances, tasks, "Searching")
        return SequentialCorrelation.from_designs(
            covariance, points, noise, sites, designs, variances, self.runner
        )
