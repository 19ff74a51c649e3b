"""Prediction from one leaf of one draw.

With k the correlations of a query to the leaf's rows and h = f - F' K^-1 k, the mean is
k' K^-1 y + h' beta. The covariance is that of kriging, plus h' V h for the trend's uncertainty.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import IndefiniteKernelError, NativeCovariance
from sklgp._core.kriging import krige
from sklgp._core.patch import matern_family
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._models.treed.problem import Problem
from sklgp._models.treed.state import Fits, State
from sklgp._solvers.dense import DenseKriging
from sklgp._utils.parallel import batches, stop_if_cancelled

from .queries import krige_from_all

# A leaf is factorised once for many queries, so prediction stays exact beyond the likelihood.
EXACT_FACTOR = 4
N_NEIGHBORS = 100


class Sites(NamedTuple):
    """The training rows as in a `Problem`, and what every leaf's prediction shares."""

    points: Floats
    values: Floats
    known_noise: Floats
    fixed_noise: float
    single_index: bool
    max_exact: int


class Leaves(NamedTuple):
    """A tree's leaves in preorder. The trend's covariance is ``roots @ roots.T``."""

    nus: Floats
    factors: Floats
    variances: Floats
    own_noise: Floats
    per_known_noise: Floats
    degrees: Floats
    coefficients: Floats
    roots: Floats

    @classmethod
    def from_fits(cls, state: State, fits: Fits, problem: Problem) -> "Leaves":
        """Solve each leaf's triangle for its trend."""
        forms = state.thetas[state.nodes[:, 0] < 0, -1].astype(np.intp)
        triangles = fits.triangles[:, :-1, :-1]
        inverses = np.linalg.inv(np.triu(triangles, 1) + np.eye(triangles.shape[1]))
        precisions = np.diagonal(triangles, axis1=1, axis2=2) / fits.variances[:, None]
        degrees = np.where(fits.factors.any(axis=1), *problem.priors.degrees)
        return cls(
            problem.kernel.nus[forms],
            fits.factors,
            fits.variances,
            fits.own_noise,
            fits.per_known_noise,
            fits.counts + (degrees if problem.conjugate else np.inf),
            np.einsum("lij,lj->li", inverses, fits.triangles[:, :-1, -1]),
            inverses / np.sqrt(precisions)[:, None],
        )


class RegionPosterior:
    """One of the `leaves`, whose training rows are `members`. A linear leaf needs none."""

    def __init__(self, leaves: Leaves, leaf: int, sites: Sites, members: Indices | None) -> None:
        self.variance = leaves.variances[leaf]
        self.degrees = leaves.degrees[leaf]
        self.noise = self.variance * leaves.own_noise[leaf] + sites.fixed_noise
        self._coefficients = leaves.coefficients[leaf]
        self._root = leaves.roots[leaf]
        self._factors = leaves.factors[leaf]
        self._single_index = sites.single_index
        self.is_curved = bool(self._factors.any())
        if not self.is_curved or members is None:
            return
        self.points = self.embed(sites.points[members])
        self._values = sites.values[members]
        known = leaves.per_known_noise[leaf] * sites.known_noise[members]
        self.row_noise = leaves.own_noise[leaf] + known
        nu = leaves.nus[leaf]
        self.is_exact = len(members) <= EXACT_FACTOR * sites.max_exact
        families = np.array([matern_family(nu)])
        maps = np.ones((1, self.points.shape[1]))
        self.correlation = NativeCovariance(families, np.ones(1), np.array([nu]), maps, 0.0)

    def embed(self, points: Floats) -> Floats:
        """Return points in the coordinates where the correlation has unit length scales."""
        if self._single_index:
            return (points * self._factors).sum(axis=1, keepdims=True)
        active = np.flatnonzero(self._factors)
        return points.take(active, axis=1) * self._factors[active]

    @cached_property
    def dense(self) -> DenseKriging:
        return DenseKriging(self.correlation, self.points, self._values, self.row_noise)

    @cached_property
    def _factor_by_rows(self) -> Floats:
        return np.ascontiguousarray(self.dense.factor)

    @cached_property
    def _search(self) -> MetricSearch:
        return MetricSearch(self.points, np.ones(self.points.shape[1]))

    def neighbors(self, queries: Floats) -> Indices:
        """Return the rows of the leaf that are nearest to embedded queries."""
        return self._search.query(queries, min(N_NEIGHBORS, len(self.points)))

    def _krige(self, queries: Floats, means: Floats, variances: Floats, with_spread: bool) -> None:
        """Fill in the kriged trend terms and y, and the relative variances."""
        if self.is_exact:
            form = (self.correlation.families[0], self.correlation.shapes[0])
            known = (self.points, self._factor_by_rows, self.dense.dual)
            krige_from_all(*form, *known, queries, means, variances if with_spread else None)
            return
        designs = self.neighbors(queries)
        patch = self.correlation.patch(self.points, queries, designs.shape[1] + 1)
        if not krige(patch, designs, self._values, self.row_noise, means, variances, None):
            raise IndefiniteKernelError

    def predict(
        self, points: Floats, basis: Floats, with_spread: bool = True
    ) -> tuple[Floats, Floats, Floats]:
        """Return the means, the kriging variances, and the loadings on the trend's errors."""
        kriged = np.zeros((len(points), basis.shape[1] + 1))
        field = np.zeros(len(points))
        if self.is_curved:
            queries = self.embed(points)
            for part in batches(len(points), len(self.points) ** 2 / 2 if self.is_exact else 5e5):
                stop_if_cancelled()
                self._krige(queries[part], kriged[part], field[part], with_spread)
        unexplained = basis - kriged[:, :-1]
        mean = kriged[:, -1] + unexplained @ self._coefficients
        return mean, self.variance * field, unexplained @ self._root
