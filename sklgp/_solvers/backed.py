"""Kriging from a fixed base of points and each query's nearest others.

Where a kernel sees many columns at once, as one on fingerprints does, a few neighbours screen off
nothing. The base then carries what all points share, and more points can only add to it.
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from sklgp._core.covariance import Covariance, noise_floor
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import Search
from sklgp._utils.linalg import jittered_cholesky, solve_lower
from sklgp._utils.parallel import product_batches, stop_if_cancelled

from .dense import DenseKriging
from .neighbors import NeighborKriging
from .slopes import KrigedSlopes, dense_slopes

# The other points' covariances with the base are kept if they take at most so many numbers.
_MOST_KEPT = 2e7
# A slope is taken over this share of the distance to the farthest neighbour.
_STEP = 1e-5


class BackedKriging(NeighborKriging):
    """The posterior given the first `n_base` points, and the nearest of the rest."""

    def __init__(
        self,
        covariance: Covariance,
        points: Floats,
        values: Floats,
        noise: Floats,
        n_neighbors: int,
        search: Search,
        n_base: int,
    ) -> None:
        super().__init__(covariance, points, values, noise, n_neighbors, search)
        self.base = DenseKriging(covariance, points[:n_base], values[:n_base], noise[:n_base])
        self._errors = solve_lower(self.base.factor, values[:n_base])

    def _whiten(self, points: Floats) -> Floats:
        out = np.empty((len(points), len(self.base.points)))
        for part in product_batches(len(points), len(self.base.points) ** 2):
            stop_if_cancelled()
            out[part] = self.base.whiten(self.covariance.cross(points[part], self.base.points)).T
        return out

    @cached_property
    def _kept(self) -> Floats | None:
        rest = self.points[len(self.base.points) :]
        return self._whiten(rest) if len(rest) * len(self.base.points) <= _MOST_KEPT else None

    def krige(
        self, queries: Floats, neighbors: Indices, errors: Floats | None = None
    ) -> tuple[Floats, Floats]:
        assert errors is None
        n_base = len(self.base.points)
        loadings = self._whiten(queries)
        means = loadings @ self._errors
        variances = self.covariance.variance(queries) - (loadings**2).sum(axis=1)
        for place, design in enumerate(neighbors):
            if not len(rows := design[design >= n_base]):
                continue
            points = self.points[rows]
            own = self._whiten(points) if self._kept is None else self._kept[rows - n_base]
            joined = np.concatenate([points, queries[place : place + 1]])
            matrix = self.covariance.cross(points, joined)
            cross = matrix[:, -1] - own @ loadings[place]
            # Taking off the base's part loses digits that the floor alone would not make up for.
            noise = np.maximum(self.noise[rows], 100 * noise_floor(np.diag(matrix)))
            factor, _ = jittered_cholesky(matrix[:, :-1] - own @ own.T + np.diag(noise))
            weights = linalg.cho_solve((factor, True), cross, check_finite=False)
            means[place] += weights @ (self.values[rows] - own @ self._errors)
            variances[place] -= weights @ cross
        return means, np.maximum(variances, 0)

    def slopes(self, queries: Floats, directions: Floats, neighbors: Indices) -> KrigedSlopes:
        """Take central differences with the designs held. The variances are the base's."""
        of_base = dense_slopes(self.base, queries, directions)
        reach = np.abs(self.points[neighbors] - queries[:, None]).max(axis=1)
        reach = np.where(reach > 0, reach, 1.0)
        slopes = np.empty(of_base.slopes.shape)
        for place, direction in enumerate(directions.swapaxes(0, 1)):
            steps = _STEP / (np.abs(direction / reach).max(axis=1, keepdims=True) + 1e-100)
            ahead, behind = (
                self.krige(queries + sign * steps * direction, neighbors)[0] for sign in (1, -1)
            )
            slopes[:, place] = (ahead - behind) / (2 * steps)
        return KrigedSlopes(self.krige(queries, neighbors)[0], slopes, of_base.variances)
