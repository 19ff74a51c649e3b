"""The predictive distribution of many rows together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.dense import cholesky
from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import batches, product_batches, stop_if_cancelled


class Joint(Protocol):
    """What a model supplies for `return_cov` and `sample_y`."""

    def covariance(self) -> Floats:
        """Return a new array of shape (rows, rows, targets)."""

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return a new array of shape (rows, targets, n_samples)."""


class Correlation(Protocol):
    """How errors of unit variance move together."""

    def matrix(self) -> Floats:
        """Return a new array of shape (sites, sites)."""

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return a new array of shape (sites, n_samples)."""


def standard_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Draw as ``rng.standard_normal`` does, in pieces that let Ctrl-C through."""
    out = np.empty(shape)
    for part in batches(out.size, 1):
        rng.standard_normal(out=out.reshape(-1)[part])
    return out


def to_correlation(covariance: Floats) -> Floats:
    """Scale a covariance matrix to a unit diagonal, in place."""
    std = np.sqrt(np.diag(covariance))
    covariance /= std
    covariance /= std[:, None]
    return covariance


@dataclass(frozen=True)
class DenseCorrelation:
    """The correlation of a positive definite covariance matrix."""

    covariance: Floats

    def matrix(self) -> Floats:
        """Return the correlation matrix."""
        return to_correlation(self.covariance.copy())

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return normal draws with this correlation."""
        # Where variances are mere rounding error, so are the correlations between them.
        for jitter in (0, 1e-8, 1e-4, 1e-2, 1):
            root = self.matrix().T
            np.fill_diagonal(root, 1 + jitter)
            if cholesky(root, stop_if_cancelled):
                draws = standard_normal(rng, (n_samples, len(root))).T
                scale = (1 + jitter) ** -0.5
                for part in product_batches(n_samples, root.size / 2):
                    draws[:, part] = linalg.blas.dtrmm(scale, root, draws[:, part], lower=True)
                return draws
        raise IndefiniteKernelError


@dataclass(frozen=True)
class ScaledJoint:
    """Independent targets that share one correlation between sites.

    A row is its mean, plus `field_std` times its site's correlated error, plus `loadings` times
    the trend's standard normal errors, plus noise. Finite `degrees` make that a multivariate t
    with the same covariance. Arrays have a row per query, then a column per target.
    """

    mean: Floats
    field_std: Floats
    noise_std: Floats
    loadings: Floats
    sites: Indices
    correlation: Correlation
    degrees: float = np.inf

    def covariance(self) -> Floats:
        """Return the covariance, with shape (rows, rows, targets)."""
        n_rows, n_targets = self.mean.shape
        correlation = self.correlation.matrix()
        out = np.empty((n_rows, n_rows, n_targets))
        for start in range(0, n_rows, 256):
            rows = slice(start, start + 256)
            np.multiply(self.field_std[rows, None], self.field_std, out=out[rows])
            out[rows] *= correlation[self.sites[rows]][:, self.sites, None]
            if self.loadings.size:
                out[rows] += (self.loadings[rows] @ self.loadings.T)[..., None]
        out[np.diag_indices(n_rows)] += self.noise_std**2
        return out

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return draws, with shape (rows, targets, n_samples)."""
        shape = (*self.mean.shape, n_samples)
        draws = self.correlation.sample(shape[1] * n_samples, rng)[self.sites].reshape(shape)
        draws *= self.field_std[..., None]
        if self.loadings.size:
            trend_errors = rng.standard_normal((self.loadings.shape[1], *shape[1:]))
            draws += np.tensordot(self.loadings, trend_errors, 1)
        if self.noise_std.any():
            for part in batches(len(draws), 100 * draws[0].size):
                draws[part] += self.noise_std[part, :, None] * rng.standard_normal(
                    draws[part].shape
                )
        if np.isfinite(self.degrees):
            draws *= np.sqrt((self.degrees - 2) / rng.chisquare(self.degrees, shape[1:]))
        draws += self.mean[..., None]
        return draws


@dataclass(frozen=True)
class SideBySide:
    """Independent groups of targets, in order."""

    groups: Sequence[Joint]

    def covariance(self) -> Floats:
        """Return the covariance, with shape (rows, rows, targets)."""
        parts = [group.covariance() for group in self.groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return draws, with shape (rows, targets, n_samples)."""
        parts = [group.sample(n_samples, rng) for group in self.groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
