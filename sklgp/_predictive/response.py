"""The observation model of one target: how its y follows from the latent value z of a model.

    z = field + noise, moved by an event now and then;   y = clip(warp^-1(z), bounds)

For a y with few values, steps take the place of the warp, and for counts a Poisson draw does. Apart
from counts and labels, z is scaled so that a unit of it moves y by a unit, on average.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats

from .counts import MOST_LOG_RATE, Counts
from .distribution import Distribution
from .linked import Linked
from .links import Clipped, Tabulated, Warp
from .marginals import Marginals
from .steps import Stepped, Steps

UNBOUNDED = (-np.inf, np.inf)
# The noise-free function is tabulated at so many points, out to this many std of every component.
N_TABULATED = 65
_TABULATED_REACH = 4.5
# A bisection for a shift covers so many std of the added spread, on either side.
_MOST_SHIFT = 8.0
# Any log rate may keep this variance, so that a trend can pass the data with honest doubt.
_LEAST_ROOM = 1.0


class Events(NamedTuple):
    """Rare jumps of z, which may strike any measurement, and the probability of each."""

    jumps: Floats
    shares: Floats


class Episode(NamedTuple):
    """A box of the inputs in which z is higher by `jump`, such as the day of a storm."""

    low: Floats
    high: Floats
    jump: float = 0.0

    def holds(self, points: Floats) -> NDArray[np.bool_]:
        return np.logical_and.reduce((self.low <= points) & (points <= self.high), axis=1)


@dataclass(frozen=True)
class Response:
    """The default changes nothing.

    `shift` is added to z everywhere, so that the predicted totals are the observed ones. `degrees`
    are those of the errors' tails, and `unit` is the spread of y. `edges` are as in `Clipped`.
    `top` is the log of the largest count, about.
    """

    warp: Warp | None = None
    bounds: tuple[float, float] = UNBOUNDED
    edges: tuple[float, float] | None = None
    steps: Steps | None = None
    is_poisson: bool = False
    top: float = np.inf
    events: Events | None = None
    episodes: list[Episode] | None = None
    degrees: float = np.inf
    shift: float = 0.0
    unit: float = 1.0

    @property
    def is_discrete(self) -> bool:
        return self.is_poisson or self.steps is not None

    @property
    def is_linear(self) -> bool:
        """Whether y is z itself."""
        return not (self.warp or self.is_discrete) and self.bounds == UNBOUNDED

    @property
    def is_plain(self) -> bool:
        """Whether the model's own distribution is that of y."""
        return self.is_linear and not (self.events or self.episodes) and np.isinf(self.degrees)

    @property
    def link(self) -> Clipped:
        return Clipped(self.warp, self.bounds, self.unit, self.edges)

    def offsets(self, points: Floats) -> Floats:
        """Return what is added to the model's z in each row."""
        offsets = np.full(len(points), self.shift)
        for episode in self.episodes or []:
            offsets += episode.jump * episode.holds(points)
        return offsets

    def measured(self, latent: Marginals) -> Distribution:
        """Return the distribution of new measurements, given that of z with its noise."""
        if np.isfinite(self.degrees):
            latent = replace(latent, degrees=np.minimum(latent.degrees, self.degrees))
        if self.events:
            latent = latent.with_jumps(*self.events)
        if self.is_poisson:
            return Counts(latent)
        if self.steps:
            return Stepped(latent, self.steps)
        return latent if self.is_linear else Linked(latent, self.link)

    def narrowing(self, noisy: Marginals) -> Floats:
        """Return a factor on each log rate's std that keeps its mean within reach of the data.

        Most of a lognormal's mean comes from near exp(m + v). A field that is very low in places
        has a huge v, which says nothing of high rates.
        """
        room = np.maximum(self.top + self.shift - noisy.mean(), _LEAST_ROOM)
        above = noisy.location - noisy.mean()
        # The root of k above + k**2 v = room, in every component.
        inverses = (above + np.sqrt(above**2 + 4 * room * noisy.std**2)) / (2 * room)
        return 1 / np.maximum(inverses.max(axis=0), 1)

    def shift_to_keep_mean(self, wide: Marginals, added_std: Floats) -> Floats:
        """Return the shift that gives z the mean of y that it had without some of its spread."""
        narrow = np.sqrt(np.maximum(wide.std - added_std, 0)) * np.sqrt(wide.std + added_std)
        mean = self.measured(replace(wide, std=narrow)).mean()
        shifts = np.zeros(mean.shape)
        for step in _MOST_SHIFT * 0.5 ** np.arange(1, 31):
            excess = self.measured(wide.moved(shifts)).mean() - mean
            shifts -= step * added_std * np.sign(excess)
        return shifts

    def _mean_jump(self) -> float:
        return float(self.events.jumps @ self.events.shares) if self.events else 0.0

    def _mean_given_field(self, noisy: Marginals, field: Marginals) -> Tabulated:
        """Tabulate the mean of a new measurement, as a function of the noise-free z."""
        with_noise = noisy.total_std()
        without = field.total_std()
        noise_std = np.sqrt(np.maximum(with_noise - without, 0)) * np.sqrt(with_noise + without)
        start = (field.location - _TABULATED_REACH * field.std).min(axis=0)
        stop = (field.location + _TABULATED_REACH * field.std).max(axis=0)
        step = np.maximum((stop - start) / (N_TABULATED - 1), 1e-14 * self.unit)
        grid = start + step * np.arange(N_TABULATED)
        means = self.measured(Marginals(grid[None], noise_std[None])).mean()
        return Tabulated(start, step, np.maximum.accumulate(means, axis=1), self.bounds, self.unit)

    def noise_free(self, noisy: Marginals, field: Marginals) -> Distribution:
        """Return the distribution of the function: the mean of endless measurements at a row."""
        if self.is_linear:
            return field.moved(self._mean_jump())
        return Linked(field, self._mean_given_field(noisy, field), self.measured(noisy).mean())

    def function_at(self, z: Floats, noisy: Marginals, field: Marginals) -> Floats:
        """Return the function's values, given noise-free z of shape (rows, any)."""
        if self.is_linear:
            return z + self._mean_jump()
        return self._mean_given_field(noisy, field).value(z)

    def typical_at(self, z: Floats) -> Floats:
        """Return the y of z with its noise, without the scatter that is y's own."""
        if self.is_poisson:
            return np.exp(np.minimum(z, MOST_LOG_RATE))
        if self.steps and self.steps.blur:
            return Stepped(Marginals(z[None], np.zeros(1)), self.steps).mean()
        return self.steps.value(z) if self.steps else self.link.value(z)

    def tail_factors(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Draw a factor on the variance of each joint draw, which makes that a multivariate t."""
        if np.isinf(self.degrees):
            return np.ones(n_samples)
        return (self.degrees - 2) / rng.chisquare(self.degrees, n_samples)

    def measure(
        self, z: Floats, noisy: Marginals, tail_factors: Floats, rng: np.random.Generator
    ) -> Floats:
        """Return measurements, given draws of z with its noise, of shape (rows, n_samples)."""
        if np.isfinite(self.degrees):
            # The tails belong to a mixture's components, and not to the gaps between them.
            relative = noisy.std / np.maximum(noisy.total_std(), 1e-300)
            share = np.minimum((noisy.weights * relative**2).sum(axis=0), 1)
            z = noisy.mean() + (z - noisy.mean()) * np.sqrt(1 - share + share * tail_factors)
        if self.events:
            jumps, shares = self.events
            z = z + rng.choice(np.append(jumps, 0), z.shape, p=np.append(shares, 1 - shares.sum()))
        if self.steps:
            return self.steps.value(z + self.steps.blur * rng.standard_normal(z.shape))
        typical = self.typical_at(z)
        return rng.poisson(typical).astype(np.float64) if self.is_poisson else typical
