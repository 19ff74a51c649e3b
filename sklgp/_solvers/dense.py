"""Kriging from every training point, with one factorisation for all queries."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sklgp._core.covariance import Covariance, IndefiniteKernelError, noise_floor
from sklgp._core.dense import cholesky
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import nearest_zero
from sklgp._data.inputs import is_numeric_table
from sklgp._data.labels import sums_by_label, whole_groups
from sklgp._predictive.correlation import Blocks, Correlation, standard_normal
from sklgp._predictive.covariance_sum import row_blocks
from sklgp._predictive.sequential import distinct_sites
from sklgp._utils.linalg import inverse_from_factor, jittered_cholesky, solve_lower
from sklgp._utils.parallel import Runner, batches, product_batches, stop_if_cancelled

from .neighbors import NearbyErrors
from .solver import Solver, less_trend

# Small groups of queries share one covariance, of about this many sites.
_SITES_AT_ONCE = 256


class DenseKriging(Solver):
    """The exact posterior. `factor` is the Cholesky factor of K, and `dual` is K^-1 `values`.

    Without `floor`, `noise` is taken as it is, though K may then fail to factorise. The work of
    an `earlier` solver of the same covariance is reused, if its points and noise come first here.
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
        earlier: "DenseKriging | None" = None,
    ) -> None:
        super().__init__(covariance, points, values, noise)
        self.is_floored = floor
        if floor:
            self.noise = np.maximum(noise, noise_floor(covariance.variance(points)))
        if earlier is not None and self._begins_with(earlier):
            self.factor = self._extended(earlier)
        else:
            self.factor = self._factorized(self._matrix(0))
        self.dual = solve_lower(self.factor, solve_lower(self.factor, values), transposed=True)

    def _matrix(self, first: int) -> Floats:
        """Return the lower triangle of K, for the points from `first` on."""
        points = self.points[first:]
        matrix = np.zeros((len(points), len(points)), order="F")
        for part in batches(len(points), 100 * len(points), max_rows=256):
            matrix[:, part] = np.triu(self.covariance.cross(points[part], points), part.start).T
        np.einsum("ii->i", matrix)[:] += self.noise[first:]
        return matrix

    @staticmethod
    def _factorized(matrix: Floats) -> Floats:
        if not cholesky(matrix, stop_if_cancelled):
            raise IndefiniteKernelError
        return matrix

    def _begins_with(self, earlier: "DenseKriging") -> bool:
        size = len(earlier.points)
        has_same_noise = np.array_equal(self.noise[:size], earlier.noise)
        return (
            has_same_noise
            and is_numeric_table(self.points)
            and np.array_equal(self.points[:size], earlier.points)
        )

    def _extended(self, earlier: "DenseKriging") -> Floats:
        size = len(earlier.points)
        if size == len(self.points):
            return earlier.factor
        whitened = solve_lower(
            earlier.factor, self.covariance.cross(self.points[size:], earlier.points).T
        )
        factor = np.zeros((len(self.points), len(self.points)), order="F")
        factor[:size, :size] = earlier.factor
        factor[size:, :size] = whitened.T
        rest = linalg.blas.dsyrk(-1, whitened, 1, self._matrix(size), trans=True, lower=True)
        factor[size:, size:] = self._factorized(rest)
        return factor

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
        return linalg.lapack.dtrtrs(self.factor, cross.T, lower=True, overwrite_b=True)[0]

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
    """The exact correlation, save in draws or sums at so many sites that it would be slow."""

    solver: DenseKriging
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
