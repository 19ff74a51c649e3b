"""Merge sites whose differences are lost in their noise, so that a design can average far more.

A pool is a node of the sites' kd-tree, and stands at their centre of precision. Its sites say
almost all that they did: the field's variation between them is far below the noise of their mean.
"""

from dataclasses import replace

import numpy as np

from sklgp._core.covariance import Covariance, NativeCovariance, noise_floor
from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.sites import Sites, precision_shares, weighted_sums

# The most that a field may vary between a pool's centre and its corner, as a semivariance over the
# noise of the pool's mean. More would hide a rough field's detail from the error bars.
_MOST_VARIATION = 0.1
# A tree with leaves of this size has nodes for the smallest pools that are worth making.
_SMALLEST_POOL = 4
# Its leaves vary at most so many times less than those of a search's tree do.
_LEAF_RATIO = 100
# The semivariogram is tabulated at these distances in the kernel's metric.
_DISTANCES = np.append(0, np.geomspace(1e-7, 1e3, 100))


def _semivariogram(covariance: NativeCovariance) -> Floats:
    """Return the highest semivariance at each of the distances, along the axes of the metric."""
    metric = covariance.metric()
    axes = np.linalg.pinv(np.diag(metric) if metric.ndim == 1 else metric).T
    steps = (_DISTANCES[:, None, None] * axes).reshape(-1, len(axes))
    shared = covariance.cross(np.zeros((1, len(axes))), steps).reshape(len(_DISTANCES), -1)
    return covariance.variances.sum() - shared.min(axis=1)


def _variation(tree: KDTree, precisions: Floats, semivariogram: Floats) -> Floats:
    """Return for each node the field's variation within it, over the noise of its mean."""
    radii = np.linalg.norm(tree.boxes[:, 1] - tree.boxes[:, 0], axis=1) / 2
    return tree.sums(precisions) * np.interp(radii, _DISTANCES, semivariogram)


def pool_labels(
    covariance: Covariance, points: Floats, noise: Floats, search: MetricSearch
) -> Indices | None:
    """Label the points by their pool, in the order of the pools' first points.

    Returns None if no two points share one.
    """
    if not (isinstance(covariance, NativeCovariance) and covariance.only_decays):
        return None
    semivariogram = _semivariogram(covariance)
    precisions = 1 / np.maximum(noise, max(noise_floor(covariance.variances.sum()), 1e-100))
    coarse = _variation(search.tree, precisions, semivariogram)
    starts, stops, _ = search.tree.runs()
    if not (coarse[stops - starts > _SMALLEST_POOL] < _LEAF_RATIO * _MOST_VARIATION).any():
        return None
    tree = KDTree(search.embed(points), _SMALLEST_POOL)
    is_pool = _variation(tree, precisions, semivariogram) <= _MOST_VARIATION
    starts, stops, _ = tree.runs()
    # A point joins the one before it in the tree's order if some pool holds both.
    depths = np.bincount(starts[is_pool] + 1, minlength=len(points) + 1)
    depths -= np.bincount(stops[is_pool], minlength=len(points) + 1)
    firsts = np.flatnonzero(np.cumsum(depths[:-1]) == 0)
    if len(firsts) == len(points):
        return None
    ranks = np.empty(len(firsts), dtype=np.intp)
    ranks[np.argsort(np.minimum.reduceat(tree.rows, firsts))] = np.arange(len(firsts))
    labels = np.empty(len(points), dtype=np.intp)
    labels[tree.rows] = np.repeat(ranks, np.diff(firsts, append=len(points)))
    return labels


def pool_rows(rows: Sites, labels: Indices, white: Floats) -> Sites:
    """Do as `Sites.pool`, for rows that need not lie at the same place."""
    sites = rows.pool(labels, white)
    shares = precision_shares(labels, rows.noise(white))
    offsets = weighted_sums(labels, rows.points - sites.points[labels], shares)
    return replace(sites, points=sites.points + offsets)


def pool_points(
    covariance: Covariance, points: Floats, values: Floats, noise: Floats
) -> tuple[Floats, Floats, Floats, MetricSearch]:
    """Return the points, values and noise of the pools, and a search over them."""
    search = MetricSearch(points, covariance.metric())
    labels = pool_labels(covariance, points, noise, search)
    if labels is None:
        return points, values, noise, search
    pools = pool_rows(Sites.of_rows(points, values, noise), labels, np.zeros(1))
    search = MetricSearch(pools.points, covariance.metric())
    return pools.points, pools.targets, pools.known_noise, search
