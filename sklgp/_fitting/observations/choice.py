"""The order in which one target's observation model is learned.

1. Drop the usual missing-value codes.
2. Among the values that are not detached from the rest, find bounds, and steps or a warp.
3. On that scale, find the wild rows.
4. Turn censored and discrete rows into pseudo-observations.

The tails and the total need the fitted model, and follow in `tails` and `totals`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._data.inputs import is_numeric_table
from sklgp._predictive.links import Warp
from sklgp._predictive.response import UNBOUNDED, Episode, Events, Response
from sklgp._predictive.steps import Steps

from .codes import find_codes
from .episodes import find_episodes
from .extremes import Extremes, center_and_radius
from .likelihoods import Intervals, Poisson
from .observed import Mask, Observed, scatter
from .pilot import Pilot
from .propagation import PseudoRows
from .support import edge_across_gap, find_bounds, find_steps, is_a_map, latent_std
from .warps import Amounts, choose_warp
from .wild_rows import WildRows, find_wild_rows

# A probit with this blur is within 0.01 of the logistic curve, so z is in log odds.
LABEL_STEPS = Steps(np.array([0.0, 1.0]), np.zeros(1), blur=1.702)
# The kernel's fits between updates of the pseudo-observations. With no exact rows it takes more.
_N_ROUNDS = 3
_N_WEAK_ROUNDS = 5
# Each adds a copy of every component to a prediction.
_MOST_EVENT_SIZES = 8
# Values approach their bound unless the nearest is this share of their median away from it.
_GAP_SHARE = 0.25
_MOST_STRAGGLERS = 2


def label_likelihood(labels: Floats) -> Intervals:
    """Return the likelihood of the log odds, given zeros and ones."""
    return Intervals(*LABEL_STEPS.interval(labels), LABEL_STEPS.blur)


def pseudo_labels(labels: Floats) -> PseudoRows:
    """Return first pseudo-observations of the log odds, given zeros and ones."""
    zeros = np.zeros(len(labels))
    log_odds = np.log((labels.sum() + 0.5) / (len(labels) - labels.sum() + 0.5))
    rows = np.arange(len(labels))
    return PseudoRows.start(zeros + log_odds, zeros, rows, label_likelihood(labels))


def _pseudo_counts(counts: Floats) -> PseudoRows:
    """Start each rate halfway between its count and the mean of all."""
    rates = (counts + (counts.sum() + 0.5) / len(counts)) / 2
    rows = np.arange(len(counts))
    return PseudoRows.start(np.log(rates), np.zeros(len(counts)), rows, Poisson(counts))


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
        """Learn from y. A NaN counts as a code."""
        is_code = np.isnan(y)
        if self.outliers:
            is_code[~is_code] = find_codes(y[~is_code])
        found = self._take(~is_code)._without_codes(y[~is_code], known_std[~is_code])
        if is_code.any():
            found = found.among_codes(is_code)
        return found.with_stand_ins(self.pilot.terms)

    def plain(self, y: Floats) -> "ObservationChooser":
        """Return a chooser that keeps y's scale, and needs no fit unless a value is gross."""
        outliers = self.outliers
        if outliers == "auto":
            real = y[~np.isnan(y)]
            real = real[~find_codes(real)]
            is_gross = Extremes.of(real, np.empty((len(real), 0)), np.zeros(len(real))).is_gross
            outliers = "auto" if is_gross.any() else "codes"
        return replace(self, outliers=outliers, warp=None, bounds=None, may_step=False)

    def _take(self, is_kept: Mask) -> "ObservationChooser":
        return replace(self, pilot=self.pilot.take(is_kept))

    def _pilot_in(self, unit: float) -> Pilot:
        return replace(self.pilot, kernel=self.kernel_for(unit))

    @property
    def _judges_rows(self) -> bool:
        return self.outliers in ("auto", "drop") and is_numeric_table(self.pilot.points)

    def _without_codes(self, y: Floats, known_std: Floats) -> Observed:
        nothing = np.zeros(len(y), dtype=bool)
        plain = Observed.plain(y)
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
        amounts, bounds = ordinary._amounts(y[is_ordinary], may_be_map=not has_steps)
        warp = None if has_steps else ordinary._warp(amounts, known_std[is_ordinary])

        observed = plain
        if self._judges_rows:
            wild = self._wild_rows(y, warp, extremes, ~in_episode, known_std)
            observed = plain._replace(wild=wild)
        if has_steps and (steps := find_steps(y[~observed.is_dropped])):
            # Steps give a far value its own share.
            return self._of_steps(
                observed._replace(wild=observed.wild._replace(is_event=nothing)), steps
            )
        return self._of_amounts(observed, amounts, bounds, warp, episodes, known_std)

    def _has_steps(self, y: Floats) -> bool:
        if not self.may_step or (steps := find_steps(y)) is None:
            return False
        return not is_a_map(self.pilot, np.rint((y - y.min()) / np.diff(steps.values).min()))

    def _amounts(self, y: Floats, may_be_map: bool) -> tuple[Amounts, tuple[float, float]]:
        """Find the bounds, and censor the rows on them unless those are a plateau.

        Where a gap parts the other values from a bound, its rows are censored across the gap.
        """
        if self.bounds != "auto":
            bounds = self.bounds if isinstance(self.bounds, tuple) else UNBOUNDED
            return Amounts(y, bounds, np.isin(y, bounds)), bounds
        bounds = find_bounds(y)
        is_censored = np.isin(y, bounds)
        between = y[~is_censored]
        edges = list(bounds)
        for side, bound in enumerate(bounds):
            distances = np.abs(y[y != bound] - bound)
            if bound not in y or distances.min() <= _GAP_SHARE * np.median(distances):
                continue
            if may_be_map and is_a_map(self.pilot, 1.0 * (y == bound)):
                is_censored &= y != bound
            else:
                edges[side] = edge_across_gap(bound, between)
        return Amounts(np.clip(y, edges[0], edges[1]), (edges[0], edges[1]), is_censored), bounds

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
        if self.outliers == "drop":
            is_fault = wild.is_fault | wild.is_event
            wild = wild._replace(is_fault=is_fault, is_event=np.zeros_like(is_fault))
        return WildRows(*(scatter(part, is_judged) for part in wild))

    def _settled(
        self, observed: Observed, pseudo: PseudoRows, center: float, unit: float
    ) -> Observed:
        """Return the rows that are not wild as pseudo-observations, given a start in some unit."""
        is_kept = ~observed.is_wild
        n_rounds = _N_ROUNDS if self.likelihood == "normal" else _N_WEAK_ROUNDS
        pseudo, _ = pseudo.settle(self._pilot_in(unit).take(is_kept), n_rounds)
        return observed._replace(
            z=scatter(center + unit * pseudo.values, is_kept),
            added_std=scatter(unit * np.sqrt(pseudo.added_noise), is_kept),
        )

    def _of_likelihood(self, observed: Observed) -> Observed:
        if self.likelihood == "poisson":
            pseudo = _pseudo_counts(observed.z)
            # A user's kernel is their whole model, however far it reaches.
            top = np.log(1 + observed.z.max()) if self.kernel_for(1.0) is None else np.inf
            response = Response(is_poisson=True, bounds=(0.0, np.inf), top=top)
        else:
            pseudo = pseudo_labels(observed.z)
            response = Response(steps=LABEL_STEPS, bounds=(0.0, 1.0))
        return self._settled(observed._replace(response=response), pseudo, 0.0, 1.0)

    def _of_steps(self, observed: Observed, steps: Steps) -> Observed:
        y = observed.z[~observed.is_wild]
        center = y.mean()
        unit = latent_std(y)
        low, high = (np.array(steps.interval(y)) - center) / unit
        zeros = np.zeros(len(y))
        pseudo = PseudoRows.start(zeros, zeros, np.arange(len(y)), Intervals(low, high))
        response = Response(steps=steps, bounds=steps.bounds, unit=unit)
        return self._settled(observed._replace(response=response), pseudo, center, unit)

    def _of_amounts(
        self,
        observed: Observed,
        ordinary: Amounts,
        bounds: tuple[float, float],
        warp: Warp | None,
        episodes: list[Episode],
        known_std: Floats,
    ) -> Observed:
        """Extend what suits the ordinary values to all the real ones, and take off the episodes."""
        y = observed.z
        real = y[~observed.is_dropped]
        lower, upper = bounds
        lower = lower if real.min() >= lower else -np.inf
        upper = upper if real.max() <= upper else np.inf
        masks = [episode.holds(self.pilot.points) for episode in episodes]
        is_plain = ~np.any([observed.is_wild, *masks], axis=0)
        if warp:
            reaches = (y[is_plain] - warp.origin) / warp.span
            # A straggler belongs to the tail. A group is a feature, which a curve would flatten.
            if 0 < (reaches > warp.high * (1 + 1e-9)).sum() <= _MOST_STRAGGLERS:
                warp = warp._replace(high=reaches.max())
        edges = np.where(np.isfinite([lower, upper]), ordinary.bounds, UNBOUNDED)
        inside = np.clip(real, *edges)
        z = scatter(warp(inside) if warp else inside, ~observed.is_dropped)

        events = _events((z - observed.wild.levels)[observed.wild.is_event], len(real))
        for index, mask in enumerate(masks):
            episodes[index] = episodes[index]._replace(jump=z[mask].mean() - z[is_plain].mean())
            z[mask] -= episodes[index].jump
        response = Response(warp, (lower, upper), events=events, episodes=episodes or None)
        if not response.is_linear:
            unit = center_and_radius(y[is_plain])[1]
            response = replace(response, edges=(edges[0], edges[1]), unit=unit)
        observed = observed._replace(z=z, response=response)

        censored_at = np.intersect1d(edges, ordinary.y[ordinary.is_censored])
        is_censored = is_plain & np.isin(np.clip(y, *edges), censored_at)
        if not is_censored.any():
            return observed
        is_kept = ~observed.is_wild
        latent = Amounts(z[is_kept], response.link.limits, is_censored[is_kept])
        return self._settled(observed, *latent.pseudo_rows(None, known_std[is_kept]))
