"""How a fitted estimator's errors move together, for any two sets of rows.

An approximate model's `return_cov` for two rows depends on the rows that come with them, and a
prediction must not. So only kriging's covariance is used as it is.
"""

from typing import Any

import numpy as np

from sklgp._core.covariance import NativeCovariance, noise_floor
from sklgp._core.typing import Floats
from sklgp._models.kriging.estimator import KrigingRegressor

from .fields import Located

_NU = 1.5
# The inverse lengths that are tried, per standard deviation of a column.
_INVERSE_LENGTHS = np.geomspace(1e-2, 1e4, 50)


class KrigingErrors:
    """The posterior of a kriging model's own normal field, which may be an average over kernels."""

    def __init__(self, model: KrigingRegressor) -> None:
        self._model = model
        self._members = model._averages[0].members if model._averages else model._posteriors[:1]
        self._offset = model._scaling.offset[0]
        self._scale = model._scaling.scale[0]
        response = model._responses[0]
        # Whether that field is the whole of the model's prediction.
        self.is_whole = (
            response.is_linear
            and not (response.events or response.episodes)
            and not any(model._structure.learned)
            and model._roles.constants is None
            and not model._roles.categorical_covariates
        )
        self.cost = sum(member.cost for member in self._members)

    def at(self, X: Any, points: Floats) -> Located:
        rows = self._model._rows(X)
        means = []
        variances = []
        parts = []
        for member in self._members:
            solver: Any = member.solver
            cross = solver.covariance.cross(rows.points, solver.points)
            prior = solver.covariance.variance(rows.points)
            moments = member.with_trend(rows, cross @ solver.dual, prior, prior)
            whitened = solver.whiten(cross)
            explained = np.einsum("ij,ij->j", whitened, whitened)
            field = np.maximum(prior - explained, 0) + noise_floor(prior)
            means.append(moments.mean[:, 0])
            variances.append(field + (moments.loadings**2).sum(axis=1))
            parts.append((rows.points, whitened, moments.loadings))
        scale = self._scale
        return Located(
            self._offset + scale * np.array(means), scale**2 * np.array(variances), parts
        )

    def covariance(self, first: Located, second: Located) -> Floats:
        total = np.zeros((first.means.shape[1], second.means.shape[1]))
        for member, own, other in zip(self._members, first.parts, second.parts, strict=True):
            total += member.solver.covariance.cross(own[0], other[0])
            total -= own[1].T @ other[1]
            total += own[2] @ other[2].T
        total *= self._scale**2 / len(self._members)
        return total + first.covariance_of_means(second) if len(self._members) > 1 else total


class StationaryErrors:
    """Errors of unit variance, with a Matern correlation in a `metric`."""

    is_whole = False
    cost = 0.0

    def __init__(self, metric: Floats) -> None:
        self._correlation = NativeCovariance.matern(_NU, metric)

    def at(self, X: Any, points: Floats) -> Located:
        return Located(np.zeros((1, len(points))), np.ones((1, len(points))), points)

    def covariance(self, first: Located, second: Located) -> Floats:
        return self._correlation.cross(first.parts, second.parts)


def matching_metric(points: Floats, covariance: Floats, metric: Floats) -> Floats:
    """Return the multiple of a metric under which `StationaryErrors` best match a covariance."""
    std = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    correlation = np.clip(covariance / std / std[:, None], 0, 1)
    misfits = []
    for multiple in _INVERSE_LENGTHS:
        trial = NativeCovariance.matern(_NU, multiple * metric).cross(points, points)
        misfits.append(np.sum((trial - correlation) ** 2))
    return _INVERSE_LENGTHS[np.argmin(misfits)] * metric
