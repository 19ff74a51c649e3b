"""How covariances change as a query moves in some directions.

`directions` always has shape (queries, directions, columns).
"""

from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import Covariance, DotCovariance, NativeCovariance, PairCovariance
from sklgp._core.patch import COMPACT_FAMILIES, TABULATED_MATERN_FAMILY, correlate, matern_family
from sklgp._core.typing import Floats

# A kernel with no formula for its slopes gets central differences, over this share of the points'
# spacing. The variance of a slope that grows by more than a third as its step is quartered has no
# limit.
_STEP_SHARE = 1e-3
_ROUGH_GROWTH = 4 / 3
_KINKED = (matern_family(0.5), COMPACT_FAMILIES["spherical"], COMPACT_FAMILIES["power"])


class CovarianceSlopes(NamedTuple):
    """The covariances of the field's slope at each query, with shape (queries, directions, ...).

    They are with the `points`, with the field's `value` at the query, and with the slope `itself`.
    The last is infinite where the field is too rough to have a slope.
    """

    points: Floats
    value: Floats
    itself: Floats


def _slope_at_zero(family: int, shape: float) -> float:
    """Return a correlation's derivative in the squared distance, where that is zero."""
    if family in _KINKED or (family == TABULATED_MATERN_FAMILY and shape <= 1):
        return -np.inf
    if family == TABULATED_MATERN_FAMILY:
        return -shape / (2 * (shape - 1))
    return float(correlate(family, shape, np.zeros(1), True)[1][0])


def _native(
    covariance: NativeCovariance, queries: Floats, directions: Floats, points: Floats
) -> CovarianceSlopes:
    offsets = np.clip(queries[:, None] - points, -1e100, 1e100)
    with_points = np.zeros((*directions.shape[:2], len(points)))
    itself = np.zeros(directions.shape[:2])
    terms = (covariance.families, covariance.variances, covariance.shapes, covariance.maps)
    for family, variance, shape, metric in zip(*terms, strict=True):
        mapped, steps = (
            one * metric if metric.ndim == 1 else one @ metric.T for one in (offsets, directions)
        )
        slopes = correlate(family, shape, np.einsum("qnd,qnd->qn", mapped, mapped), True)[1]
        with_points += 2 * variance * slopes[:, None] * (steps @ mapped.swapaxes(1, 2))
        squares = variance * np.einsum("qmd,qmd->qm", steps, steps)
        itself[squares > 0] -= 2 * _slope_at_zero(family, shape) * squares[squares > 0]
    return CovarianceSlopes(with_points, np.zeros(itself.shape), itself)


def _pair(
    covariance: PairCovariance, queries: Floats, directions: Floats, points: Floats
) -> CovarianceSlopes:
    parts = (covariance.first, covariance.second)
    first, second = (covariance_slopes(part, queries, directions, points) for part in parts)
    if not covariance.is_product:
        return CovarianceSlopes(*map(np.add, first, second))
    first_cross, second_cross = (part.cross(queries, points)[:, None] for part in parts)
    first_own, second_own = (part.variance(queries)[:, None] + 1e-300 for part in parts)
    return CovarianceSlopes(
        first.points * second_cross + first_cross * second.points,
        first.value * second_own + first_own * second.value,
        first.itself * second_own + first_own * second.itself + 2 * first.value * second.value,
    )


def _by_differences(
    covariance: Covariance, queries: Floats, directions: Floats, points: Floats
) -> CovarianceSlopes:
    spreads = np.ptp(points, axis=0)
    spacings = np.where(spreads > 0, spreads, 1) / len(points) ** (1 / points.shape[1])
    lengths = np.linalg.norm(directions / spacings, axis=2)
    steps = _STEP_SHARE / np.where(lengths > 0, lengths, 1)
    out = CovarianceSlopes(np.empty((*steps.shape, len(points))), *np.empty((2, *steps.shape)))
    for place in np.ndindex(steps.shape):
        step = steps[place]
        moved = queries[place[0]] + step * np.outer([1, -1, 4, -4, 0], directions[place])
        contrasts = np.array([[1, -1, 0, 0, 0], [0, 0, 1 / 4, -1 / 4, 0]]) / (2 * step)
        own = contrasts @ covariance.cross(moved, moved)
        short, long = (own * contrasts).sum(axis=1)
        out.points[place] = contrasts[0, :2] @ covariance.cross(moved[:2], points)
        out.value[place] = own[0, -1]
        out.itself[place] = np.inf if short > _ROUGH_GROWTH * long > 0 else short
    return out


def covariance_slopes(
    covariance: Covariance, queries: Floats, directions: Floats, points: Floats
) -> CovarianceSlopes:
    """Differentiate a covariance in its queries."""
    if isinstance(covariance, NativeCovariance):
        return _native(covariance, queries, directions, points)
    if isinstance(covariance, PairCovariance):
        return _pair(covariance, queries, directions, points)
    if isinstance(covariance, DotCovariance):
        value = np.einsum("qmd,qd->qm", directions, queries)
        return CovarianceSlopes(directions @ points.T, value, (directions**2).sum(axis=2))
    return _by_differences(covariance, queries, directions, points)
