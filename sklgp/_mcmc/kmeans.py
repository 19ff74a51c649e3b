"""A rough clustering of the rows, from which a chain starts."""

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import sums_by_label

# A start needs no convergence.
_N_PASSES = 5
# Centres are moved by this share of the points' spread, so that rows of a grid are never tied
# between two of them. Rounding would break such ties, and a change of units would change the chain.
_JITTER = 1e-3


def rough_clusters(
    points: Floats, n_clusters: int, rng: np.random.Generator
) -> tuple[Floats, Indices]:
    """Return up to so many centres, and each row's. It is a few passes of Lloyd's algorithm."""
    centers = points[rng.permutation(len(points))[:n_clusters]]
    for _ in range(_N_PASSES):
        centers = centers + _JITTER * points.std() * rng.standard_normal(centers.shape)
        nearest = ((centers**2).sum(axis=1) - 2 * points @ centers.T).argmin(axis=1)
        _, labels, counts = np.unique(nearest, return_inverse=True, return_counts=True)
        centers = sums_by_label(labels, points) / counts[:, None]
    return centers + _JITTER * points.std() * rng.standard_normal(centers.shape), labels
