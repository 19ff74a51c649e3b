"""The order in which one target's observation model is learned.

1. Drop the usual missing-value codes.
2. Among the values that are not detached from the rest, find bounds, and steps or a warp.
3. On that scale, find the wild rows.
4. Turn censored and discrete rows into pseudo-observations.

The tails and the total need the fitted model, and follow in `tails` and `totals`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._data.inputs import is_numeric_table
from sklgp._predictive.links import Warp
from sklgp._predictive.response import UNBOUNDED, Episode, Events, Response
from sklgp._predictive.steps import Steps

from .codes import find_codes
from .episodes import find_episodes
from .extremes import Extremes, center_and_radius, trend_of
from .likelihoods import Intervals, Poisson
from .pilot import Pilot
from .propagation import PseudoRows
from .support import find_bounds, find_steps, is_a_map, latent_std
from .warps import Amounts, choose_warp
from .wild_rows import WildRows, find_wild_rows

Mask = NDArray[np.bool_]

# A probit with this blur is within 0.01 of the logistic curve, so z is in log odds.
LABEL_STEPS = Steps(np.array([0.0, 1.0]), np.zeros(1), blur=1.702)
# The kernel's fits between updates of the pseudo-observations. With no exact rows it takes more.
_N_ROUNDS = 3
_N_WEAK_ROUNDS = 5
# Each adds a copy of every component to a prediction.
_MOST_EVENT_SIZES = 8
# Values approach their bound unless the nearest is this share of their median away from it.
_GAP_SHARE = 0.25


class Observed(NamedTuple):
    """A target as the models get it: z and any `added_std` of noise, in the units of z.

    An ordinary value stands in for each row that is dropped or an event.
    """

    z: Floats
    added_std: Floats
    is_code: Mask
    wild: WildRows
    response: Response

    def take(self, rows: Indices) -> "Observed":
        z, added_std, is_code, *wild = (part[rows] for part in (*self[:3], *self.wild))
        return Observed(z, added_std, is_code, WildRows(*wild), self.response)

    @property
    def is_dropped(self) -> Mask:
        return self.is_code | self.wild.is_fault

    @property
    def is_wild(self) -> Mask:
        return self.is_dropped | self.wild.is_event


def _scatter(values: NDArray, is_kept: Mask) -> NDArray:
    """Return values of the kept rows, with zeros for the others."""
    out = np.zeros(len(is_kept), dtype=values.dtype)
    out[is_kept] = values
    return out


def _events(jumps: Floats, n_rows: int) -> Events | None:
    if not len(jumps):
        return None
    groups = np.array_split(np.sort(jumps), min(len(jumps), _MOST_EVENT_SIZES))
    sizes = np.array([len(group) for group in groups])
    return Events(np.array([group.mean() for group in groups]), sizes / n_rows)


@dataclass(frozen=True)
class ObservationChooser:
    """What the user has left open, as None or False where nothing is.

    `outliers` is "codes" if only those may go. `kernel_for` returns the user's kernel, if any, for
    values in a given unit of z.
    """

    likelihood: str
    outliers: str | None
    warp: str | bool | None
    bounds: tuple[float, float] | str | None
    may_step: bool
    pilot: Pilot
    kernel_for: Callable[[float], Kernel | None]

    def choose(self, y: Floats, known_std: Floats) -> Observed:
        is_code = find_codes(y) if self.outliers else np.zeros(len(y), dtype=bool)
        found = self._take(~is_code)._without_codes(y[~is_code], known_std[~is_code])
        if not (is_code.any() or found.is_wild.any()):
            return found
        z, added_std, *wild = (_scatter(part, ~is_code) for part in (*found[:2], *found.wild))
        observed = Observed(z, added_std, is_code, WildRows(*wild), found.response)
        center, radius = center_and_radius(z[~observed.is_wild])
        values = np.where(observed.is_wild, 0, z - center) / radius
        trend = center + radius * trend_of(values, self.pilot.terms, ~observed.is_wild)
        return observed._replace(z=np.where(observed.is_wild, trend, z))

    def _take(self, is_kept: Mask) -> "ObservationChooser":
        return replace(self, pilot=self.pilot.take(is_kept))

    def _pilot_in(self, unit: float) -> Pilot:
        return replace(self.pilot, kernel=self.kernel_for(unit))

    @property
    def _judges_rows(self) -> bool:
        return self.outliers in ("auto", "drop") and is_numeric_table(self.pilot.points)

    def _without_codes(self, y: Floats, known_std: Floats) -> Observed:
        nothing = np.zeros(len(y), dtype=bool)
        plain = Observed(y, np.zeros(len(y)), nothing, WildRows.none(len(y)), Response())
        if self.likelihood != "normal":
            return self._of_likelihood(plain)
        given = self.bounds if isinstance(self.bounds, tuple) else UNBOUNDED
        if y.min() == y.max():
            return plain._replace(response=Response(bounds=given))

        extremes = Extremes(y, 1.0, nothing, nothing, nothing)
        episodes = []
        if self._judges_rows:
            extremes = Extremes.of(y, self.pilot.terms, known_std)
            episodes = find_episodes(self.pilot, extremes)
        in_episode = np.any([nothing, *(one.holds(self.pilot.points) for one in episodes)], axis=0)
        is_ordinary = ~(extremes.is_detached | in_episode)
        if np.ptp(y[is_ordinary]) == 0:
            is_ordinary = ~nothing
        ordinary = self._take(is_ordinary)
        has_steps = not episodes and ordinary._has_steps(y[is_ordinary])
        amounts = Amounts(y[is_ordinary], UNBOUNDED, nothing[is_ordinary])
        warp = None
        if not has_steps:
            amounts = ordinary._amounts(y[is_ordinary])
            warp = ordinary._warp(amounts, known_std[is_ordinary])

        wild = plain.wild
        if self._judges_rows:
            wild = self._wild_rows(y, warp, extremes, ~in_episode, known_std, has_steps)
        observed = plain._replace(wild=wild)
        if has_steps and (steps := find_steps(y[~observed.is_wild])):
            return self._of_steps(observed, steps)
        return self._of_amounts(observed, amounts, warp, episodes, known_std)

    def _has_steps(self, y: Floats) -> bool:
        if not self.may_step or (steps := find_steps(y)) is None:
            return False
        return not is_a_map(self.pilot, np.rint((y - y.min()) / np.diff(steps.values).min()))

    def _amounts(self, y: Floats) -> Amounts:
        """Find the bounds, and censor the rows on them unless those are a plateau."""
        if self.bounds != "auto":
            bounds = self.bounds if isinstance(self.bounds, tuple) else UNBOUNDED
            return Amounts(y, bounds, np.isin(y, bounds))
        bounds = find_bounds(y)
        is_censored = np.isin(y, bounds)
        for bound in np.intersect1d(bounds, y[is_censored]):
            distances = np.abs(y[y != bound] - bound)
            has_gap = distances.min() > _GAP_SHARE * np.median(distances)
            if has_gap and is_a_map(self.pilot, 1.0 * (y == bound)):
                is_censored &= y != bound
        return Amounts(y, bounds, is_censored)

    def _warp(self, amounts: Amounts, known_std: Floats) -> Warp | None:
        if not self.warp or (self.warp == "auto" and not amounts.is_skewed):
            return None
        pilot = self._pilot_in(amounts.normal_fit(None)[1])
        return choose_warp(pilot, amounts, known_std, is_forced=self.warp != "auto")

    def _wild_rows(
        self,
        y: Floats,
        warp: Warp | None,
        extremes: Extremes,
        is_judged: Mask,
        known_std: Floats,
        has_steps: bool,
    ) -> WildRows:
        pilot = self.pilot.take(is_judged)
        z = y[is_judged]
        known_std = known_std[is_judged]
        if warp or not is_judged.all():
            # The curve goes on beyond the ordinary values, to see whether it reaches the others.
            z = warp._replace(high=np.inf)(z) if warp else z
            on_scale = Extremes.of(z, pilot.terms, known_std)
            is_gross = extremes.is_gross[is_judged]
            extremes = on_scale._replace(
                is_far=on_scale.is_far | is_gross,
                is_detached=on_scale.is_detached | is_gross,
                is_gross=on_scale.is_gross | is_gross,
            )
        wild = find_wild_rows(pilot, z, extremes, known_std)
        if warp:
            wild = wild._replace(jumps=wild.jumps + warp(y[is_judged]) - z)
        if self.outliers == "drop":
            is_fault = wild.is_fault | wild.is_event
            wild = wild._replace(is_fault=is_fault, is_event=np.zeros_like(is_fault))
        elif has_steps:
            # Steps give a far value its own share.
            wild.is_event[:] = False
        return WildRows(*(_scatter(part, is_judged) for part in wild))

    def _settled(
        self, observed: Observed, pseudo: PseudoRows, center: float, unit: float
    ) -> Observed:
        """Return the rows that are not wild as pseudo-observations, given a start in some unit."""
        is_kept = ~observed.is_wild
        n_rounds = _N_ROUNDS if self.likelihood == "normal" else _N_WEAK_ROUNDS
        pseudo, _ = pseudo.settle(self._pilot_in(unit).take(is_kept), n_rounds)
        return observed._replace(
            z=_scatter(center + unit * pseudo.values, is_kept),
            added_std=_scatter(unit * np.sqrt(pseudo.added_noise), is_kept),
        )

    def _of_likelihood(self, observed: Observed) -> Observed:
        y = observed.z
        rows = np.arange(len(y))
        no_noise = np.zeros(len(y))
        if self.likelihood == "poisson":
            pseudo = PseudoRows.start(
                np.log(y + 0.5 / len(y) + y.mean()) - np.log(2), no_noise, rows, Poisson(y)
            )
            response = Response(is_poisson=True, bounds=(0.0, np.inf))
        else:
            odds = np.log((y.sum() + 0.5) / (len(y) - y.sum() + 0.5))
            intervals = Intervals(*LABEL_STEPS.interval(y), LABEL_STEPS.blur)
            pseudo = PseudoRows.start(no_noise + odds, no_noise, rows, intervals)
            response = Response(steps=LABEL_STEPS, bounds=(0.0, 1.0))
        return self._settled(observed._replace(response=response), pseudo, 0.0, 1.0)

    def _of_steps(self, observed: Observed, steps: Steps) -> Observed:
        y = observed.z[~observed.is_wild]
        center = y.mean()
        unit = latent_std(y)
        low, high = (np.array(steps.interval(y)) - center) / unit
        zeros = np.zeros(len(y))
        pseudo = PseudoRows.start(zeros, zeros, np.arange(len(y)), Intervals(low, high))
        response = Response(steps=steps, bounds=(steps.values[0], steps.values[-1]), unit=unit)
        return self._settled(observed._replace(response=response), pseudo, center, unit)

    def _of_amounts(
        self,
        observed: Observed,
        ordinary: Amounts,
        warp: Warp | None,
        episodes: list[Episode],
        known_std: Floats,
    ) -> Observed:
        y = observed.z
        is_kept = ~observed.is_wild
        real = y[~observed.is_dropped]
        lower, upper = ordinary.bounds
        bounds = (
            lower if real.min() >= lower else -np.inf,
            upper if real.max() <= upper else np.inf,
        )
        masks = [episode.holds(self.pilot.points) for episode in episodes]
        is_plain = is_kept & ~np.any([~is_kept, *masks], axis=0)
        jumps = observed.wild.jumps
        if warp:
            reach = ((y[is_plain] - warp.origin) / warp.span).max()
            longer = warp._replace(high=max(warp.high, reach))
            jumps = jumps + observed.wild.is_event * np.subtract(
                *(one(np.where(observed.wild.is_event, y, real[0])) for one in (longer, warp))
            )
            warp = longer
        z = warp(np.where(is_kept, y, real[0])) if warp else y.copy()
        for index, mask in enumerate(masks):
            episodes[index] = episodes[index]._replace(jump=z[mask].mean() - z[is_plain].mean())
            z[mask] -= episodes[index].jump
        events = _events(jumps[observed.wild.is_event], len(real))
        response = Response(warp, bounds, events=events, episodes=episodes or None)
        if not response.is_plain:
            response = replace(response, unit=center_and_radius(y[is_plain])[1])
        observed = observed._replace(z=z, response=response)

        is_censored = is_plain & np.isin(
            y, np.intersect1d(bounds, ordinary.y[ordinary.is_censored])
        )
        if not is_censored.any():
            return observed
        limits = tuple(warp(np.array(bounds))) if warp else bounds
        latent = Amounts(z[is_kept], limits, is_censored[is_kept])
        return self._settled(observed, *latent.pseudo_rows(None, known_std[is_kept]))
