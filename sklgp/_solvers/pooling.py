"""Merge sites whose differences are lost in their noise, so that a design can average far more.

A pool is a box of the sites' kd-tree, and stands at their centre of precision. That is right if the
field is nearly a plane within it, and loses little if the plane's tilt is small beside the noise.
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

# The mean of a pool's opposite corners may differ from its centre by this share of the noise of its
# mean, in variance. More would hide a rough field's detail from the error bars.
_MOST_VARIATION = 0.06
# The semivariance from its centre to a corner may be the same share of one site's noise, but of no
# more than so many times its mean's. Its tilt would then say as much as the pools around it do.
_MOST_SHARED = 10
# However flat the field, so many pools are left to show how the noise changes over space.
_LEAST_POOLS = 500
# Pools that save a smaller share of the sites would not change any design's reach.
_LEAST_SAVING = 0.05
# Both are tabulated at these distances in the kernel's metric.
_DISTANCES = np.append(0, np.geomspace(1e-7, 1e3, 100))


def _variations(covariance: NativeCovariance) -> Floats:
    """Return those two variances at each distance: the highest along the axes of the metric."""
    metric = covariance.metric()
    axes = np.linalg.pinv(np.diag(metric) if metric.ndim == 1 else metric).T
    steps = np.multiply.outer(np.outer([1, 2], _DISTANCES), axes).reshape(-1, len(axes))
    shared = covariance.cross(np.zeros((1, len(axes))), steps).reshape(2, len(_DISTANCES), -1)
    near, far = covariance.variances.sum() - shared
    return np.array([2 * near - far / 2, near]).max(axis=2)


def pool_labels(
    covariance: Covariance, noise: Floats, search: MetricSearch, most_sites: float = np.inf
) -> Indices | None:
    """Label the points by their pool, in the order of the pools' first points.

    Returns None if that would leave nearly as many.
    """
    if not (isinstance(covariance, NativeCovariance) and covariance.only_decays):
        return None
    floor = max(float(noise_floor(covariance.variances.sum())), 1e-100)
    precisions = per_value(np.reciprocal, per_value(np.maximum, noise, floor))
    variations = _variations(covariance) / _MOST_VARIATION
    firsts = np.arange(len(noise))
    limits = (_MOST_SHARED, int(min(len(noise) // _LEAST_POOLS, most_sites)))
    pooler = Pooler(search.tree, _DISTANCES, variations, *limits, precisions)
    pooler.run(np.empty(len(search.tree.nodes)), firsts)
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
