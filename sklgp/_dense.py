"""Kriging from every training point, with one factorisation for all queries."""

import numpy as np
from scipy import linalg

from ._core.covariance import Covariance, IndefiniteKernelError
from ._core.patch import RELATIVE_NOISE_FLOOR
from ._parallel import batches
from ._typing import Floats


def _floor(variance: Floats) -> Floats:
    return np.maximum(RELATIVE_NOISE_FLOOR * variance, 1e-300)


class DenseKriging:
    """The exact posterior of each column of `values`."""

    def __init__(
        self, covariance: Covariance, points: Floats, values: Floats, noise: Floats
    ) -> None:
        self.covariance, self.points = covariance, points
        matrix = np.empty((len(points), len(points)))
        for part in batches(len(points), 100 * len(points)):
            matrix[part] = covariance.cross(points[part], points)
        matrix[np.diag_indices(len(points))] += np.maximum(noise, _floor(np.diag(matrix)))
        self.factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            raise IndefiniteKernelError
        self.dual = linalg.cho_solve((self.factor, True), values, check_finite=False)

    def precision(self) -> Floats:
        """Return the inverse of the training covariance."""
        lower = linalg.lapack.dpotri(self.factor, lower=True)[0]
        return lower + np.tril(lower, -1).T

    def _whiten(self, cross: Floats) -> Floats:
        return linalg.solve_triangular(
            self.factor, cross.T, lower=True, overwrite_b=True, check_finite=False
        )

    def predict(self, queries: Floats, with_variance: bool) -> tuple[Floats, Floats]:
        """Return the means, and the noise-free variances or zeros."""
        cross = self.covariance.cross(queries, self.points)
        mean = cross @ self.dual
        if not with_variance:
            return mean, np.zeros(len(queries))
        whitened = self._whiten(cross)
        explained = np.einsum("ij,ij->j", whitened, whitened)
        return mean, np.maximum(self.covariance.variance(queries) - explained, 0)

    def joint_covariance(self, queries: Floats) -> Floats:
        """Return the noise-free covariance, with the floor that keeps it positive definite."""
        parts = batches(len(queries), len(self.points) * max(len(self.points), len(queries)) / 20)
        whitened = np.empty((len(queries), len(self.points)))
        out = np.empty((len(queries), len(queries)))
        for part in parts:
            whitened[part] = self._whiten(self.covariance.cross(queries[part], self.points)).T
            known = slice(part.stop)
            out[part, known] = self.covariance.cross(queries[part], queries[known])
            out[part, known] -= whitened[part] @ whitened[known].T
            out[part, part] = (out[part, part] + out[part, part].T) / 2
            out[: part.start, part] = out[part, : part.start].T
        diagonal = np.maximum(np.diag(out), 0) + _floor(self.covariance.variance(queries))
        np.fill_diagonal(out, diagonal)
        return out
