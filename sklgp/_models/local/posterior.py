"""Prediction from local designs, for one target or for several that share a kernel."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch, Search
from sklgp._data.columns import Rows, Tangents
from sklgp._data.trend_basis import TrendBasis
from sklgp._predictive.posterior import Moments, Slopes
from sklgp._solvers.backed import BackedKriging
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.slopes import average_of_smooth, dense_slopes, gap_slopes, planned_slopes
from sklgp._solvers.tiling import Plan
from sklgp._solvers.trend import Trend
from sklgp._solvers.universal import UniversalKriging

from .calibration import Calibration, Surroundings, local_roughness
from .designs import Design
from .field import Field, dense_twin
from .local_fit import Kriged, LocalEstimates, LocalFit


class Learned(NamedTuple):
    """The kernels to blend, of which the first chooses the neighbours, and how they are used."""

    kernels: list[Kernel]
    basis: TrendBasis
    trend: Trend
    design: Design
    local_fit: LocalFit | None
    calibration: Calibration | None
    most_pooled: float = np.inf


def krige(solver: NeighborKriging, queries: Floats, neighbors: Indices) -> Kriged:
    mean, field = solver.krige(queries, neighbors)
    return Kriged(mean, field[:, None], solver.covariance.noise(queries)[:, None])


def log_gaps(search: Search, points: Floats, queries: Floats, nearest: Indices) -> Floats:
    """Return the log of each query's distance to its nearest site."""
    assert isinstance(search, MetricSearch)
    return np.log(search.distances(queries, points[nearest]) + 1e-300)


class LocalPosterior(UniversalKriging):
    """A blend of kernels over each query's own design. The `field` is what the trend leaves.

    An `earlier` posterior of the same kernels lends any exact factorisations that it has.
    """

    def __init__(
        self, learned: Learned, field: Field, earlier: "LocalPosterior | None" = None
    ) -> None:
        self.design = learned.design
        self.local_fit = learned.local_fit
        self.calibration = learned.calibration
        self.field = field
        self.sites = sites = field.sites
        self.search = field.search
        self._solvers = field.solvers(learned.kernels, learned.design)
        self.leader = self._solvers[0]
        self.replicates = self.calibration and self.calibration.replicated_noise(sites, self.leader)
        is_exact = self.design.method == "all"
        lent = earlier._exact if earlier else [None] * len(self._solvers)
        self._exact: list[DenseKriging] = (
            list(map(dense_twin, self._solvers, lent)) if is_exact else []
        )
        super().__init__(self._exact[0] if is_exact else self.leader, learned.basis, learned.trend)
        if self.local_fit:
            self._free_noise = self.local_fit.free_noise(self.leader, sites)

    @property
    def degrees(self) -> float:
        is_student = self.local_fit and self.local_fit.free_scale and not self.calibration
        return self.design.n_neighbors if is_student else np.inf

    @property
    def cost(self) -> float:
        solving = self.design.cost(self.leader, len(self._solvers), bool(self.local_fit))
        return self.search.cost + 300 * self._n_candidates + solving

    @property
    def _n_candidates(self) -> int:
        for_design = 0 if self._exact else self.design.n_candidates
        for_calibration = self.calibration.n_nearby if self.calibration else 0
        return max(for_design, min(for_calibration, len(self.sites)))

    def neighbors(self, queries: Floats) -> Indices:
        """Return the sites that predict each query, in the order of choice."""
        if self._exact:
            return self.search.query(queries, self.design.n_neighbors)
        candidates = self.search.query(queries, self._n_candidates)
        return self.design.select(self.leader, queries, candidates)

    def _krige(
        self, queries: Floats, candidates: Indices, with_spread: bool
    ) -> tuple[list[Kriged], LocalEstimates]:
        n_dims = queries.shape[1] if queries.ndim == 2 else 1
        unchanged = LocalEstimates(np.ones((len(queries), n_dims)), np.ones((len(queries), 1)))
        if self._exact:
            parts = []
            for solver in self._exact:
                mean, field = solver.predict(queries, with_spread)
                parts.append(
                    Kriged(mean, field[:, None], solver.covariance.noise(queries)[:, None])
                )
            return parts, unchanged
        neighbors = self.design.select(self.leader, queries, candidates)
        if self.local_fit:
            kriged, estimates = self.local_fit.krige(
                self.leader, self.sites, self._free_noise, queries, neighbors
            )
            return [kriged], estimates
        return [krige(solver, queries, neighbors) for solver in self._solvers], unchanged

    def _predict(self, rows: Rows, with_spread: bool) -> tuple[Moments, LocalEstimates]:
        queries = rows.points
        candidates = np.empty((len(queries), 0), dtype=np.intp)
        if self._n_candidates:
            candidates = self.search.query(queries, self._n_candidates)
        parts, estimates = self._krige(queries, candidates, with_spread)
        calibration = self.calibration
        if calibration is None:
            return self.with_trend(rows, *parts[0]), estimates

        gaps = log_gaps(self.search, self.sites.points, queries, candidates[:, 0])
        around = Surroundings(gaps)
        if with_spread:
            nearest = candidates[:, : calibration.n_nearby]
            if calibration.variance.powers.any():
                around = around._replace(roughness=local_roughness(self.leader, queries, nearest))
            if self.replicates:
                around = around._replace(replicates=self.replicates.among(nearest))
        kriged, factors = calibration.apply(parts, around, with_spread)
        estimates = estimates._replace(scales=factors * estimates.scales)
        return self.with_trend(rows, *kriged), estimates

    def moments(self, rows: Rows, with_spread: bool = True) -> Moments:
        return self._predict(rows, with_spread)[0]

    def _plans(self, queries: Floats, directions: Floats) -> tuple[Plan, Plan, Floats]:
        """Return the designs that predict, those that give the gaps, and their weights' slopes."""
        nearest = Plan.one_each(self.search.query(queries, 1))
        plan = nearest if self._exact else Plan.one_each(self.neighbors(queries))
        return plan, nearest, np.zeros(directions.shape[:2])

    def slopes(self, rows: Rows, tangents: Tangents) -> Slopes:
        queries = rows.points
        directions = tangents.points
        _, estimates = self._predict(rows, with_spread=True)
        plan, for_gaps, weight_slopes = self._plans(queries, directions)
        if self._exact:
            parts = [dense_slopes(solver, queries, directions) for solver in self._exact]
        elif isinstance(self.leader, BackedKriging):
            parts = [self.leader.slopes(queries, directions, plan.designs)]
        elif self.local_fit:
            system = (self.leader, self.sites, self._free_noise)
            parts = [self.local_fit.slopes(*system, queries, directions, plan.designs)]
        else:
            blend = (queries, directions, plan, weight_slopes)
            parts = [planned_slopes(solver, *blend) for solver in self._solvers]
        values, slopes, variances = map(np.array, zip(*parts, strict=True))
        variances = variances[..., : self.n_targets] * (estimates.scales[:, None] + 1e-300)
        if len(parts) == 1:
            return self.slopes_with_trend(rows, tangents, slopes[0], variances[0])

        assert self.calibration
        assert isinstance(self.search, MetricSearch)
        gaps, moves = gap_slopes(
            self.search, self.sites.points, queries, directions, for_gaps, weight_slopes
        )
        logs = np.log(gaps + 1e-300)
        weights = self.calibration.blend(logs)[..., None, None]
        drift = (self.calibration.blend_slopes(logs)[..., None] * values).sum(axis=0)
        mean = (weights * slopes).sum(axis=0) + (moves / (gaps[:, None] + 1e-300))[
            ..., None
        ] * drift[:, None]
        # The leading kernel says whether the function has a slope at all.
        own = slice(self.n_targets)
        spread = average_of_smooth(weights + 1e-9, slopes[..., own], variances, mean[..., own])
        spread[np.broadcast_to(np.isinf(variances[0]), spread.shape)] = np.inf
        return self.slopes_with_trend(rows, tangents, mean, spread)

    def local_estimates(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """Return the factors on each length, those on each target's variance, and its noise."""
        moments, estimates = self._predict(rows, with_spread=True)
        scales, noise, _ = np.broadcast_arrays(estimates.scales, moments.noise, moments.mean)
        return estimates.length_factors, scales, noise
