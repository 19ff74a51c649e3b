"""Learn the step from one level of fidelity to the next.

A few rows cannot tell a large scale from a large difference, or a smooth difference from a rough
one, and the best guess is far too sure of itself. So they get an average over many accounts.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from sklgp._core.typing import Floats
from sklgp._data.labels import first_rows
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.kernel_draws import KernelDraws, RestrictedLikelihood
from sklgp._fitting.particles import evenly_spaced, sample_posterior

from .corrected import LevelLink
from .differences import Differences, KernelOptions, pooled
from .fields import LatentField, Located, Measurements, RunPlaces, own_covariance

# Beyond so many sites the best kernel is enough, and the draws are slow.
_MAX_SITES_TO_AVERAGE = 60
# With few sites a likelihood is cheap, and more particles weigh the kinds of account better.
_N_PARTICLES = (256, 96)
_FEW_SITES = 20
_N_KEPT = 24
# The prior chances that the level below is of no use, that it is in the same units so that the
# scale is near 1, and that it has any scale.
_KIND_CHANCES = (0.2, 0.4, 0.4)
_NEAR_ONE_STD = 0.5
# The prior std of any scale, as a multiple of the ratio of the two levels' spreads.
_ANY_SCALE_STD = 1.5
_LINEAR_CHANCE = 0.3
_NOISE_CHANCE = 0.5
# Beside a level of use, the log of the difference's variance is shifted by a normal amount with
# this mean and std. It may be as large as y, or next to nothing.
_SHRINK_PRIOR = (-6.0, 5.0)
# A particle's first entries decide the kind, the trend, the noise and that shift.
_N_OWN = 4
# So many rows give the spread of a level.
_N_PROBES = 200


class Step(NamedTuple):
    """Equally likely links. Each array has a row for each."""

    differences: Differences
    scale_means: Floats
    scale_stds: Floats
    slope_stds: Floats

    def links(self, points: Floats) -> list[LevelLink]:
        covariances = self.differences.covariances(points, len(self.scale_means))
        return [
            LevelLink(*own, has_constant=True) for own in zip(covariances, *self[1:], strict=True)
        ]


class StepLearner:
    """Holds a level's rows, and the field below at them. A `scale` of None is unknown.

    `domain` has the rows of all levels.
    """

    def __init__(
        self,
        below: LatentField,
        data: Measurements,
        options: KernelOptions,
        scale: float | None,
        domain: RunPlaces,
    ) -> None:
        self._below = below
        self._data = data
        self._options = options
        self._scale = scale
        self._sites, self._own = pooled(data, has_constant=True)
        self._located = below.at(self._own.places)
        # One site shows nothing of how much the level below varies.
        seen = self._located if data.labels.any() else self._below_across(domain)
        spread = np.sqrt(seen.mean.var() + seen.variance.mean())
        # With one site, only that and the gap between the levels have the units of y.
        gap = np.abs(self._own.y - self._located.mean).max()
        gap = max(gap, 0.0 if data.labels.any() else spread)
        self._size = float(data.y.std() or gap or np.abs(data.y).max() or 1.0)
        self._ratio = (
            self._size / spread if spread > 1e-6 * self._size * (not data.y.std()) else 0.0
        )
        self._space = options.space(data)
        self._unseen_slopes = self._slopes_along_constants(domain)

    def _slopes_along_constants(self, domain: RunPlaces) -> Floats:
        """Let the difference be as steep as y, along the columns that these rows never vary."""
        metric = DefaultKernels(domain.points, 1.0, False, rotate=False).metric
        metric *= (self._space.metric == 0) & (self._options.kernel is None)
        if not metric.any():
            return metric
        # These rows may lie where y is flat, and the level below shows how it varies elsewhere.
        return metric * max(self._size, self._ratio * self._below_across(domain).mean.std())

    def _below_across(self, domain: RunPlaces) -> Located:
        sample = domain.take(slice(None, None, len(domain.points) // _N_PROBES + 1))
        levels = np.full(len(sample.levels), self._data.places.levels[0])
        return self._below.at(sample._replace(levels=levels))

    def learn(self, rng: np.random.Generator) -> Step:
        """Return the links to predict with."""
        is_open = self._options.kernel is None and self._options.fits_kernel
        return (
            self._draw(rng)
            if is_open and len(self._sites) <= _MAX_SITES_TO_AVERAGE
            else self._best()
        )

    def _best(self) -> Step:
        data = self._data
        located = self._below.at(data.places.take(first_rows(data.labels)))
        below = located.mean[data.labels]
        variance = located.variance[data.labels]
        if self._scale is None:
            centered = below - below.mean()
            guess = centered @ data.y / (centered @ centered + 1e-300)
            prior = (guess, _ANY_SCALE_STD * self._ratio)
            covariates = centered[:, None] * self._ratio / self._size
        else:
            prior = (self._scale, 0.0)
            covariates = np.empty((len(below), 0))
        residuals = data.y - prior[0] * below
        kernel = self._options.best_kernel(
            data, residuals - residuals.mean(), prior[0] ** 2 * variance, covariates
        )
        means, stds = np.array(prior)[:, None]
        slope_stds = self._unseen_slopes if self._unseen_slopes.any() else np.empty(0)
        return Step(Differences(kernel=kernel), means, stds, slope_stds[None])

    def _step(self, standard: Floats) -> Step:
        """Return the links that rows of standard normal numbers stand for."""
        kind, linear, noisy = special.ndtr(standard[:, : _N_OWN - 1]).T
        kinds = np.searchsorted(np.cumsum(_KIND_CHANCES)[:-1], kind)
        means = np.array([0.0, 1.0, 0.0])[kinds]
        stds = np.array([0.0, _NEAR_ONE_STD, _ANY_SCALE_STD * self._ratio])[kinds]
        if self._scale is not None:
            means[:] = self._scale
            stds[:] = 0
        is_related = (means != 0) | (stds > 0)
        shrink = _SHRINK_PRIOR[0] + _SHRINK_PRIOR[1] * standard[:, _N_OWN - 1]
        draws = self._space.kernels(standard[:, _N_OWN:], self._size**2)
        draws = draws._replace(
            variances=draws.variances * np.exp(is_related * shrink),
            noise_ratios=draws.noise_ratios * (noisy < _NOISE_CHANCE),
        )
        slope_stds = self._size * self._space.metric / np.sqrt(self._space.n_dims)
        slope_stds = np.outer(linear < _LINEAR_CHANCE, slope_stds) + self._unseen_slopes
        differences = Differences(self._options.with_fixed_noise(draws))
        return Step(differences, means, stds, slope_stds)

    def _draw(self, rng: np.random.Generator) -> Step:
        likelihood = RestrictedLikelihood(self._sites)
        below = self._located.mean - self._located.mean.mean()
        points = self._sites.points - self._sites.points.mean(axis=0)
        values, vectors = np.linalg.eigh(own_covariance(self._below, self._located))
        doubt = (vectors * np.maximum(values, 0)) @ vectors.T

        def log_likelihood(standard: Floats) -> Floats:
            # The scale and the slopes have normal priors, so they integrate into the covariance.
            differences, means, stds, slope_stds = self._step(standard)
            assert differences.draws is not None
            terms = np.dstack([np.outer(stds, below), slope_stds[:, None] * points])
            added = terms @ terms.swapaxes(1, 2)
            added += np.where(means == 0, stds / _ANY_SCALE_STD, means)[:, None, None] ** 2 * doubt
            return likelihood(differences.draws, added, np.outer(means, below))

        n_parameters = _N_OWN + self._space.n_parameters
        n_particles = _N_PARTICLES[len(points) > _FEW_SITES]
        standard = sample_posterior(log_likelihood, n_parameters, rng, n_particles)
        draws = self._step(standard).differences.draws
        assert isinstance(draws, KernelDraws)
        order = np.argsort(draws.variances)
        return self._step(standard[order[evenly_spaced(np.ones(len(order)), _N_KEPT)]])
