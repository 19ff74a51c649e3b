"""Kriging from every training point, with one factorisation for all queries."""

import numpy as np
from scipy import linalg

from sklgp._core.covariance import Covariance, IndefiniteKernelError
from sklgp._core.dense import cholesky, invert_from_cholesky
from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats
from sklgp._utils.parallel import batches, product_batches, stop_if_cancelled


def _floor(variance: Floats) -> Floats:
    return np.maximum(RELATIVE_NOISE_FLOOR * variance, 1e-300)


def mirror_lower(matrix: Floats) -> Floats:
    """Copy the lower triangle onto the upper one, in place."""
    for part in batches(len(matrix), 1, max_rows=256):
        corner = np.tril(matrix[part, part])
        matrix[part, part] = corner + np.tril(corner, -1).T
        matrix[part, part.stop :] = matrix[part.stop :, part].T
    return matrix


def solve_lower(factor: Floats, columns: Floats, transposed: bool = False) -> Floats:
    """Return the columns times the inverse of a lower triangle, or of its transpose."""
    out = np.array(columns, order="F")
    for part in product_batches(out.shape[1], factor.size / 2):
        out[:, part] = linalg.lapack.dtrtrs(factor, out[:, part], lower=True, trans=transposed)[0]
    return out


class DenseKriging:
    """The exact posterior of each column of `values`."""

    def __init__(
        self,
        covariance: Covariance,
        points: Floats,
        values: Floats,
        noise: Floats,
        floor: bool = True,
    ) -> None:
        self.covariance = covariance
        self.points = points
        self.factor = np.zeros((len(points), len(points)), order="F")
        for part in batches(len(points), 100 * len(points), max_rows=256):
            self.factor[:, part] = np.triu(self._cross(points[part], points), part.start).T
        diagonal = np.einsum("ii->i", self.factor)
        self.noise = np.maximum(noise, _floor(diagonal)) if floor else noise
        diagonal += self.noise
        if not cholesky(self.factor, stop_if_cancelled):
            raise IndefiniteKernelError
        self.dual = solve_lower(self.factor, solve_lower(self.factor, values), transposed=True)

    def _cross(self, left: Floats, right: Floats) -> Floats:
        """Round every point about the same origin. Parts of a matrix must agree to be definite."""
        return self.covariance.cross(left, np.concatenate([self.points[:1], right]))[:, 1:]

    def precision(self) -> Floats:
        """Return the inverse of the training covariance."""
        matrix = self.factor.copy(order="F")
        invert_from_cholesky(matrix, stop_if_cancelled)
        return mirror_lower(matrix)

    def whiten(self, cross: Floats) -> Floats:
        """Return the factor's inverse times ``cross.T``, which it may overwrite."""
        return linalg.solve_triangular(
            self.factor, cross.T, lower=True, overwrite_b=True, check_finite=False
        )

    def predict(self, queries: Floats, with_variance: bool) -> tuple[Floats, Floats]:
        """Return the means, and the noise-free variances or zeros."""
        cross = self.covariance.cross(queries, self.points)
        mean = cross @ self.dual
        if not with_variance:
            return mean, np.zeros(len(queries))
        whitened = self.whiten(cross)
        explained = np.einsum("ij,ij->j", whitened, whitened)
        return mean, np.maximum(self.covariance.variance(queries) - explained, 0)

    def joint_covariance(self, queries: Floats) -> Floats:
        """Return the noise-free covariance, with the floor that keeps it positive definite."""
        parts = product_batches(
            len(queries), len(self.points) * max(len(self.points), len(queries))
        )
        whitened = np.empty((len(queries), len(self.points)))
        out = np.empty((len(queries), len(queries)))
        for part in parts:
            whitened[part] = self.whiten(self.covariance.cross(queries[part], self.points)).T
            known = slice(part.stop)
            out[part, known] = self._cross(queries[part], queries[known])
            out[part, known] -= whitened[part] @ whitened[known].T
        diagonal = np.maximum(np.diag(out), 0) + _floor(self.covariance.variance(queries))
        np.fill_diagonal(out, diagonal)
        return mirror_lower(out)
