"""Prediction from one region of one draw.

With k the correlations of a query to the region's rows and h = f - F' K^-1 k, the mean is
k' K^-1 y + h' beta. The covariance is that of kriging, plus h' V h for the trend's uncertainty.
"""

from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._predictive.joint import Part
from sklgp._predictive.posterior import Moments
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.low_rank import low_rank_kriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.solver import Solver
from sklgp._solvers.tiles import TileKriging
from sklgp._solvers.tiling import MAX_TILED_DIMS
from sklgp._utils.parallel import Runner, batches, stop_if_cancelled

from .region import RegionFits, RegionProblem, RegionUnits

# A region is factorised once for many queries, so prediction stays exact up to this many times
# the rows of its exact likelihood.
_EXACT_FACTOR = 4
# In nats. One draw's hyperparameters differ from the next one's by several.
_TOLERANCE = 0.05
# Pivots save no time in a region of fewer rows, or if they are more than this share of them. With
# more than so many, tiles are faster.
_FEW_ROWS = 64
_MOST_RANK_SHARE = 0.8
_MOST_RANK = 400
# Every region of every sampled draw factorises its queries, so each gets a tenth of a second.
_MAX_EXACT_DRAWS = 2000


class Regions(NamedTuple):
    """The regions of one draw, with a row for each.

    `factors` multiply the columns before a correlation of smoothness `nus` sees them. In units of
    `variances`, a row's noise is `own_noise` plus `per_known_noise` times its known noise. The
    trend's `coefficients` have the covariance ``roots @ roots.T``.
    """

    nus: Floats
    factors: Floats
    variances: Floats
    own_noise: Floats
    per_known_noise: Floats
    degrees: Floats
    coefficients: Floats
    roots: Floats

    @classmethod
    def from_fits(cls, thetas: Floats, fits: RegionFits, problem: RegionProblem) -> "Regions":
        """Solve each region's triangle for its trend."""
        triangles = fits.triangles[:, :-1, :-1]
        inverses = np.linalg.inv(np.triu(triangles, 1) + np.eye(triangles.shape[1]))
        precisions = np.diagonal(triangles, axis1=1, axis2=2) / fits.variances[:, None]
        prior_degrees = np.where(fits.factors.any(axis=1), *problem.priors.degrees)
        return cls(
            problem.kernel.nus[thetas[:, -1].astype(np.intp)],
            fits.factors,
            fits.variances,
            fits.own_noise,
            fits.per_known_noise,
            fits.counts + (prior_degrees if problem.conjugate else np.inf),
            np.einsum("lij,lj->li", inverses, fits.triangles[:, :-1, -1]),
            inverses / np.sqrt(precisions)[:, None],
        )


class RegionSolvers(NamedTuple):
    """How a region is kriged. The first of these ways that applies is taken.

    1. From `min_pivoted` rows on: through some of them, if that is within `tolerance` nats.
    2. Exactly, up to `max_exact` rows.
    3. From tiles, in up to `max_tiled_dims` dimensions.
    4. From each query's `n_neighbors`.
    """

    max_exact: int
    # Where noise is heavy it takes this many to average it out.
    n_neighbors: int = 100
    min_pivoted: float = np.inf
    tolerance: float = _TOLERANCE
    max_tiled_dims: int = 0

    @classmethod
    def for_likelihood(cls, max_exact: int, is_exact: bool) -> "RegionSolvers":
        """With `is_exact`, small regions give the exact GP's numbers to rounding."""
        max_exact *= _EXACT_FACTOR
        min_pivoted = max_exact + 1 if is_exact else _FEW_ROWS
        return cls(max_exact, min_pivoted=min_pivoted, max_tiled_dims=MAX_TILED_DIMS)

    def solver(
        self, correlation: NativeCovariance, points: Floats, values: Floats, noise: Floats
    ) -> Solver:
        system = (correlation, points, values, noise)
        n_rows, n_dims = points.shape
        dense: DenseKriging | None = None
        if n_rows >= self.min_pivoted:
            most_rank = min(int(_MOST_RANK_SHARE * n_rows), _MOST_RANK)
            dense = low_rank_kriging(*system, most_rank, self.tolerance)
        if dense is None and n_rows <= self.max_exact:
            dense = DenseKriging(*system)
        if dense:
            dense.max_exact_draws = _MAX_EXACT_DRAWS
            return dense
        nearby = NeighborKriging(*system, self.n_neighbors)
        return TileKriging.like(nearby) if n_dims <= self.max_tiled_dims else nearby


class RegionPosterior:
    """One of the `regions`, with its `members` among the sites. A linear one needs none."""

    def __init__(
        self,
        regions: Regions,
        index: int,
        units: RegionUnits,
        solvers: RegionSolvers,
        sites: Sites,
        members: Indices | None,
    ) -> None:
        self.degrees = regions.degrees[index]
        self._units = units
        self._variance = regions.variances[index]
        self._noise = self._variance * regions.own_noise[index] + units.fixed_noise
        self._coefficients = regions.coefficients[index]
        self._root = regions.roots[index]
        self._factors = regions.factors[index]
        self.solver: Solver | None = None
        if self._factors.any() and members is not None and len(members):
            own = sites.take(members)
            points = self._embed(own.points)
            correlation = NativeCovariance.matern(regions.nus[index], np.ones(points.shape[1]))
            noise = regions.own_noise[index] + regions.per_known_noise[index] * own.known_noise
            self.solver = solvers.solver(correlation, points, own.values, noise)

    def _embed(self, points: Floats) -> Floats:
        """Return points in the coordinates where the correlation has unit length scales."""
        if self._units.single_index:
            return (points * self._factors).sum(axis=1, keepdims=True)
        active = np.flatnonzero(self._factors)
        return points.take(active, axis=1) * self._factors[active]

    def moments(self, points: Floats, terms: Floats, with_spread: bool = True) -> Moments:
        """Predict rows that are in the regions' units. The result is in those of the target."""
        kriged = np.zeros((len(points), 1 + terms.shape[1]))
        field = np.zeros(len(points))
        if self.solver:
            queries = self._embed(points)
            for part in batches(len(points), self.solver.cost):
                stop_if_cancelled()
                kriged[part], field[part] = self.solver.predict(queries[part], with_spread)
        unexplained = terms - kriged[:, 1:]
        unit = self._units.unit
        return Moments(
            unit * (kriged[:, 0] + unexplained @ self._coefficients)[:, None],
            unit * unit * self._variance * field[:, None],
            np.full((len(points), 1), unit * unit * self._noise),
            unexplained @ (unit * self._root),
        )

    def joint(
        self, points: Floats, terms: Floats, include_noise: bool, runner: Runner
    ) -> tuple[Floats, Part]:
        """Return the means of some rows, and their errors."""
        moments = self.moments(points, terms)
        correlation = None
        if self.solver:
            correlation = self.solver.error_correlation(self._embed(points), runner)
        return moments.mean, moments.errors(correlation, include_noise, self.degrees)
