"""Merge sites whose differences are lost in their noise, so that a design can average far more.

A pool is a box of the sites' kd-tree, and stands at their centre of precision. Its sites say
almost all that they did: the field's variation between them is far below the noise of their mean.
"""

from dataclasses import replace

import numpy as np

from sklgp._core.covariance import Covariance, NativeCovariance, noise_floor
from sklgp._core.pools import Pooler
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.labels import first_rows
from sklgp._data.sites import Sites, precision_shares
from sklgp._utils.repeated import per_value

# The most that a field may vary between a pool's centre and its corner, as a semivariance over the
# noise of the pool's mean. More would hide a rough field's detail from the error bars.
_MOST_VARIATION = 0.1
# Pools that save a smaller share of the sites would not change any design's reach.
_LEAST_SAVING = 0.05
# The semivariogram is tabulated at these distances in the kernel's metric.
_DISTANCES = np.append(0, np.geomspace(1e-7, 1e3, 100))


def _semivariogram(covariance: NativeCovariance) -> Floats:
    """Return the highest semivariance at each of the distances, along the axes of the metric."""
    metric = covariance.metric()
    axes = np.linalg.pinv(np.diag(metric) if metric.ndim == 1 else metric).T
    steps = (_DISTANCES[:, None, None] * axes).reshape(-1, len(axes))
    shared = covariance.cross(np.zeros((1, len(axes))), steps).reshape(len(_DISTANCES), -1)
    return covariance.variances.sum() - shared.min(axis=1)


def pool_labels(covariance: Covariance, noise: Floats, search: MetricSearch) -> Indices | None:
    """Label the points by their pool, in the order of the pools' first points.

    Returns None if that would leave nearly as many.
    """
    if not (isinstance(covariance, NativeCovariance) and covariance.only_decays):
        return None
    floor = max(float(noise_floor(covariance.variances.sum())), 1e-100)
    precisions = per_value(np.reciprocal, per_value(np.maximum, noise, floor))
    variations = _semivariogram(covariance) / _MOST_VARIATION
    firsts = np.arange(len(noise))
    Pooler(search.tree, _DISTANCES, variations, precisions).run(
        np.empty(len(search.tree.nodes)), firsts
    )
    is_first = firsts == np.arange(len(noise))
    if is_first.mean() > 1 - _LEAST_SAVING:
        return None
    return (np.cumsum(is_first) - 1)[firsts]


def pool_rows(rows: Sites, labels: Indices, white: Floats | float) -> Sites:
    """Do as `Sites.pool`, for rows that need not lie at the same place."""
    points = rows.points[first_rows(labels)]
    shares = precision_shares(labels, rows.noise_view(white))
    for own, column in zip(points.T, rows.points.T, strict=True):
        own += np.bincount(labels, shares * (column - own[labels]))
    del shares
    return replace(rows.pool(labels, white), points=points)
