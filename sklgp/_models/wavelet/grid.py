"""The variational posterior on one shifted grid."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import batches, stop_if_cancelled

from .basis import Basis
from .features import take_submatrix


@dataclass
class GridPosterior:
    """The kept features' coefficients, then the trend's, have this mean and triangular root.

    The other features keep their prior `variances`.
    """

    basis: Basis
    variances: Floats
    kept: Indices
    mean: Floats
    root: Floats

    def __post_init__(self) -> None:
        self.root = np.ascontiguousarray(self.root)
        self.addresses = self.basis.addresses(self.kept)
        self.trend = self.mean[len(self.kept) :]
        self._covariance = np.empty(self.root.shape)
        for rows in batches(len(self.root), self.root.size / 10):
            stop_if_cancelled()
            # These rows of the triangle are zero in the earlier columns.
            tail = self.root[:, rows.start :]
            self._covariance[rows] = tail[rows] @ tail.T
        self._coefficients = np.zeros(self.basis.size)
        self._coefficients[self.kept] = self.mean[: len(self.kept)]
        self._left_out = self.variances * self.basis.left_out_shares(self.kept)

    def emptied(self) -> "GridPosterior":
        """Return a grid with no features and no trend."""
        variances = np.zeros(self.basis.size)
        return GridPosterior(self.basis, variances, self.kept[:0], np.empty(0), np.empty((0, 0)))

    def level_means(self, places: Floats) -> Floats:
        """Return what each level adds to the mean, with shape (levels, places)."""
        return self.basis.combine(places, self._coefficients)

    def predict(self, places: Floats, terms: Floats) -> Floats:
        """Return the mean."""
        return self.level_means(places).sum(axis=0) + terms @ self.trend

    def kept_variance(self, places: Floats, terms: Floats) -> Floats:
        """Return the posterior variance of the kept features and the trend."""
        out = np.empty(len(places))
        for rows, active, block in self.basis.blocks(places, self.addresses, terms):
            covariance = np.empty((len(active), len(active)))
            take_submatrix(self._covariance, active, covariance)
            out[rows] = np.einsum("ij,ij->j", covariance @ block, block)
        return np.maximum(out, 0)

    def slope_loadings(self, places: Floats, terms: Floats) -> Floats:
        """Return the errors that the slopes' errors bring, as loadings on standard normals.

        The slopes come last, so they depend on the root's last columns alone.
        """
        n_slopes = max(terms.shape[1] - 1, 0)
        out = np.empty((len(places), n_slopes))
        if n_slopes == 0:
            return out
        for rows, active, block in self.basis.blocks(places, self.addresses, terms):
            out[rows] = block.T @ self.root[active, -n_slopes:]
        return out

    def left_out_variance(self, places: Floats) -> Floats:
        """Return the prior variance of the other features, and of the levels beyond the finest."""
        return self.basis.combine(places, self._left_out, squared=True).sum(axis=0)
