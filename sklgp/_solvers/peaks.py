"""Narrow peaks and dips: a few bell-shaped features each, which are added to any model's field.

A peak's features are Hermite functions of u, the offset from its centre in its own widths. The
first is the bell exp(-|u|^2 / 2). Orders 1 and 2 move and stretch it, and so carry the doubt about
its place and width. Higher orders sharpen or flatten it.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Tangents
from sklgp._predictive.joint import LowRank, OnRows, Part

_MAX_ORDER = 4
# In widths. Beyond this, every feature is below 1e-14.
_REACH = 9.0


@cache
def feature_orders(n_dims: int) -> Indices:
    """Return each feature's order along each axis, with shape (features, axes)."""
    orders = np.array(list(product(range(_MAX_ORDER + 1), repeat=n_dims)))
    return orders[orders.sum(axis=1) <= _MAX_ORDER]


def _hermite_functions(offsets: Floats) -> Floats:
    """Return those of order 0 to one more than a feature has, along a new first axis."""
    table = [np.zeros(offsets.shape), np.exp(-(offsets**2) / 2)]
    for order in range(1, _MAX_ORDER + 2):
        table.append(np.sqrt(2 / order) * offsets * table[-1] - np.sqrt(1 - 1 / order) * table[-2])
    return np.array(table[1:])


def peak_features(offsets: Floats, along: int | None = None) -> Floats:
    """Return the features at offsets in widths, or their derivatives `along` one axis."""
    table = _hermite_functions(offsets)
    out = np.ones(())
    for axis, orders in enumerate(feature_orders(offsets.shape[1]).T):
        own = table[..., axis].T
        factor = own[:, orders]
        if axis == along:
            factor = np.sqrt(2 * orders) * own[:, orders - 1] - offsets[:, [axis]] * factor
        out = out * factor
    return out


class Peak(NamedTuple):
    """``(points - center) @ metric`` is u. The coefficients are `mean`, plus `root` times normals.

    `row` is the nearest of the caller's training rows. The fields are part of the saved format.
    """

    center: Floats
    metric: Floats
    mean: Floats
    root: Floats
    row: int

    def reached(self, points: Floats) -> tuple[Indices, Floats]:
        """Return the points where the peak is not zero, and their u."""
        offsets = np.clip(points - self.center, -1e150, 1e150) @ self.metric
        near = np.flatnonzero((np.abs(offsets) < _REACH).all(axis=1))
        return near, offsets[near]


def peak_means(peaks: Sequence[Peak], points: Floats) -> Floats:
    """Return what some peaks add to the mean."""
    out = np.zeros(len(points))
    for peak in peaks:
        near, offsets = peak.reached(points)
        out[near] += peak_features(offsets) @ peak.mean
    return out


def peak_moments(peaks: Sequence[Peak], points: Floats) -> Floats:
    """Return what some peaks add to the mean and to the variance, with shape (2, points)."""
    out = np.zeros((2, len(points)))
    for peak in peaks:
        near, offsets = peak.reached(points)
        features = peak_features(offsets)
        out[:, near] += features @ peak.mean, ((features @ peak.root) ** 2).sum(axis=1)
    return out


def peak_errors(peaks: Sequence[Peak], points: Floats) -> list[Part]:
    """Return the errors whose variances `peak_moments` gives."""
    reached = ((peak, *peak.reached(points)) for peak in peaks)
    return [
        OnRows(near, LowRank(peak_features(offsets) @ peak.root))
        for peak, near, offsets in reached
        if len(near)
    ]


def peak_draws(
    peaks: Sequence[Peak], points: Floats, n_samples: int, rng: np.random.Generator
) -> Floats:
    """Draw their sum, with shape (points, n_samples)."""
    out = np.tile(peak_means(peaks, points)[:, None, None], n_samples)
    for part in peak_errors(peaks, points):
        part.add_draws(out, rng)
    return out[:, 0]


def peak_slopes(peaks: Sequence[Peak], points: Floats, tangents: Tangents) -> Floats:
    """Return what they add to the slopes and their variances, in shape (2, points, directions)."""
    out = np.zeros((2, *tangents.points.shape[:2]))
    for peak in peaks:
        near, offsets = peak.reached(points)
        along = [peak_features(offsets, axis) for axis in range(offsets.shape[1])]
        slopes = tangents.points[near] @ peak.metric @ np.stack(along, axis=1)
        out[:, near] += slopes @ peak.mean, ((slopes @ peak.root) ** 2).sum(axis=2)
    return out
