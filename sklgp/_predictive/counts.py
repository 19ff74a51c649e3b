"""Poisson counts whose log rate is normal, or a mixture of normals."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sklgp._core.typing import Floats

from .marginals import Marginals

# A larger rate is beyond the integers of a float, and of NumPy's generator.
MOST_LOG_RATE = 36.0
# Trapezoid rules converge geometrically here. The lower tail of a log gamma is the long one.
_SCORES = np.linspace(-6, 6, 25)
_SKEWED_SCORES = np.linspace(-10, 5.5, 32)


def given_count(counts: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each count's log probability, and the mean and variance of its log rate given it.

    The quadrature is centred on the mode, which solves z + v exp(z) = m + v y. That is Wright's
    omega function.
    """
    variance = np.maximum(variance, 1e-14)
    pull = special.wrightomega(np.log(variance) + mean + variance * counts)
    # The two forms are equal, and each keeps its digits where the other cancels.
    from_rate = np.log(np.maximum(pull, 1) / variance)
    mode = np.where(pull > 1, from_rate, mean + variance * counts - pull)
    width = np.sqrt(variance / (1 + pull))
    offsets = width[..., None] * _SKEWED_SCORES
    rate = np.exp(mode)
    curvature = np.expm1(np.minimum(offsets, 300)) - offsets
    logs = -rate[..., None] * curvature - offsets**2 / (2 * variance[..., None])
    weights = np.exp(logs)
    total = weights.sum(axis=-1)
    shift = (weights * offsets).sum(axis=-1) / total
    spread = (weights * (offsets - shift[..., None]) ** 2).sum(axis=-1) / total
    at_mode = (
        counts * mode - rate - special.gammaln(counts + 1) - (mode - mean) ** 2 / (2 * variance)
    )
    step = _SKEWED_SCORES[1] - _SKEWED_SCORES[0]
    log_mass = at_mode + np.log(total * step * width / np.sqrt(2 * np.pi * variance))
    return log_mass, mode + shift, spread


def _at_most(counts: Floats, mean: Floats, std: Floats) -> Floats:
    """Return the probability of at most these counts. All three arrays have one shape.

    That is the chance that the log rate lies below log G, for a gamma G of shape count + 1. The
    integral runs over the narrower of the two, so that its integrand is smooth.
    """
    shape = np.maximum(counts, 0) + 1
    log_gamma_std = np.sqrt((1 + 0.6 / shape) / shape)
    out = np.empty(shape.shape)
    is_narrow = std < log_gamma_std
    log_rates = mean[is_narrow, None] + std[is_narrow, None] * _SCORES
    below = special.gammaincc(shape[is_narrow, None], np.exp(np.minimum(log_rates, 300)))
    out[is_narrow] = below @ special.softmax(-(_SCORES**2) / 2)

    own = shape[~is_narrow, None]
    offsets = log_gamma_std[~is_narrow, None] * _SKEWED_SCORES
    weights = special.softmax(own * (offsets - np.expm1(offsets)), axis=1)
    z = (np.log(own) + offsets - mean[~is_narrow, None]) / std[~is_narrow, None]
    out[~is_narrow] = (weights * special.ndtr(z)).sum(axis=1)
    return np.where(counts < 0, 0, out)


@dataclass(frozen=True)
class Counts:
    """The distribution of the counts. Each component of the `latent` log rate counts as normal."""

    latent: Marginals

    def _mixed(self, by_component: Floats) -> Floats:
        return (self.latent.weights * by_component).sum(axis=0)

    @property
    def _rates(self) -> Floats:
        return np.exp(np.minimum(self.latent.location + self.latent.std**2 / 2, MOST_LOG_RATE))

    def mean(self) -> Floats:
        return self._mixed(self._rates)

    def total_std(self) -> Floats:
        rates = self._rates
        within = rates + rates**2 * np.expm1(np.minimum(self.latent.std**2, 300))
        return np.sqrt(self._mixed(within + (rates - self.mean()) ** 2))

    def _by_component(self, counts: Floats, tilt: float = 0.0) -> Floats:
        std = self.latent.std
        return _at_most(*np.broadcast_arrays(counts, self.latent.location + tilt * std**2, std))

    def cdf(self, y: Floats) -> Floats:
        return np.minimum(self._mixed(self._by_component(np.floor(y))), 1)

    def quantile(self, probability: float) -> Floats:
        """Bisect between counts that lie far out for a rate that lies further out."""
        least, most = (
            np.exp(np.minimum(self.latent.quantile(level), MOST_LOG_RATE))
            for level in (probability / 2, (1 + probability) / 2)
        )
        reach = np.sqrt(-2 * np.log(min(probability, 1 - probability) / 2))
        low = np.maximum(np.floor(least - reach * np.sqrt(least)) - 1, -1)
        high = np.ceil(most + reach * np.sqrt(most) + reach**2 / 3)
        while (is_open := high - low > 1).any():
            rows = np.flatnonzero(is_open.any(axis=1))
            middle = np.floor((low[rows] + high[rows]) / 2)
            is_enough = Counts(self.latent.take(rows)).cdf(middle) >= probability
            high[rows] = np.where(is_enough, middle, high[rows])
            low[rows] = np.where(is_enough, low[rows], middle)
        return high

    def shortfall(self, y: Floats) -> Floats:
        """Use that k P(k | rate) is rate P(k - 1 | rate), and that the rate tilts a normal."""
        partial_mean = self._mixed(self._rates * self._by_component(np.floor(y) - 1, tilt=1.0))
        return np.maximum(y * self.cdf(y) - partial_mean, 0)

    def log_density(self, y: Floats) -> Floats:
        is_count = (y >= 0) & (y == np.floor(y))
        arrays = np.broadcast_arrays(y * is_count, self.latent.location, self.latent.std**2)
        logs = special.logsumexp(given_count(*arrays)[0], b=self.latent.weights, axis=0)
        return np.where(is_count, logs, -np.inf)

    def latent_of(self, y: Floats) -> Floats:
        return np.full(y.shape, np.nan)
