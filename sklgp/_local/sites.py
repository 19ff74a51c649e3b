"""The training rows pooled into distinct sites."""

from dataclasses import dataclass

import numpy as np

from .._core.covariance import Covariance
from .._sites import pool, pooling_weights
from .._typing import Floats, Indices


@dataclass(frozen=True)
class Sites:
    """One row per site, in random order.

    `values` holds the targets less their trend, then the trend's terms. A site's noise variance
    is its `known_noise`, plus its share of the noise that the kernel gives a single row.
    """

    points: Floats
    values: Floats
    known_noise: Floats
    shares: Floats

    @classmethod
    def from_rows(
        cls, points: Floats, labels: Indices, values: Floats, known_noise: Floats, white: Floats
    ) -> "Sites":
        """Pool rows into the given sites, whose learned noise is `white`."""
        weights = pooling_weights(labels, known_noise + white[labels])
        return cls(
            points,
            pool(labels, values, weights),
            np.bincount(labels, weights**2 * known_noise),
            np.bincount(labels, weights**2),
        )

    def noise(self, covariance: Covariance) -> Floats:
        """Return each site's whole noise variance under a kernel."""
        return self.known_noise + self.shares * covariance.noise(self.points)
