"""The conjugate posterior and its held-out densities, for many candidates at once.

With K the correlation plus the noise ratio, Y ~ MN(X B, K, Sigma). Arrays have a leading axis
for the candidates. P is K^-1 with B integrated out, and the dual A is K^-1 (Y - X E[B]).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from sklgp._core.typing import Floats, Indices
from sklgp._utils.linalg import inverse_from_factor, jittered_cholesky

from .priors import Prior

# What a row leaves of the scale matrix, when rounding says that it leaves nothing.
_LEAST_SHARE = 1e-15


class ConjugatePosterior(NamedTuple):
    """B | Sigma ~ MN(`mean`, `root` `root`', Sigma) and Sigma ~ IW(`scale`, `degrees`)."""

    mean: Floats
    root: Floats
    scale: Floats
    degrees: float

    def take(self, candidates: Indices | int) -> "ConjugatePosterior":
        """Return some of the candidates. One number drops their axis."""
        return ConjugatePosterior(
            self.mean[candidates], self.root[candidates], self.scale[candidates], self.degrees
        )

    @property
    def covariance(self) -> Floats:
        """The mean of Sigma."""
        return self.scale / (self.degrees - self.scale.shape[-1] - 1)

    @property
    def student_degrees(self) -> float:
        """The degrees of freedom of a coefficient, or of a new row."""
        return self.degrees - self.scale.shape[-1] + 1


def update(prior: Prior, whitened: Floats, n_rows: int) -> ConjugatePosterior:
    """Condition on rows of targets and then terms, which have been multiplied by K^-1/2."""
    n_targets = len(prior.scale)
    terms = whitened[..., n_targets:]
    errors = whitened[..., :n_targets] - terms @ prior.mean
    transposed = terms.swapaxes(-1, -2)
    # A QR factorisation, as the normal equations lose collinear terms under a tiny noise.
    prior_rows = np.linalg.cholesky(prior.precision).T
    prior_rows = np.broadcast_to(prior_rows, (*terms.shape[:-2], *prior_rows.shape))
    root = prior_rows
    if root.size:
        root = np.linalg.inv(np.linalg.qr(np.concatenate([terms, prior_rows], axis=-2), mode="r"))
    change = root @ (root.swapaxes(-1, -2) @ (transposed @ errors))
    errors = np.concatenate([errors - terms @ change, prior_rows @ change], axis=-2)
    scale = prior.scale + errors.swapaxes(-1, -2) @ errors
    return ConjugatePosterior(prior.mean + change, root, scale, prior.degrees + n_rows)


def _mahalanobis(errors: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Return e' scale^-1 e for each row of `errors`, and half the log determinant."""
    factor = np.linalg.cholesky(scale)
    standard = errors @ np.linalg.inv(factor).swapaxes(-1, -2)
    half_log_determinant = np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
    return (standard**2).sum(axis=-1), half_log_determinant[..., None]


def log_student(errors: Floats, factors: Floats, scale: Floats, degrees: float) -> Floats:
    """Return the log density of rows of errors ~ N(0, factor Sigma), Sigma ~ IW(scale, degrees)."""
    n_targets = errors.shape[-1]
    squared, half_log_determinant = _mahalanobis(errors, scale)
    constant = np.log(special.poch((degrees - n_targets + 1 + np.arange(n_targets)) / 2, 0.5)).sum()
    return (
        constant
        - n_targets / 2 * np.log(np.pi * factors)
        - half_log_determinant
        - (degrees + 1) / 2 * np.log1p(squared / factors)
    )


def leave_one_out(posterior: ConjugatePosterior, dual: Floats, precisions: Floats) -> Floats:
    """Return the log density of each row given all others, from its dual and diagonal of P."""
    n_targets = dual.shape[-1]
    degrees = posterior.degrees
    squared, half_log_determinant = _mahalanobis(dual, posterior.scale)
    constant = np.log(special.poch((degrees - n_targets + np.arange(n_targets)) / 2, 0.5)).sum()
    return (
        constant
        + n_targets / 2 * np.log(precisions / np.pi)
        - half_log_determinant
        + (degrees - 1) / 2 * np.log1p(-np.minimum(squared / precisions, 1 - _LEAST_SHARE))
    )


def leave_fold_out(
    posterior: ConjugatePosterior, dual: Floats, precision: Floats, prior: Prior
) -> Floats:
    """Return the log density of each row of a fold given the rows outside it.

    This is for one candidate. `precision` is the fold's block of P.
    """
    # Rows that alone set a coefficient leave the block singular.
    covariance = inverse_from_factor(jittered_cholesky(precision)[0])
    errors = covariance @ dual
    # What the other rows add to the prior's scale cannot be negative, save by rounding.
    values, vectors = np.linalg.eigh(posterior.scale - dual.T @ errors - prior.scale)
    scale = prior.scale + (vectors * np.maximum(values, 0)) @ vectors.T
    factors = np.maximum(np.diag(covariance), 1 / np.diag(precision))
    return log_student(errors, factors, scale, posterior.degrees - len(dual))
