"""A y with few values, such as a label or a small count: a step function of the latent value."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices

from .marginals import Marginals


class Steps(NamedTuple):
    """y rises from one of its `values` to the next where z passes the threshold between them.

    Before that, z gets a normal error whose std is `blur`. Where an end `is_open`, its value stands
    for all those beyond.
    """

    values: Floats
    thresholds: Floats
    blur: float = 0.0
    is_open: tuple[bool, bool] = (False, False)

    @property
    def bounds(self) -> tuple[float, float]:
        lower, upper = np.where(self.is_open, [-np.inf, np.inf], self.values[[0, -1]])
        return lower, upper

    def number(self, y: Floats) -> Indices:
        """Return the place of the nearest value."""
        return np.searchsorted(self.values[:-1] + np.diff(self.values) / 2, y)

    def interval(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the thresholds between which z gives y."""
        edges = np.r_[-np.inf, self.thresholds, np.inf]
        number = self.number(y)
        return edges[number], edges[number + 1]

    def value(self, z: Floats) -> Floats:
        return self.values[np.searchsorted(self.thresholds, z)]


@dataclass(frozen=True)
class Stepped:
    """The distribution of such a y. All its figures are finite sums."""

    sharp: Marginals
    steps: Steps

    @cached_property
    def _latent(self) -> Marginals:
        return replace(self.sharp, std=np.hypot(self.sharp.std, self.steps.blur))

    @cached_property
    def _above(self) -> Floats:
        """The probability of passing each threshold, with shape (rows, targets, thresholds)."""
        return np.stack([self._latent.survival(one) for one in self.steps.thresholds], axis=-1)

    def mean(self) -> Floats:
        values = self.steps.values
        return np.minimum(values[0] + self._above @ np.diff(values), values[-1])

    def total_std(self) -> Floats:
        masses = np.maximum(-np.diff(self._above, prepend=1, append=0), 0)
        offsets = self.steps.values - self.mean()[..., None]
        return np.hypot.reduce(np.sqrt(masses) * offsets, axis=-1)

    def quantile(self, probability: float) -> Floats:
        return self.steps.values[(self._above > 1 - probability).sum(axis=-1)]

    def cdf(self, y: Floats) -> Floats:
        edges = np.r_[-np.inf, self.steps.thresholds, np.inf]
        return self._latent.cdf(edges[np.searchsorted(self.steps.values, y, side="right")])

    def shortfall(self, y: Floats) -> Floats:
        values = self.steps.values
        widths = np.clip(y[..., None] - values[:-1], 0, np.diff(values))
        return ((1 - self._above) * widths).sum(axis=-1) + np.maximum(y - values[-1], 0)

    def log_density(self, y: Floats) -> Floats:
        """Count any y within the bounds as the nearest, which shares out its probability."""
        values = self.steps.values
        latent = self._latent
        low, high = self.steps.interval(y)
        from_above = latent.survival(low) - latent.survival(high)
        mass = np.where(low > latent.mean(), from_above, latent.cdf(high) - latent.cdf(low))
        n_sharing = (np.gradient(values) / np.diff(values).min())[self.steps.number(y)]
        logs = np.log(np.maximum(mass / n_sharing, 1e-300))
        return np.where(y == np.clip(y, *self.steps.bounds), logs, -np.inf)

    def latent_of(self, y: Floats) -> Floats:
        return np.full(y.shape, np.nan)
