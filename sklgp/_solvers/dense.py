"""Kriging from every training point, with one factorisation for all queries."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sklgp._core.covariance import Covariance, IndefiniteKernelError, noise_floor
from sklgp._core.dense import cholesky
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import nearest_zero
from sklgp._predictive.correlation import Blocks, Correlation, standard_normal
from sklgp._predictive.covariance_sum import row_blocks
from sklgp._predictive.sequential import distinct_sites
from sklgp._utils.linalg import inverse_from_factor, jittered_cholesky, solve_lower
from sklgp._utils.parallel import Runner, batches, product_batches, stop_if_cancelled

from .neighbors import NearbyErrors
from .solver import Solver, less_trend


class DenseKriging(Solver):
    """The exact posterior. `factor` is the Cholesky factor of K, and `dual` is K^-1 `values`.

    Without `floor`, `noise` is taken as it is, though K may then fail to factorise.
    """

    # Exact draws need a factorisation over the queries, which takes about a second at this size.
    max_exact_draws = 5000

    def __init__(
        self,
        covariance: Covariance,
        points: Floats,
        values: Floats,
        noise: Floats,
        floor: bool = True,
    ) -> None:
        super().__init__(covariance, points, values, noise)
        self.is_floored = floor
        self.factor = np.zeros((len(points), len(points)), order="F")
        for part in batches(len(points), 100 * len(points), max_rows=256):
            self.factor[:, part] = np.triu(covariance.cross(points[part], points), part.start).T
        diagonal = np.einsum("ii->i", self.factor)
        if floor:
            self.noise = np.maximum(noise, noise_floor(diagonal))
        diagonal += self.noise
        if not cholesky(self.factor, stop_if_cancelled):
            raise IndefiniteKernelError
        self.dual = solve_lower(self.factor, solve_lower(self.factor, values), transposed=True)

    @property
    def cost(self) -> float:
        # BLAS makes the triangular solve so cheap that a batch is bounded by its memory: about a
        # million covariances.
        return len(self.points) * (400 + self.values.shape[1] / 10)

    def precision(self) -> Floats:
        """Return the inverse of K."""
        return inverse_from_factor(self.factor.copy(order="F"))

    def whiten(self, cross: Floats) -> Floats:
        """Return the factor's inverse times ``cross.T``, which it may overwrite."""
        return linalg.solve_triangular(
            self.factor, cross.T, lower=True, overwrite_b=True, check_finite=False
        )

    def predict(self, queries: Floats, with_variance: bool = True) -> tuple[Floats, Floats]:
        cross = self.covariance.cross(queries, self.points)
        means = cross @ self.dual
        if not with_variance:
            return means, np.zeros(len(queries))
        whitened = self.whiten(cross)
        explained = np.einsum("ij,ij->j", whitened, whitened)
        return means, np.maximum(self.covariance.variance(queries) - explained, 0)

    def error_covariance(self, queries: Floats) -> tuple[Floats, Blocks]:
        """Do as `Correlation.covariance`. The noise floor keeps the result positive definite."""
        n_points = len(self.points)
        whitened = np.empty((len(queries), n_points))
        for part in product_batches(len(queries), n_points * (n_points + 1000)):
            whitened[part] = self.whiten(self.covariance.cross(queries[part], self.points)).T
        prior = self.covariance.variance(queries)
        explained = np.einsum("ij,ij->i", whitened, whitened)
        variances = np.maximum(prior - explained, 0) + noise_floor(prior)
        # Parts of a matrix must be rounded alike to be definite, so each gets the same origin.
        anchored = np.concatenate([nearest_zero(queries), queries])

        def blocks() -> Blocks:
            for part in row_blocks(len(queries), n_points):
                block = whitened[part] @ whitened[: part.stop].T
                cross = self.covariance.cross(queries[part], anchored[: 1 + part.stop])
                np.subtract(cross[:, 1:], block, out=block)
                np.fill_diagonal(block[:, part], variances[part])
                yield part, block

        return np.sqrt(variances), blocks()

    def error_correlation(self, queries: Floats, runner: Runner) -> Correlation:
        return _ExactErrors(self, queries, runner)

    def whitened(self, runner: Runner) -> Iterator[Floats]:
        yield solve_lower(self.factor, self.values)

    def subtract_trend(self, coefficients: Floats) -> None:
        super().subtract_trend(coefficients)
        self.dual = less_trend(self.dual, coefficients)


@dataclass(frozen=True)
class _ExactErrors:
    """The exact correlation, save in draws at so many sites that it would be slow."""

    solver: DenseKriging
    queries: Floats
    runner: Runner

    def covariance(self) -> tuple[Floats, Blocks]:
        return self.solver.error_covariance(self.queries)

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        sites, labels = distinct_sites(self.queries)
        if len(sites) > self.solver.max_exact_draws:
            return NearbyErrors(self.solver, self.queries, self.runner).sample(n_samples, rng)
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
