"""The distribution of a continuous y that is an increasing function of the latent value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklgp._core.typing import Floats

from .links import Link
from .marginals import NORMAL_DEGREES, Marginals, t_cdf

# Gauss-Legendre rules in asinh(z / 2). They give a normal's moments to about five digits, and
# those of a t with four degrees to three.
_FOR_NORMAL = np.polynomial.legendre.leggauss(24)
_FOR_HEAVY_TAILS = np.polynomial.legendre.leggauss(48)
# The integral ends where the density has fallen as far as a normal's has at this z, or at the cap.
_NORMAL_REACH = 7.0
_MOST_REACH = 200.0


@dataclass(frozen=True)
class Linked:
    """Quantiles and probabilities map exactly. Moments take a quadrature between the bounds.

    A `known_mean` takes the place of that quadrature's.
    """

    latent: Marginals
    link: Link
    known_mean: Floats | None = None

    def _partial_moments(self, about: Floats, top: Floats | float) -> tuple[Floats, Floats]:
        """Return the means of d and d**2 over z below `top`, and count zero for the rest.

        d is y less `about`, in the link's unit.
        """
        link = self.link
        lowest, highest = link.limits
        low, degrees, scale = self.latent.standardized(np.asarray(lowest))
        high = np.maximum(self.latent.standardized(np.minimum(top, highest))[0], low)
        with np.errstate(over="ignore"):
            reach = np.minimum(np.sqrt(degrees * np.expm1(_NORMAL_REACH**2 / degrees)), _MOST_REACH)
        start = np.arcsinh(np.maximum(low, np.minimum(high, 0) - reach) / 2)
        stop = np.arcsinh(np.minimum(high, np.maximum(low, 0) + reach) / 2)

        total, first, second = np.zeros((3, *stop.shape))
        is_normal = np.all(degrees == NORMAL_DEGREES)
        for node, weight in zip(*(_FOR_NORMAL if is_normal else _FOR_HEAVY_TAILS), strict=True):
            half = np.sinh(start + (stop - start) * (node + 1) / 2)
            log_density = -(degrees + 1) / 2 * np.log1p(4 * half**2 / degrees)
            mass = weight * np.sqrt(1 + half**2) * np.exp(log_density)
            offset = (link.value(self.latent.location + scale * 2 * half) - about) / link.unit
            total += mass
            first += mass * offset
            second += mass * offset * offset

        below = t_cdf(low, degrees)
        above = t_cdf(-high, degrees)
        inside = np.where(low > 0, t_cdf(-low, degrees) - above, t_cdf(high, degrees) - below)
        factor = inside / np.maximum(total, 1e-300)
        first *= factor
        second *= factor
        for bound, mass in zip(link.bounds, (below, above * (top >= highest)), strict=True):
            if np.isfinite(bound):
                offset = (bound - about) / link.unit
                first += mass * offset
                second += mass * offset * offset
        weights = self.latent.weights
        return (weights * first).sum(axis=0), (weights * second).sum(axis=0)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        center = self.link.value(self.latent.mean())
        first, second = self._partial_moments(center, np.inf)
        mean = np.clip(center + self.link.unit * first, *self.link.bounds)
        return mean, self.link.unit * np.sqrt(np.maximum(second - first * first, 0))

    def mean(self) -> Floats:
        return self._moments[0] if self.known_mean is None else self.known_mean

    def total_std(self) -> Floats:
        return self._moments[1]

    def quantile(self, probability: float) -> Floats:
        return self.link.value(self.latent.quantile(probability))

    def _top(self, y: Floats) -> Floats:
        """Return the largest z whose value is at most y."""
        lower, upper = self.link.bounds
        z = self.link.latent(np.clip(y, lower, upper))
        return np.select([y < lower, y >= upper], [-np.inf, np.inf], z)

    def cdf(self, y: Floats) -> Floats:
        return self.latent.cdf(self._top(y))

    def shortfall(self, y: Floats) -> Floats:
        # A threshold far beyond the data must not overflow the second moment, which goes unused.
        with np.errstate(over="ignore", invalid="ignore"):
            first, _ = self._partial_moments(y, self._top(y))
        return np.where(y > self.link.bounds[0], np.maximum(-self.link.unit * first, 0), 0)

    def log_density(self, y: Floats) -> Floats:
        lower, upper = self.link.bounds
        z = self.link.latent(y)
        logs = self.latent.log_density(z) + self.link.log_slope(y)
        is_on_bound = (y == lower) | (y == upper)
        if is_on_bound.any():
            mass = np.where(y == lower, self.latent.cdf(z), self.latent.survival(z))
            logs = np.where(is_on_bound, np.log(np.maximum(mass, 1e-300)), logs)
        return np.where((y < lower) | (y > upper), -np.inf, logs)

    def latent_of(self, y: Floats) -> Floats:
        lower, upper = self.link.bounds
        return np.where((lower < y) & (y < upper), self.link.latent(y), np.nan)
