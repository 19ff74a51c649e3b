"""Prediction from one region of one draw.

With k the correlations of a query to the region's rows and h = f - F' K^-1 k, the mean is
k' K^-1 y + h' beta. The covariance is that of kriging, plus h' V h for the trend's uncertainty.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._predictive.joint import Part
from sklgp._predictive.posterior import Moments
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.solver import Solver
from sklgp._utils.parallel import Runner, batches, stop_if_cancelled

from .queries import krige_from_all
from .region import RegionFits, RegionProblem, RegionUnits

# A region is factorised once for many queries, so prediction stays exact up to this many times
# the rows of its exact likelihood.
_EXACT_FACTOR = 4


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
    """A region is kriged exactly up to `max_exact` rows, and from `n_neighbors` beyond."""

    max_exact: int
    # Where noise is heavy it takes this many to average it out.
    n_neighbors: int = 100

    @classmethod
    def for_likelihood(cls, max_exact: int) -> "RegionSolvers":
        return cls(_EXACT_FACTOR * max_exact)


class _SmallKriging(DenseKriging):
    """The exact solver with one native loop over the queries, which is faster for small regions."""

    # Every region of every draw is factorised, so each gets a tenth of a second.
    max_exact_draws = 2000

    @cached_property
    def _factor_by_rows(self) -> Floats:
        return np.ascontiguousarray(self.factor)

    @property
    def cost(self) -> float:
        return len(self.points) ** 2 / 2

    def predict(self, queries: Floats, with_variance: bool = True) -> tuple[Floats, Floats]:
        assert isinstance(self.covariance, NativeCovariance)
        means = np.empty((len(queries), self.values.shape[1]))
        variances = np.zeros(len(queries))
        family = (self.covariance.families[0], self.covariance.shapes[0])
        system = (self.points, self._factor_by_rows, self.dual)
        krige_from_all(*family, *system, queries, means, variances if with_variance else None)
        return means, variances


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
        self._solver: Solver | None = None
        if self._factors.any() and members is not None:
            own = sites.take(members)
            points = self._embed(own.points)
            correlation = NativeCovariance.matern(regions.nus[index], np.ones(points.shape[1]))
            noise = regions.own_noise[index] + regions.per_known_noise[index] * own.known_noise
            system = (correlation, points, own.values, noise)
            if len(members) <= solvers.max_exact:
                self._solver = _SmallKriging(*system)
            else:
                self._solver = NeighborKriging(*system, solvers.n_neighbors)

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
        if self._solver:
            queries = self._embed(points)
            for part in batches(len(points), self._solver.cost):
                stop_if_cancelled()
                kriged[part], field[part] = self._solver.predict(queries[part], with_spread)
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
        if self._solver:
            correlation = self._solver.error_correlation(self._embed(points), runner)
        return moments.mean, moments.errors(correlation, include_noise, self.degrees)
