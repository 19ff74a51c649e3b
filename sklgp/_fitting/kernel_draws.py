"""Matern kernels drawn from their posterior, for rows too few to settle on one.

The best kernel for five rows is often all noise, or none, and either is sure of itself. An
average over the kernels that the rows allow holds that doubt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import label_rows
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._solvers.trend import COLLINEAR, least_squares
from sklgp._utils.linalg import reduce_rows

from .particles import evenly_spaced, sample_posterior

# Up to here the best kernel alone covers too little. Beyond, the cost of the draws grows fast.
MAX_SITES_TO_AVERAGE = 24
# Each one multiplies the time of a prediction.
_N_KEPT = 24
# Normal priors on logs, as a mean and a standard deviation. The field's variance is relative to
# that of the rows. It is wide, as a few rows can be alike by chance.
_VARIANCE_PRIOR = (2.5, 3.0)
# Of the noise over the field's variance: from an exact simulator to more noise than signal.
_NOISE_RATIO_PRIOR = (-3.5, 3.0)
# Of a length, in standard deviations of its column and per root of the dimension. The columns share
# a part of their deviation from that, and each has another part of its own.
_LENGTH_PRIOR = (0.2, 1.0)
_OWN_LENGTH_SPREAD = 0.7
# Relative to the field's variance. With it, any correlation matrix of this size factorises.
_LEAST_NOISE = 1e-12
_N_SHARED = 4


class KernelDraws(NamedTuple):
    """Kernels of equal weight. Each `metrics` row holds inverse length scales."""

    nus: Floats
    metrics: Floats
    variances: Floats
    noise_ratios: Floats

    def covariances(self) -> list[NativeCovariance]:
        return [
            NativeCovariance.matern(nu, metric, variance * ratio, variance)
            for nu, metric, variance, ratio in zip(*self, strict=True)
        ]


@dataclass(frozen=True)
class KernelSpace:
    """The kernels to draw from. A `noise_ratio` of None is drawn too.

    A column's length is a multiple of the inverse of its entry in `metric`, within `length_bounds`.
    Columns with the same entry in `length_numbers` share that multiple.
    """

    nus: Sequence[float]
    metric: Floats
    length_numbers: Indices
    n_dims: int
    noise_ratio: float | None
    length_bounds: Floats | tuple[float, float] = (1e-300, np.inf)

    @property
    def n_parameters(self) -> int:
        return _N_SHARED + int(self.length_numbers.max()) + 1

    def kernels(self, standard: Floats, variance: float) -> KernelDraws:
        """Return the kernels that rows of standard normal numbers stand for."""
        family, amplitude, noise, length = standard[:, :_N_SHARED].T
        places = np.minimum(special.ndtr(family) * len(self.nus), len(self.nus) - 1)
        logs = _LENGTH_PRIOR[0] + _LENGTH_PRIOR[1] * length[:, None]
        logs = logs + _OWN_LENGTH_SPREAD * standard[:, _N_SHARED + self.length_numbers]
        shortest, longest = np.transpose(self.length_bounds)
        metrics = np.clip(
            self.metric * np.exp(-logs) / np.sqrt(self.n_dims), 1 / longest, 1 / shortest
        )
        ratios = np.exp(_NOISE_RATIO_PRIOR[0] + _NOISE_RATIO_PRIOR[1] * noise)
        if self.noise_ratio is not None:
            ratios[:] = self.noise_ratio
        totals = variance * np.exp(_VARIANCE_PRIOR[0] + _VARIANCE_PRIOR[1] * amplitude)
        nus = np.asarray(self.nus)[places.astype(np.intp)]
        return KernelDraws(nus, np.ascontiguousarray(metrics), totals / (1 + ratios), ratios)


class RestrictedLikelihood:
    """The exact likelihood of many kernels at once, for sites from `Sites.pool_equals`.

    It is that of the contrasts which no trend can change. Replicates add rows that hold only noise.
    """

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._pairs = np.triu_indices(len(sites), 1)
        self._squared_steps = (sites.points[self._pairs[0]] - sites.points[self._pairs[1]]) ** 2
        values = [sites.values]
        known_noise = [sites.known_noise]
        # For each level of known noise, the degrees of freedom that the rows here leave out.
        self._levels = np.empty(0)
        self._hidden_degrees: NDArray = np.empty(0)
        if replicates := sites.replicates:
            self._levels, levels = np.unique(replicates.known_noise, return_inverse=True)
            self._hidden_degrees = np.bincount(levels, 1 - replicates.weights)
            for number, level in enumerate(self._levels):
                values.append(reduce_rows([replicates.deviations[levels == number]]))
                known_noise.append(np.full(len(values[-1]), level))
                self._hidden_degrees[number] -= len(values[-1])
        self._known_noise = np.concatenate(known_noise)
        self._shares = np.ones(len(self._known_noise))
        self._shares[: len(sites)] = sites.shares
        targets, terms = np.hsplit(np.vstack(values), [sites.n_targets])
        self._contrasts = np.eye(len(terms))
        if terms.size:
            self._contrasts = linalg.null_space(terms.T, rcond=COLLINEAR)
        self._targets = self._contrasts.T @ targets

    def _fields(self, draws: KernelDraws) -> Floats:
        distances = np.sqrt(draws.metrics**2 @ self._squared_steps.T)
        correlations = np.empty(distances.shape)
        for nu in np.unique(draws.nus) if distances.size else []:
            own = distances[draws.nus == nu]
            line = NativeCovariance.matern(nu, np.ones(1))
            found = line.cross(np.zeros((1, 1)), own.reshape(-1, 1))
            correlations[draws.nus == nu] = found.reshape(own.shape)
        out = np.zeros((len(distances), len(self._shares), len(self._shares)))
        first, second = self._pairs
        out[:, first, second] = correlations
        out[:, second, first] = correlations
        diagonal = np.arange(len(self._sites))
        out[:, diagonal, diagonal] = 1
        return draws.variances[:, None, None] * out

    def __call__(
        self, draws: KernelDraws, added: Floats | None = None, means: Floats | None = None
    ) -> Floats:
        """Return each kernel's log likelihood, up to a constant.

        Each may have an `added` covariance between the sites, and its own `means` of them.
        """
        white = (draws.variances * draws.noise_ratios)[:, None]
        floor = _LEAST_NOISE * (draws.variances[:, None] + self._known_noise.max())
        matrices = self._fields(draws)
        targets = self._targets[None]
        sites = slice(len(self._sites))
        if added is not None:
            matrices[:, sites, sites] += added
            floor += _LEAST_NOISE * np.einsum("...ii->...", added)[..., None]
        if means is not None:
            targets = targets - (means @ self._contrasts[sites])[..., None]
        np.einsum("kii->ki", matrices)[:] += self._known_noise + self._shares * white + floor
        if self._sites.terms.size:
            matrices = self._contrasts.T @ matrices @ self._contrasts
        factors = np.linalg.cholesky(matrices)
        whitened = np.linalg.solve(factors, targets)
        log_determinants = 2 * np.log(np.einsum("kii->ki", factors)).sum(axis=1)
        log_determinants += np.log(self._levels + white + floor) @ self._hidden_degrees
        return -(self._sites.n_targets * log_determinants + (whitened**2).sum(axis=(1, 2))) / 2


def is_few(data: TrainingData) -> bool:
    """Say whether a fit should average over kernels.

    A site's rows are pooled only where their known noise is the same, and must then be few too.
    """
    if data.site_labels.max() >= MAX_SITES_TO_AVERAGE:
        return False
    kinds = label_rows(np.column_stack([data.site_labels, data.known_noise, data.is_wild]))
    return bool(kinds.max() < 2 * MAX_SITES_TO_AVERAGE)


def draw_kernels(
    rows: Sites, site_labels: Indices, space: KernelSpace, rng: np.random.Generator
) -> KernelDraws:
    """Draw kernels for targets that share one, given their single rows."""
    residuals = rows.targets
    if len(rows) > rows.terms.shape[1] > 0:
        residuals = rows.less_trend(least_squares([rows.values], rows.n_targets)[0]).targets
    variance = float(np.mean(residuals**2)) or 1.0
    likelihood = RestrictedLikelihood(rows.pool_equals(site_labels))
    standard = sample_posterior(
        lambda particles: likelihood(space.kernels(particles, variance)), space.n_parameters, rng
    )
    # Spaced evenly in the variance at a short step, few draws give nearly the spread of all.
    draws = space.kernels(standard, variance)
    steps = np.linalg.norm(draws.metrics / np.maximum(space.metric, 1e-300), axis=1)
    roughness = draws.variances * (draws.noise_ratios + np.minimum(steps / 3, 1) ** 2)
    kept = np.argsort(roughness)[evenly_spaced(np.ones(len(standard)), _N_KEPT)]
    return space.kernels(standard[kept], variance)
