"""The predictive distribution of each row on its own."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sklgp._core.typing import Floats

# Student's t is normal to double precision well before this, and the formulas stay finite.
_NORMAL_DEGREES = 1e15


@dataclass(frozen=True)
class Marginals:
    """Mixtures of Student-t distributions. Infinite degrees of freedom give normal ones.

    `location` has shape (components, rows, targets), and the rest broadcast to it. `std` is a
    component's standard deviation, so `degrees` must exceed 2.
    """

    location: Floats
    std: Floats
    degrees: Floats | float = np.inf
    weights: Floats | float = 1.0

    def rescaled(self, offset: Floats, scale: Floats) -> "Marginals":
        """Return the distribution of ``offset + scale * y``."""
        return Marginals(
            offset + scale * self.location, scale * self.std, self.degrees, self.weights
        )

    def mean(self) -> Floats:
        """Return the means, with shape (rows, targets)."""
        return (self.weights * self.location).sum(axis=0)

    def total_std(self) -> Floats:
        """Return the standard deviations, with shape (rows, targets)."""
        spreads = np.sqrt(self.weights) * np.hypot(self.std, self.location - self.mean())
        return np.hypot.reduce(spreads, axis=0)

    def _degrees_and_scale(self) -> tuple[Floats, Floats]:
        degrees = np.minimum(self.degrees, _NORMAL_DEGREES)
        return degrees, np.maximum(self.std * np.sqrt(1 - 2 / degrees), 1e-300)

    def _standardized(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        degrees, scale = self._degrees_and_scale()
        with np.errstate(over="ignore"):
            return np.clip((y - self.location) / scale, -1e150, 1e150), degrees, scale

    def log_density(self, y: Floats) -> Floats:
        """Return the log densities at y, with shape (rows, targets)."""
        z, degrees, scale = self._standardized(y)
        logs = _log_density(z, degrees) - np.log(scale)
        return logs[0] if len(logs) == 1 else special.logsumexp(logs, b=self.weights, axis=0)

    def cdf(self, y: Floats) -> Floats:
        """Return the probabilities of at most y, with shape (rows, targets)."""
        z, degrees, _ = self._standardized(y)
        return np.minimum((self.weights * _cdf(z, degrees)).sum(axis=0), 1)

    def shortfall(self, y: Floats) -> Floats:
        """Return the expected distances below y, with shape (rows, targets)."""
        z, degrees, scale = self._standardized(y)
        tail = scale * np.exp(_log_density(z, degrees)) * ((degrees + z**2) / (degrees - 1))
        parts = np.maximum((y - self.location) * _cdf(z, degrees) + tail, 0)
        return (self.weights * parts).sum(axis=0)

    def quantile(self, probability: float) -> Floats:
        """Return one quantile, with shape (rows, targets)."""
        degrees, scale = self._degrees_and_scale()
        distinct, places = np.unique(degrees, return_inverse=True)
        standard = np.where(
            distinct < _NORMAL_DEGREES,
            special.stdtrit(distinct, probability),
            special.ndtri(probability),
        )
        own = self.location + scale * standard[places].reshape(np.shape(degrees))
        if len(own) == 1:
            return own[0]
        parts = (self.location, self.std, degrees, self.weights)
        flat = [np.broadcast_to(part, own.shape).reshape(len(own), -1) for part in parts]
        return _mixture_quantile(flat, own.reshape(len(own), -1), probability).reshape(
            own.shape[1:]
        )


def _log_density(z: Floats, degrees: Floats) -> Floats:
    constant = np.log(special.poch(degrees / 2, 0.5) / np.sqrt(np.pi * degrees))
    return constant - (degrees + 1) / 2 * np.log1p(z**2 / degrees)


def _cdf(z: Floats, degrees: Floats) -> Floats:
    return special.ndtr(z) if np.all(degrees == _NORMAL_DEGREES) else special.stdtr(degrees, z)


def _mixture_quantile(parts: list[Floats], own: Floats, probability: float) -> Floats:
    """Run Newton's method within the bracket that the components' own quantiles give."""
    low = own.min(axis=0)
    high = own.max(axis=0)
    point = (parts[3] * own).sum(axis=0)
    open_ = np.arange(len(point))
    for step in range(100):
        mixture = Marginals(*(part[:, open_] for part in parts))
        at = point[open_]
        excess = mixture.cdf(at) - probability
        low[open_[excess < 0]] = at[excess < 0]
        high[open_[excess >= 0]] = at[excess >= 0]
        with np.errstate(all="ignore"):
            newton = at - excess * np.exp(-mixture.log_density(at))
        # Between far modes Newton's method can crawl, so later steps take turns with bisection.
        is_safe = (newton >= low[open_]) & (newton <= high[open_]) & (step < 8 or step % 2 == 0)
        point[open_] = np.where(is_safe, newton, (low[open_] + high[open_]) / 2)
        is_close = is_safe & (np.abs(excess) < 1e-6 * min(probability, 1 - probability))
        open_ = open_[~is_close & (point[open_] != at)]
        if not len(open_):
            break
    return point
