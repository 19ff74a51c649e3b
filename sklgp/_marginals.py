"""The predictive distribution of each row on its own."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ._typing import Floats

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

    def log_density(self, y: Floats) -> Floats:
        """Return the log densities at y, with shape (rows, targets)."""
        degrees, scale = self._degrees_and_scale()
        constant = np.log(special.poch(degrees / 2, 0.5) / np.sqrt(np.pi * degrees))
        with np.errstate(over="ignore"):
            tail = (degrees + 1) / 2 * np.log1p(((y - self.location) / scale) ** 2 / degrees)
        logs = constant - np.log(scale) - tail
        return logs[0] if len(logs) == 1 else special.logsumexp(logs, b=self.weights, axis=0)

    def quantile(self, probability: float) -> Floats:
        """Return one quantile, with shape (rows, targets)."""
        degrees, scale = self._degrees_and_scale()
        standard = np.where(
            degrees < _NORMAL_DEGREES,
            special.stdtrit(degrees, probability),
            special.ndtri(probability),
        )
        own = self.location + scale * standard
        if len(own) == 1:
            return own[0]
        # The components' own quantiles bracket the mixture's.
        low, high = own.min(axis=0), own.max(axis=0)
        for _ in range(50):
            middle = (low + high) / 2
            with np.errstate(over="ignore"):
                below = special.stdtr(degrees, (middle - self.location) / scale)
            too_low = (self.weights * below).sum(axis=0) < probability
            low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
        return (low + high) / 2
