"""The fitted model of one target, or of several that share a kernel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch, Search, search_for
from sklgp._data.columns import Rows
from sklgp._fitting.calibration import Calibration
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.trend import TrendBasis

from .local_fit import LocalEstimates, LocalFit
from .member import N_ROUGHNESS_NEIGHBORS, Design, Kriged, Member
from .sites import Sites


class Prediction(NamedTuple):
    """Per query and target: the mean, and the variances of the field and of the noise.

    The trend's uncertainty adds ``loadings @ loadings.T`` to every target's covariance.
    """

    mean: Floats
    signal: Floats
    noise: Floats
    loadings: Floats
    estimates: LocalEstimates


def log_gaps(search: Search, points: Floats, queries: Floats, nearest: Indices) -> Floats:
    """Return the log of each query's distance to its nearest site."""
    assert isinstance(search, MetricSearch)
    return np.log(search.distances(queries, points[nearest]) + 1e-300)


@dataclass
class Field:
    """A blend of kernels over shared neighbourhoods, which the first kernel chooses."""

    kernels: list[Kernel]
    sites: Sites
    site_rows: Indices
    design: Design
    basis: TrendBasis
    coefficients: Floats
    coefficient_root: Floats
    local_fit: LocalFit | None
    calibration: Calibration | None

    def __post_init__(self) -> None:
        sites = self.sites
        self.n_targets = self.coefficients.shape[1]
        self.members = [Member(kernel, sites) for kernel in self.kernels]
        self.leader = self.members[0]
        self.search = search_for(sites.points, self.leader.covariance)
        self._dense = [
            DenseKriging(member.covariance, sites.points, sites.values, member.noise)
            for member in (self.members if self.design.method == "all" else [])
        ]
        self._free_noise = self.local_fit.free_noise(self.leader) if self.local_fit else np.empty(0)

    @property
    def dense(self) -> DenseKriging | None:
        """The leading kernel's exact posterior, where every site is a neighbour."""
        return self._dense[0] if self._dense else None

    @property
    def degrees(self) -> float:
        """The degrees of freedom of the predictive distribution."""
        is_student = self.local_fit and self.local_fit.free_scale and not self.calibration
        return self.design.n_neighbors if is_student else np.inf

    @property
    def cost(self) -> float:
        """A rough count of the multiply-adds for one query."""
        solving = self.leader.cost(self.design, len(self.members), bool(self.local_fit))
        return self.search.cost + 300 * self._n_candidates + solving

    @property
    def _n_candidates(self) -> int:
        count = 1 if self.design.method == "all" else self.design.n_candidates
        if self.calibration:
            count = max(count, min(N_ROUGHNESS_NEIGHBORS, len(self.sites.points)))
        return count

    def neighbors(self, queries: Floats) -> Indices:
        """Return the sites that predict each query, in the order of choice."""
        if self.design.method == "all":
            return self.search.query(queries, self.design.n_neighbors)
        return self.leader.select(
            queries, self.search.query(queries, self._n_candidates), self.design
        )

    def _krige(
        self, queries: Floats, candidates: Indices, with_spread: bool
    ) -> tuple[list[Kriged], LocalEstimates]:
        n_dims = queries.shape[1] if queries.ndim == 2 else 1
        unchanged = LocalEstimates(np.ones((len(queries), n_dims)), np.ones((len(queries), 1)))
        if self._dense:
            parts = []
            for dense in self._dense:
                mean, variance = dense.predict(queries, with_spread)
                parts.append(
                    Kriged(mean, variance[:, None], dense.covariance.noise(queries)[:, None])
                )
            return parts, unchanged
        neighbors = self.leader.select(queries, candidates, self.design)
        if self.local_fit:
            kriged, estimates = self.local_fit.krige(
                self.leader, self._free_noise, queries, neighbors, self.n_targets
            )
            return [kriged], estimates
        return [member.krige(queries, neighbors) for member in self.members], unchanged

    def predict(self, rows: Rows, with_spread: bool = True) -> Prediction:
        """Predict a batch of rows. Without spread, only the mean is meaningful."""
        queries = rows.points
        needs_search = self.calibration or not self._dense
        candidates = (
            self.search.query(queries, self._n_candidates)
            if needs_search
            else np.empty((0, 0), dtype=np.intp)
        )
        parts, estimates = self._krige(queries, candidates, with_spread)
        mean, signal, noise = parts[0]
        if self.calibration:
            gaps = log_gaps(self.search, self.sites.points, queries, candidates[:, 0])
            weights = self.calibration.blend(gaps).T[..., None]
            mean, signal, noise = (
                (weights * np.array(one)).sum(axis=0) for one in zip(*parts, strict=True)
            )
            if with_spread:
                roughness = np.zeros(len(queries))
                if self.calibration.powers.any():
                    roughness = self.leader.roughness(queries, candidates)
                factor = self.calibration.variance_factor(gaps, roughness)[:, None]
                nearest = candidates[:, :N_ROUGHNESS_NEIGHBORS]
                signal = signal * factor
                noise = self.sites.replicated_noise(nearest, noise * factor)
                estimates = estimates._replace(scales=estimates.scales * factor)

        terms = self.basis(rows)
        residual = mean[:, : self.n_targets]
        kriged_terms = mean[:, self.n_targets :]
        return Prediction(
            residual + terms @ self.coefficients,
            np.broadcast_to(signal, residual.shape),
            np.broadcast_to(noise, residual.shape),
            (terms - kriged_terms) @ self.coefficient_root,
            estimates,
        )
