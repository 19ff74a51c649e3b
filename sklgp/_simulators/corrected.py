"""A field, corrected by measurements of a better one (Kennedy and O'Hagan, 2000 and 2001).

    better(x) = scale * below(x) + trend(x) + difference(x)

With m and C the mean and covariance of `below`, and k the difference's kernel, the measurements
have the covariance scale^2 C + k + noise. Kriging with that is the exact joint posterior, wherever
they lie. It covers every level, so the measurements also inform the levels beneath them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import Covariance, noise_floor
from sklgp._core.typing import Floats
from sklgp._data.labels import first_rows
from sklgp._solvers.trend import Trend, least_squares
from sklgp._utils.linalg import jittered_cholesky, solve_lower

from .fields import LatentField, Located, Measurements, RunPlaces, own_covariance


class LevelLink(NamedTuple):
    """One account of the step between two levels.

    The scale has a normal prior. `slope_stds` are the priors of a linear trend in the points. A
    constant with a flat prior is added if it `has_constant`.
    """

    difference: Covariance
    scale_mean: float = 1.0
    scale_std: float = 0.0
    slope_stds: Floats = np.empty(0)
    has_constant: bool = False


class _Parts(NamedTuple):
    """A member's errors at some places: its prior, less `whitened`, plus the trend's `loadings`."""

    factors: Floats
    whitened: Floats
    loadings: Floats


@dataclass
class _Member:
    """The posterior under one link. `error_scale` multiplies the errors of the field below."""

    link: LevelLink
    centers: Floats
    error_scale: float
    factor: Floats
    whitened: Floats
    trend: Trend

    @property
    def scale(self) -> tuple[float, float]:
        """The posterior mean and standard deviation of the scale."""
        link = self.link
        mean = link.scale_mean + link.scale_std * self.trend.coefficients[0, 0]
        return float(mean), float(link.scale_std * np.linalg.norm(self.trend.root[0]))


def _terms(link: LevelLink, centers: Floats, below: Floats, points: Floats) -> Floats:
    """Return the trend's terms. All but the constant have a standard normal prior."""
    n_slopes = len(link.slope_stds)
    slopes = (points[:, :n_slopes] - centers[1 : 1 + n_slopes]) * link.slope_stds
    constant = np.ones((len(points), int(link.has_constant)))
    return np.column_stack([link.scale_std * (below - centers[0]), slopes, constant])


def _condition(link: LevelLink, data: Measurements, below: Floats, doubt: Floats) -> _Member:
    """Condition on the sites, given the mean and covariance there of the field below."""
    rows = data.table(has_constant=False)
    sites = rows.pool(data.labels, link.difference.noise(rows.points))
    points = sites.points
    centers = np.append(below.mean(), points.mean(axis=0))
    terms = _terms(link, centers, below, points)
    values = np.column_stack([sites.targets[:, 0] - link.scale_mean * below, terms])
    priors = np.eye(1 + len(link.slope_stds), values.shape[1], 1)
    own = link.difference.cross(points, points)
    noise = sites.noise(link.difference.noise(points))
    own[np.diag_indices(len(own))] += np.maximum(noise, noise_floor(np.diag(own)))

    def given(error_scale: float) -> _Member:
        factor = np.tril(jittered_cholesky(own + error_scale**2 * doubt)[0])
        whitened = solve_lower(factor, values)
        trend = least_squares([whitened, priors], 1)
        return _Member(link, centers, error_scale, factor, whitened, trend)

    member = given(np.hypot(link.scale_mean, link.scale_std))
    if link.scale_std:
        # An unknown scale is linear in the mean alone, so the errors get its estimate.
        mean, std = member.scale
        member = given(np.copysign(np.hypot(mean, std), mean))
    return member


class Corrected:
    """The field of all levels, given those below and the measurements of this `level`.

    It is an equal mixture over the links. RunPlaces above the level count as on it.
    """

    def __init__(
        self, below: LatentField, level: int, data: Measurements, links: list[LevelLink]
    ) -> None:
        self.below = below
        self.level = level
        sites = data.places.take(first_rows(data.labels))
        self._points = sites.points
        self._at_sites = below.at(sites)
        doubt = own_covariance(below, self._at_sites)
        self._members = [_condition(link, data, self._at_sites.mean, doubt) for link in links]
        self.cost = below.cost + 400 * len(self._points) * (len(links) + 1)

    def scale(self) -> tuple[float, float]:
        """Return the posterior mean and standard deviation of the scale."""
        means, stds = np.transpose([member.scale for member in self._members])
        return float(means.mean()), float(np.sqrt(means.var() + np.mean(stds**2)))

    def at(self, places: RunPlaces, below_counts: bool = True) -> Located:
        """Return the field or, unless `below_counts`, only the difference."""
        is_own = places.levels >= self.level
        points = places.points
        below = self.below.at(places)
        below_mean = below.mean
        below_variance = below.variance
        shared = self.below.covariance(below, self._at_sites)
        means = np.empty((len(self._members), len(points)))
        variances = np.empty(means.shape)
        parts = []
        for place, member in enumerate(self._members):
            link = member.link
            factors = below_counts * np.where(is_own, member.error_scale, 1.0)
            cross = is_own[:, None] * link.difference.cross(points, self._points)
            cross += (member.error_scale * factors)[:, None] * shared
            whitened = solve_lower(member.factor, cross.T)
            kriged = whitened.T @ member.whitened
            terms = is_own[:, None] * _terms(link, member.centers, below_mean, points)
            left = terms - kriged[:, 1:]
            loadings = left @ member.trend.root
            start = below_counts * np.where(is_own, link.scale_mean, 1.0) * below_mean
            means[place] = start + kriged[:, 0] + left @ member.trend.coefficients[:, 0]
            prior = factors**2 * below_variance + is_own * link.difference.variance(points)
            field = np.maximum(prior - np.einsum("ij,ij->j", whitened, whitened), 0)
            variances[place] = field + noise_floor(prior) + (loadings**2).sum(axis=1)
            parts.append(_Parts(factors, whitened, loadings))
        return Located(means, variances, (below, points, is_own, parts))

    def covariance(self, first: Located, second: Located) -> Floats:
        below, points, is_own, parts = first.parts
        other_below, other_points, is_other_own, other_parts = second.parts
        differences = np.zeros((len(points), len(other_points)))
        for member in self._members:
            differences += member.link.difference.cross(points, other_points)
        differences *= is_own[:, None] * is_other_own
        # Stacked over the members, each sum of products is one product.
        own = _stacked(parts)
        other = _stacked(other_parts)
        total = self.below.covariance(below, other_below)
        total *= own.factors.T @ other.factors
        total += differences
        total -= own.whitened.T @ other.whitened
        total += own.loadings @ other.loadings.T
        return total / len(parts) + first.covariance_of_means(second)

    def noise(self, places: RunPlaces) -> Floats:
        noise = np.array([member.link.difference.noise(places.points) for member in self._members])
        if len(lower := np.flatnonzero(places.levels < self.level)):
            noise[:, lower] = self.below.noise(places.take(lower)).mean(axis=0)
        return noise


def _stacked(parts: list[_Parts]) -> _Parts:
    factors, whitened, loadings = zip(*parts, strict=True)
    return _Parts(np.array(factors), np.vstack(whitened), np.hstack(loadings))


@dataclass(frozen=True)
class Noisy:
    """A field that needs no correction, and the noise of its measurements."""

    below: LatentField
    variance: float

    @property
    def cost(self) -> float:
        return self.below.cost

    def at(self, places: RunPlaces) -> Located:
        return self.below.at(places)

    def covariance(self, first: Located, second: Located) -> Floats:
        return self.below.covariance(first, second)

    def noise(self, places: RunPlaces) -> Floats:
        return np.full((1, len(places.points)), self.variance)
