"""What "near" means to each term of a kernel."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel, Sum

from sklgp._core.covariance import (
    Covariance,
    DotCovariance,
    NativeCovariance,
    ObjectCovariance,
    PairCovariance,
)
from sklgp._core.patch import PERIODIC_FAMILY
from sklgp._core.typing import Floats

from .kernel_forms import covariance_of_kernel

# Two metrics pick much the same neighbours unless one stretches some direction this many times
# more than another does.
_LEAST_DISTORTION = 8.0
# A term with less than this share of the noise's variance cannot be seen in a few neighbours.
_LEAST_SHARE_OF_NOISE = 1e-3


class TermView(NamedTuple):
    """Coordinates in which one term fades with distance.

    They are `metric` times a point and, for each of the `waves`, a circle for every column. A wave
    is the cycles per unit of each column, and the circle's radius.
    """

    variance: float
    metric: Floats
    waves: tuple[tuple[Floats, float], ...] = ()

    def times(self, other: "TermView") -> "TermView":
        metric = np.vstack([self.metric, other.metric])
        return TermView(self.variance * other.variance, metric, self.waves + other.waves)

    def __call__(self, offsets: Floats) -> Floats:
        parts = [offsets @ self.metric.T]
        for frequencies, radius in self.waves:
            angles = 2 * np.pi * frequencies * offsets
            parts += [radius * np.cos(angles), radius * np.sin(angles)]
        return np.hstack(parts)

    def is_like(self, metric: Floats) -> bool:
        """Say whether a metric finds nearly the same neighbours."""
        return not self.waves and distortion(self.metric, metric) < _LEAST_DISTORTION


def distortion(first: Floats, second: Floats) -> float:
    """Return how many times more one metric stretches some direction than another, beside a second.

    Each is diagonal, or a matrix of any number of rows.
    """
    first, second = as_matrix(first), as_matrix(second)
    norms = np.hypot(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    if not norms.any():
        return 1.0
    first, second = (one[:, norms > 0] / norms[norms > 0] for one in (first, second))
    first, second = (one / (np.linalg.norm(one) + 1e-300) for one in (first, second))
    # In the coordinates where both together are round, each direction splits between them.
    shares = np.linalg.svd(
        np.linalg.qr(np.vstack([first, second])).Q[: len(first)], compute_uv=False
    )
    shares = np.pad(shares, (0, max(first.shape[1] - len(shares), 0)))
    ratios = (shares + 1e-12) / (np.sqrt(np.maximum(1 - shares**2, 0)) + 1e-12)
    return float(ratios.max() / ratios.min())


def as_matrix(metric: Floats) -> Floats:
    """Return a diagonal or square map as a square one."""
    return np.diag(metric) if metric.ndim == 1 else metric


def _views(covariance: Covariance) -> list[TermView]:
    if isinstance(covariance, PairCovariance):
        first, second = _views(covariance.first), _views(covariance.second)
        if covariance.is_product:
            return [one.times(other) for one in first for other in second]
        return first + second
    if isinstance(covariance, DotCovariance):
        return [TermView(np.inf, np.empty((0, covariance.n_dims)))]
    if not isinstance(covariance, NativeCovariance):
        return [TermView(np.inf, as_matrix(covariance.metric()))]
    views = []
    terms = (covariance.families, covariance.variances, covariance.shapes, covariance.maps)
    for family, variance, shape, own_map in zip(*terms, strict=True):
        metric = as_matrix(own_map)
        if family == PERIODIC_FAMILY:
            views.append(TermView(float(variance), metric[:0], ((np.diag(metric), 1 / shape),)))
        else:
            views.append(TermView(float(variance), metric))
    return views


def _summands(kernel: Kernel) -> list[Kernel]:
    return _summands(kernel.k1) + _summands(kernel.k2) if type(kernel) is Sum else [kernel]


def distinct_terms(covariance: Covariance, points: Floats) -> list[TermView | ObjectCovariance]:
    """Return the terms whose neighbours the covariance's one metric may miss."""
    parts = [covariance]
    if isinstance(covariance, ObjectCovariance):
        parts = [covariance_of_kernel(one, points) for one in _summands(covariance.kernel)]
    sample = points[-100:]
    least = _LEAST_SHARE_OF_NOISE * covariance.noise(sample).mean()
    terms: list[TermView | ObjectCovariance] = []
    metrics = [as_matrix(covariance.metric())]
    views = []
    for part in parts:
        if not isinstance(part, ObjectCovariance):
            views += _views(part)
        elif part.variance(sample).mean() > least:
            terms.append(part)
    views = [one for one in views if one.variance > least and (one.waves or one.metric.any())]
    for view in views:
        if len(views) + len(terms) == 1 and len(parts) == 1 and not view.waves:
            break
        if not any(map(view.is_like, metrics)):
            terms.append(view)
            metrics += [] if view.waves else [view.metric]
    return terms


def term_shares(kernel: Kernel, offsets: Floats) -> Floats:
    """Return the share of each native term's variance that differs across offsets, roughly."""
    views = _views(covariance_of_kernel(kernel, offsets))
    return np.array([np.mean(-np.expm1(-np.linalg.norm(view(offsets), axis=1))) for view in views])
