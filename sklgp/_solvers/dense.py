"""Kriging from every training point, with one factorisation for all queries."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from sklgp._core.covariance import Covariance, IndefiniteKernelError, noise_floor
from sklgp._core.dense import cholesky
from sklgp._core.typing import Floats
from sklgp._data.columns import nearest_zero
from sklgp._data.inputs import is_numeric_table
from sklgp._predictive.correlation import Blocks
from sklgp._predictive.covariance_sum import row_blocks
from sklgp._utils.linalg import inverse_from_factor, solve_lower
from sklgp._utils.parallel import Runner, batches, product_batches, stop_if_cancelled

from .exact import ExactSolver


class DenseKriging(ExactSolver):
    """The exact posterior. `factor` is the Cholesky factor of K.

    Without `floor`, `noise` is taken as it is, though K may then fail to factorise. The work of
    an `earlier` solver of the same covariance is reused, if its points and noise come first here.
    """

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

    def precision_diagonal(self) -> Floats:
        """Return the diagonal of that."""
        return self.precision().diagonal().copy()

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self.factor.diagonal()).sum())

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

    def whitened(self, runner: Runner) -> Iterator[Floats]:
        yield solve_lower(self.factor, self.values)
