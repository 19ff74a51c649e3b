"""The part of a likelihood that pooling leaves out: the replicates' scatter about their mean."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import Covariance, GibbsCovariance, NativeCovariance, noise_floor
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._utils.repeated import is_repeated

from .kernel_loss import has_noise_field


class _Totals(NamedTuple):
    """For each set of rows that share their noise: its known part, squares and degrees."""

    known_noise: Floats
    squares: Floats
    degrees: Floats


class Scatter:
    """The squares of the replicates' deviations, for sites from `Sites.pool_equals`.

    All of them are used, at the `weight` that the sampled terms give to a site.
    """

    def __init__(self, sites: Sites, weight: float) -> None:
        assert sites.replicates
        self._sites = sites
        self._replicates = sites.replicates
        self._weight = weight
        # From the density of the rows to that of their mean and their deviations.
        self._log_jacobian = -weight * sites.n_targets * np.log(sites.shares).sum() / 2

    def _totals(self, known_noise: Floats, labels: Indices) -> _Totals:
        n_targets = self._sites.n_targets
        squares = (self._replicates.deviations[:, :n_targets] ** 2).sum(axis=1)
        degrees = n_targets * np.bincount(labels, 1 - self._replicates.weights)
        squares = np.bincount(labels, squares)
        return _Totals(known_noise, self._weight * squares, self._weight * degrees)

    @cached_property
    def _by_known_noise(self) -> _Totals:
        known_noise = self._replicates.known_noise
        levels = np.unique(known_noise[:1] if is_repeated(known_noise) else known_noise)
        return self._totals(levels, levels.searchsorted(known_noise))

    @cached_property
    def _by_site(self) -> tuple[Floats, _Totals]:
        sites, first, labels = np.unique(self._replicates.sites, True, True)
        return self._sites.points[sites], self._totals(self._replicates.known_noise[first], labels)

    def add_loss(self, covariance: Covariance, gradient: Floats) -> float:
        """Return the deviations' negative log likelihood, and add to the whole gradient."""
        terms = covariance.stationary if isinstance(covariance, GibbsCovariance) else covariance
        assert isinstance(terms, NativeCovariance)
        if has_noise_field(covariance):
            points, totals = self._by_site
            noise = totals.known_noise + covariance.noise(points)
        else:
            totals = self._by_known_noise
            noise = totals.known_noise + terms.white
        floor = noise_floor(terms.variances.sum())
        noise = np.maximum(noise, floor)
        ratios = totals.squares / noise
        slopes = (totals.degrees - ratios) / (2 * noise)
        gradient[-1] += slopes[noise > floor].sum()
        if has_noise_field(covariance):
            covariance.add_noise_gradient(points, slopes * (noise > floor), gradient)
        per_term = 2 + terms.maps[0].size
        in_log_variances = gradient[-1 - per_term * len(terms.maps) : -1 : per_term]
        in_log_variances += slopes[noise <= floor].sum() * noise_floor(terms.variances)
        loss = (totals.degrees * np.log(2 * np.pi * noise) + ratios).sum() / 2
        return float(loss + self._log_jacobian)
