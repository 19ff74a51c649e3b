"""The training rows pooled into distinct sites."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.covariance import Covariance
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import pool, pooling_weights

_PRIOR_DEGREES = 15


@dataclass(frozen=True)
class Sites:
    """One row per site, in random order.

    `values` holds the targets less their trend, then the trend's terms. A site's noise variance
    is its `known_noise`, plus its share of the noise that the kernel gives a single row.
    `scatter` is the first target's sum of squares within the site, less what known noise explains,
    on `degrees` degrees of freedom.
    """

    points: Floats
    values: Floats
    known_noise: Floats
    shares: Floats
    scatter: Floats
    degrees: Floats

    @classmethod
    def from_rows(
        cls, points: Floats, labels: Indices, values: Floats, known_noise: Floats, white: Floats
    ) -> "Sites":
        """Pool rows into the given sites, whose learned noise is `white`."""
        weights = pooling_weights(labels, known_noise + white[labels])
        means = pool(labels, values, weights)
        counts = np.bincount(labels)
        unexplained = (values[:, 0] - means[labels, 0]) ** 2 - known_noise * (1 - weights)
        return cls(
            points,
            means,
            np.bincount(labels, weights**2 * known_noise),
            np.bincount(labels, weights**2),
            np.bincount(labels, unexplained),
            counts - 1.0,
        )

    def replicated_noise(self, nearest: Indices, expected: Floats) -> Floats:
        """Update each query's noise variance by the replicates at its nearest sites."""
        weights = np.linspace(1, 0, nearest.shape[1], endpoint=False) ** 2
        scatter = np.maximum(self.scatter[nearest] @ weights, 0)[:, None]
        degrees = (self.degrees[nearest] @ weights)[:, None]
        return (scatter + _PRIOR_DEGREES * expected) / (degrees + _PRIOR_DEGREES)

    def noise(self, covariance: Covariance) -> Floats:
        """Return each site's whole noise variance under a kernel."""
        return self.known_noise + self.shares * covariance.noise(self.points)
