"""The joint distribution of a field at many places, as the engine takes it."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import first_rows, label_rows, rows_by_label
from sklgp._predictive.correlation import Blocks, standard_normal
from sklgp._predictive.covariance_sum import row_blocks
from sklgp._predictive.joint import Correlated, Independent, JointSum, Part
from sklgp._utils.linalg import jittered_cholesky, solve_lower
from sklgp._utils.parallel import batches

from .fields import LatentField, RunPlaces, own_covariance

# Up to here, draws and sums are exact. Their matrix then takes 32 MB.
_MAX_EXACT = 2000
# Beyond, so many places are drawn exactly, and the rest are independent given those.
_N_ANCHORS = 500


def _root(field: LatentField, places: RunPlaces) -> tuple[Floats, Floats]:
    """Return the loadings of errors of unit variance, and the variances that they leave."""
    n_rows = len(places.points)
    is_exact = n_rows <= _MAX_EXACT
    chosen = np.random.default_rng(0).permutation(n_rows)[:_N_ANCHORS]
    anchors = field.at(places if is_exact else places.take(chosen))
    matrix = own_covariance(field, anchors)
    matrix[np.diag_indices(len(matrix))] += 1e-300
    factor = np.tril(jittered_cholesky(matrix)[0])
    if is_exact:
        return factor / np.linalg.norm(factor, axis=1, keepdims=True), np.zeros(n_rows)
    loadings = np.empty((n_rows, _N_ANCHORS))
    for part in batches(n_rows, field.cost + _N_ANCHORS**2):
        located = field.at(places.take(part))
        whitened = solve_lower(factor, field.covariance(anchors, located)).T
        # Rounding can explain more than there is.
        totals = np.maximum(located.variance, (whitened**2).sum(axis=1))
        loadings[part] = whitened / np.sqrt(totals + 1e-300)[:, None]
    return loadings, np.maximum(1 - (loadings**2).sum(axis=1), 0)


@dataclass(frozen=True)
class _FieldErrors:
    """The `Correlation` of a field."""

    field: LatentField
    places: RunPlaces

    def covariance(self) -> tuple[Floats, Blocks]:
        located = self.field.at(self.places)
        matrix = own_covariance(self.field, located)
        blocks = ((part, matrix[part, : part.stop]) for part in row_blocks(len(matrix)))
        return np.sqrt(located.variance + 1e-300), blocks

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        sites = label_rows(np.column_stack([self.places.points, self.places.levels]))
        loadings, rest = _root(self.field, self.places.take(first_rows(sites)))
        draws = loadings @ standard_normal(rng, (loadings.shape[1], n_samples))
        if rest.any():
            draws += np.sqrt(rest)[:, None] * standard_normal(rng, draws.shape)
        return draws, sites

    def sum_variances(self, groups: Indices, coefficients: Floats) -> Floats:
        loadings, rest = _root(self.field, self.places)
        return np.array(
            [
                ((loadings[rows].T @ coefficients[rows]) ** 2).sum(axis=0)
                + rest[rows] @ coefficients[rows] ** 2
                for rows in rows_by_label(groups)
            ]
        )


def joint_of(field: LatentField, places: RunPlaces, include_noise: bool) -> JointSum:
    """Return the normal distribution that has the field's mean and covariance."""
    mean = np.empty((len(places.points), 1))
    variance = np.empty(mean.shape)
    for part in batches(len(mean), field.cost):
        located = field.at(places.take(part))
        mean[part, 0] = located.mean
        variance[part, 0] = located.variance
    parts: list[Part] = []
    if variance.any():
        parts.append(Correlated(np.sqrt(variance), _FieldErrors(field, places)))
    if include_noise:
        parts.append(Independent(np.sqrt(field.noise(places).mean(axis=0))[:, None]))
    return JointSum(mean, parts)
