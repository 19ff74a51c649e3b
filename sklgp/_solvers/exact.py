"""Solvers that factorise one covariance of all the points, and so know their errors exactly."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import sums_by_label, whole_groups
from sklgp._predictive.correlation import Blocks, Correlation, standard_normal
from sklgp._predictive.sequential import distinct_sites
from sklgp._utils.linalg import jittered_cholesky
from sklgp._utils.parallel import Runner, product_batches, stop_if_cancelled

from .neighbors import NearbyErrors
from .solver import Solver, less_trend

# Small groups of queries share one covariance, of about this many sites.
_SITES_AT_ONCE = 256


class ExactSolver(Solver):
    """`dual` is K^-1 `values`."""

    dual: Floats
    # Exact draws need a factorisation over the queries, which takes about a second at this size.
    max_exact_draws = 5000

    @abstractmethod
    def error_covariance(self, queries: Floats) -> tuple[Floats, Blocks]:
        """Do as `Correlation.covariance`. The noise floor keeps the result positive definite."""

    def error_correlation(self, queries: Floats, runner: Runner) -> Correlation:
        return ExactErrors(self, queries, runner)

    def subtract_trend(self, coefficients: Floats) -> None:
        super().subtract_trend(coefficients)
        self.dual = less_trend(self.dual, coefficients)


@dataclass(frozen=True)
class ExactErrors:
    """The exact correlation, save in draws or sums at so many sites that it would be slow."""

    solver: ExactSolver
    queries: Floats
    runner: Runner

    def covariance(self) -> tuple[Floats, Blocks]:
        return self.solver.error_covariance(self.queries)

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        sites, labels, _ = distinct_sites(self.queries)
        if len(sites) > self.solver.max_exact_draws:
            return NearbyErrors(self.solver.whole, self.queries, self.runner).sample(n_samples, rng)
        std, blocks = self.solver.error_covariance(sites)
        correlation = np.zeros((len(sites), len(sites)), order="F")
        for part, block in blocks:
            stop_if_cancelled()
            correlation[part, : part.stop] = block / std[part, None] / std[: part.stop]
        # Where variances are mere rounding error, so are the correlations between them.
        root, jitter = jittered_cholesky(correlation)
        draws = standard_normal(rng, (n_samples, len(sites))).T
        scale = (1 + jitter) ** -0.5
        for part in product_batches(n_samples, root.size / 2):
            draws[:, part] = linalg.blas.dtrmm(scale, root, draws[:, part], lower=True)
        return draws, labels

    def sum_variances(self, groups: Indices, coefficients: Floats) -> Floats:
        sites, labels, groups = distinct_sites(self.queries, groups)
        coefficients = sums_by_label(labels, coefficients)
        variances = np.zeros((groups[-1] + 1, coefficients.shape[1]))
        is_large = np.bincount(groups)[groups] > self.solver.max_exact_draws
        if is_large.any():
            nearby = NearbyErrors(self.solver.whole, sites[is_large], self.runner)
            found = nearby.sum_variances(groups[is_large], coefficients[is_large])
            variances[: len(found)] = found
        small = np.flatnonzero(~is_large)
        for lot in whole_groups(groups[small], _SITES_AT_ONCE):
            rows = small[lot]
            own = groups[rows]
            std, blocks = self.solver.error_covariance(sites[rows])
            scaled = coefficients[rows] / std[:, None]
            for part, block in blocks:
                stop_if_cancelled()
                block *= own[part, None] == own[: part.stop]
                # Earlier columns stand for their mirror image too.
                block[:, : part.start] *= 2
                np.add.at(variances, own[part], scaled[part] * (block @ scaled[: part.stop]))
        return np.maximum(variances, 0)
