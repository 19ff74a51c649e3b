"""Kriging through a few of the points, where those carry all that the noise lets the data say.

F holds the covariances of r pivots with all points, whitened by the pivots' Cholesky factor L, and
N is the noise. With B = F N^-1 F', the data act as observations at the pivots whose covariance is
L (I + B^-1) L' (Titsias, 2009). The variance that the pivots miss, summed over the points in units
of their noise, bounds the nats by which that posterior differs from the exact one.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas, lapack

from sklgp._core.covariance import Covariance, noise_floor
from sklgp._core.pivoting import Pivoter
from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import Runner, stop_if_cancelled

from .dense import DenseKriging
from .neighbors import NeighborKriging
from .solver import Solver

# The rank doubles from here, and is given up once its trend shows that it will not suffice.
_FIRST_RANK = 32
# The core's loops write whole vectors, of up to so many numbers.
_LANES = 8


class LowRankKriging(DenseKriging):
    """`points` are the pivots, and `factor` and `dual` are those of what is observed there."""

    def __init__(self, whole: Solver, pivots: Indices, factor: Floats, dual: Floats) -> None:
        Solver.__init__(
            self, whole.covariance, whole.points[pivots], whole.values[pivots], whole.noise[pivots]
        )
        self.factor = factor
        self.dual = dual
        self._whole = whole

    def whitened(self, runner: Runner) -> Iterator[Floats]:
        return self.whole.whitened(runner)


def _pivoter(
    covariance: Covariance, points: Floats, noise: Floats, most_rank: int
) -> tuple[Pivoter, Indices, Floats]:
    """Return a pivoter, and the arrays in which it puts the pivots and their features."""
    features = np.zeros((most_rank, -(-len(points) // _LANES) * _LANES))
    pivots = np.empty(most_rank, dtype=np.intp)
    patch = covariance.patch(points, points[:0], len(points))
    return Pivoter(patch, 1 / noise, features, pivots), pivots, features


def informative_points(covariance: Covariance, points: Floats, most_rank: int) -> Indices:
    """Choose points in turn, each the least known given the others, while any is unknown."""
    floor = noise_floor(covariance.variance(points))
    pivoter, pivots, _ = _pivoter(covariance, points, floor, most_rank)
    for rank in range(0, most_rank, _FIRST_RANK):
        stop_if_cancelled()
        pivoter.run(min(rank + _FIRST_RANK, most_rank), len(points))
    return pivots[: pivoter.rank]


def _pivot(
    covariance: Covariance, points: Floats, noise: Floats, most_rank: int, tolerance: float
) -> tuple[Indices, Floats] | None:
    pivoter, pivots, features = _pivoter(covariance, points, noise, most_rank)
    pivoter.run(min(_FIRST_RANK, most_rank), tolerance)
    while pivoter.missed > tolerance:
        stop_if_cancelled()
        before = pivoter.missed
        pivoter.run(min(2 * pivoter.rank, most_rank), tolerance)
        # Each further doubling is credited with three times the digits that this one has gained.
        hope = (pivoter.missed / before) ** (3 * np.log2(most_rank / pivoter.rank))
        if pivoter.missed * hope > tolerance:
            return None
    return pivots[: pivoter.rank], features[: pivoter.rank, : len(points)]


def low_rank_kriging(
    covariance: Covariance,
    points: Floats,
    values: Floats,
    noise: Floats,
    most_rank: int,
    tolerance: float,
) -> LowRankKriging | None:
    """Return a solver within `tolerance` nats of the exact one, if so many pivots give one."""
    noise = np.maximum(noise, noise_floor(covariance.variance(points)))
    found = _pivot(covariance, points, noise, most_rank, tolerance)
    if found is None or not len(found[0]):
        return None
    pivots, features = found
    lower = np.tril(features[:, pivots].T)
    std = np.sqrt(noise)
    features /= std
    identity = np.eye(len(pivots))
    gram = features @ features.T
    root, singular = lapack.dpotrf(gram, lower=True)
    inner, indefinite = lapack.dpotrf(lapack.dpotri(root, lower=True)[0] + identity, lower=True)
    if singular or indefinite:
        return None
    weights = lapack.dposv(gram + identity, features @ (values / std[:, None]))[1]
    dual = lapack.dtrtrs(lower, weights, lower=True, trans=True)[0]
    factor = blas.dtrmm(1.0, lower, inner, lower=True)
    return LowRankKriging(NeighborKriging(covariance, points, values, noise), pivots, factor, dual)
