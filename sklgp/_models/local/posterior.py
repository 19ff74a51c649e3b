"""Prediction from local designs, for one target or for several that share a kernel."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch, Search
from sklgp._data.columns import Rows
from sklgp._data.trend_basis import TrendBasis
from sklgp._predictive.posterior import Moments
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.trend import Trend
from sklgp._solvers.universal import UniversalKriging

from .calibration import Calibration, Surroundings, local_roughness
from .designs import Design
from .field import Field
from .local_fit import Kriged, LocalEstimates, LocalFit


class Learned(NamedTuple):
    """The kernels to blend, of which the first chooses the neighbours, and how they are used."""

    kernels: list[Kernel]
    basis: TrendBasis
    trend: Trend
    design: Design
    local_fit: LocalFit | None
    calibration: Calibration | None


def dense_twin(solver: NeighborKriging) -> DenseKriging:
    """Return the exact solver of the same system."""
    return DenseKriging(solver.covariance, solver.points, solver.values, solver.noise)


def krige(solver: NeighborKriging, queries: Floats, neighbors: Indices) -> Kriged:
    mean, field = solver.krige(queries, neighbors)
    return Kriged(mean, field[:, None], solver.covariance.noise(queries)[:, None])


def log_gaps(search: Search, points: Floats, queries: Floats, nearest: Indices) -> Floats:
    """Return the log of each query's distance to its nearest site."""
    assert isinstance(search, MetricSearch)
    return np.log(search.distances(queries, points[nearest]) + 1e-300)


class LocalPosterior(UniversalKriging):
    """A blend of kernels over each query's own design. The `field` is what the trend leaves."""

    def __init__(self, learned: Learned, field: Field) -> None:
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
        self._exact = [dense_twin(solver) for solver in self._solvers] if is_exact else []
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

    def local_estimates(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """Return the factors on each length, those on each target's variance, and its noise."""
        moments, estimates = self._predict(rows, with_spread=True)
        scales, noise, _ = np.broadcast_arrays(estimates.scales, moments.noise, moments.mean)
        return estimates.length_factors, scales, noise
