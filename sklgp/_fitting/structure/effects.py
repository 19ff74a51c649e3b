"""The search for one target's effects.

1. Screen each grouping and each column's cycles, on a few rows and under the kernel that was fitted
   without them. Most data end here.
2. On a larger sample, let the effects take all that they can, and fit a kernel to the rest.
3. In turn, fit the effects' priors and look for more, and refit the kernel to y less a draw of
   them. Their mean would leave a rest that varies too little.
4. Keep them if the rows are clearly more likely than under the best kernel alone.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.columns import SPHERE_DIMS
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.kernel_choice import KernelChooser
from sklgp._fitting.kernel_search import Families, KernelSearch
from sklgp._solvers.effects.kinds import Axis, Cycle, Effects, Levels

from .groupings import N_GLANCED, Grouping, column_units, find_groupings, find_tracks, glance
from .periods import Timeline
from .priors import LevelPrior, independent_levels
from .trial import Effect, Fit, Sample, Trial, name_of

# The rows and the levels of a screen, of a contest, and of the sample that sets the priors.
_SCREEN_SIZE = (2000, 64)
_CONTEST_SIZE = (4000, 128)
_SAMPLE_SIZE = (12_000, 256)
# Groupings with more levels than a screen takes need rows of their own, and so many get them.
_MOST_SCREENS = 4
_MOST_GROUPINGS = 3
_MOST_CYCLES = 4
_MOST_TIMELINES = 4
_MOST_SLOPES = 8
# In log likelihood: what passes a screen, and what effects must gain beside the log of the rows.
_SCREEN_GAIN = 4.0
_LEAST_GAIN = 10.0
# The log odds of a peak that passes, which chance brings about in a column in 200.
_SCREEN_ODDS = 6.0
# Among very many rows, any flaw of the kernel is significant. Less than this for each row is no
# reason for another model: it is the gain from an error that is 1% smaller.
_LEAST_GAIN_PER_ROW = 0.01
_OWN_RATIO = 0.25
_N_ROUNDS = 3
_ONE_FAMILY = Families(smoothnesses=(1.5,), two_scales=False)


class EffectSearch:
    """Looks for levels and, if `has_cycles`, for cycles. The `search` refits the kernel."""

    def __init__(
        self,
        data: TrainingData,
        basis: TrendBasis,
        search: KernelSearch,
        rng: np.random.Generator,
        has_cycles: bool = True,
    ) -> None:
        self.data = data
        self.basis = basis
        self.search = search
        self.rng = rng
        self._first = first = glance(data, N_GLANCED)
        self._units = column_units(first.rows.points, data.on_sphere)
        self._singles = [int(unit[0]) for unit in self._units if len(unit) == 1]
        timelines = [Timeline.of(first.rows, one) for one in self._singles if has_cycles]
        self._timelines = [one for one in timelines if one]
        if len(self._timelines) > _MOST_TIMELINES:
            self._timelines = []
        self._priors: dict[Hashable, LevelPrior] = {}

    def _sample(self, groupings: list[Grouping], size: tuple[int, int]) -> Sample:
        n_rows, n_levels = size
        masks = [one.holds(self.data, n_levels) for one in groupings if one.n_levels > n_levels]
        among = np.logical_and.reduce(masks) if masks else None
        if among is not None and among.sum() < n_rows / 10:
            # Levels that are sampled apart may seldom meet.
            among = masks[0]
        return Sample(glance(self.data, n_rows, among), self.basis)

    def _screen_groupings(self, plain: Fit) -> list[tuple[float, Grouping]]:
        """Return each grouping's gain, less what it must gain, the best first."""
        groupings = find_groupings(self.data, self._first, self._units)
        # Along a grid's or a station's rows, the points lie on lines too.
        if not groupings and self._units:
            groupings = find_tracks(self.data, self._first, self._units)
        found = []
        n_screens = 0
        for grouping in sorted(groupings, key=lambda one: one.n_levels):
            if grouping.is_mimicked_by(plain.trial.kernel, self.data):
                found.append((np.inf, grouping))
                continue
            fit = plain
            if grouping.n_levels > 2 * _SCREEN_SIZE[1]:
                if (n_screens := n_screens + 1) > _MOST_SCREENS:
                    break
                fit = Trial(self._sample([grouping], _SCREEN_SIZE), plain.trial.kernel).given()
            sample = fit.trial.sample
            gain, _ = fit.rescaled_signal(sample.columns(grouping.effect)).alike()
            found.append(
                (gain - max(_SCREEN_GAIN, _LEAST_GAIN_PER_ROW * len(sample) / 2), grouping)
            )
        return sorted(found, key=lambda pair: -pair[0])

    def _strongest_cycle(self, fit: Fit) -> tuple[Timeline, float] | None:
        peaks = [timeline.strongest(fit) for timeline in self._timelines]
        if not peaks or max(peaks)[0] < _SCREEN_ODDS:
            return None
        return self._timelines[peaks.index(max(peaks))], max(peaks)[1]

    def _first_fit(self, sample: Sample, effect: Effect) -> Fit:
        """Return the fit with no effect, under the kernel of what one leaves at most."""
        chooser = self._chooser(sample, sample.plain_rest([effect]), has_effects=True)
        return Trial(sample, chooser.choose(None, self.rng, _ONE_FAMILY).kernel).given()

    def _contest(self, grouping: Grouping) -> float:
        """Return a grouping's gain per row, once it has a kernel of its own."""
        sample = self._sample([grouping], _CONTEST_SIZE)
        fit = self._first_fit(sample, grouping.effect)
        return fit.signal(sample.columns(grouping.effect)).alike()[0] / len(sample)

    def _first_cycle(self, plain: Fit, timeline: Timeline, frequency: float) -> Cycle:
        """Return the cycle behind a peak. The kernel may have taken its lower harmonics."""
        cycle = timeline.cycle(frequency)
        best, _ = timeline.refined(self._first_fit(plain.trial.sample, cycle), cycle)
        fits = (self._first_fit(plain.trial.sample, one) for one in timeline.longer(best))
        return timeline.best_of(best, fits)

    def run(self, kernel: Kernel) -> Effects | None:
        """Return the effects, given the kernel that was fitted without any."""
        plain = Trial(self._sample([], _SCREEN_SIZE), kernel).given()
        ranked = self._screen_groupings(plain)
        waves = ((one, one.dominant(plain.trial.sample)) for one in self._timelines)
        peak = next(((one, wave) for one, wave in waves if wave), None) or self._strongest_cycle(
            plain
        )
        passed = any(margin > 0 for margin, _ in ranked)
        if not (passed or peak):
            return None

        groupings = [grouping for _, grouping in ranked]
        if passed and len(_apart(groupings)) < len(groupings):
            # Under a kernel that has bent to the missing effect, a screen can favour the wrong one.
            groupings = (
                sorted(groupings[:_MOST_SCREENS], key=lambda one: -self._contest(one))
                + groupings[_MOST_SCREENS:]
            )
        self._groupings = groupings = _apart(groupings)[:_MOST_GROUPINGS]
        sample = self._sample(groupings, _SAMPLE_SIZE)
        effects: list[Effect] = [one.effect for one in groupings] if passed else []
        # Levels that are not yet in the model make peaks of their own.
        if peak and not passed:
            effects.append(self._first_cycle(plain, *peak))
        best = self._settle(sample, effects)
        if best is None:
            return None

        if not self._is_better(best, kernel, np.isinf(ranked[0][0]) if ranked else False):
            return None
        return Effects(
            [effect for effect in best.effects if isinstance(effect, Levels)],
            [effect for effect in best.effects if isinstance(effect, Cycle)],
            best.trial.kernel,
            self.basis,
        )

    def _is_better(self, best: Fit, kernel: Kernel, is_mimicked: bool) -> bool:
        """Say whether a fit beats the model's own kernel, and the most likely one on these rows.

        A term that mimics an effect is that effect, seen through too few neighbours. So it loses a
        tie to levels that differ from their neighbours, and no other rival may have it.
        """
        sample = best.trial.sample
        least = max(_LEAST_GAIN + np.log(len(sample)), _LEAST_GAIN_PER_ROW * len(sample))
        own = Trial(sample, kernel).given()
        if best.log_evidence < own.log_evidence + (-3 * least if is_mimicked else least):
            return False
        if is_mimicked and any(map(_is_mostly_own, best.effects)):
            return True
        families = Families(two_scales=not is_mimicked)
        # The search may only have found a better kernel, so the rival starts from that one.
        chooser = self._chooser(sample, own.drawn_rest(self.rng), guide=best.trial.kernel)
        rivals = (best.trial, Trial(sample, chooser.choose(None, self.rng, families).kernel))
        return all(best.log_evidence > rival.given().log_evidence + least for rival in rivals)

    def _chooser(self, sample: Sample, rest: Floats, **options: Any) -> KernelChooser:
        rows = Sites.of_rows(sample.table.points, rest[:, None], sample.table.known_noise)
        return KernelChooser(rows, sample.data.site_labels, replace(self.search, **options))

    def _settle(self, sample: Sample, effects: list[Effect]) -> Fit | None:
        """Return the most likely fit of any round."""
        rest = sample.plain_rest(effects)
        kernel = None
        fits: list[Fit] = []
        for _ in range(_N_ROUNDS):
            if fits:
                rest = fits[-1].drawn_rest(self.rng)
            chooser = self._chooser(sample, rest, has_effects=True, guide=kernel)
            kernel = chooser.choose(None, self.rng, Families(two_scales=bool(fits))).kernel
            trial = Trial(sample, kernel)
            effects = self._refitted(trial, effects)
            fit = trial.given(effects)
            if len(fits) < _N_ROUNDS - 1:
                fit = self._extended(fit)
            effects = fit.effects
            if not effects:
                break
            fits.append(fit)
        return max(fits, key=lambda fit: fit.log_evidence, default=None)

    def _fitted(self, others: Fit, effect: Effect) -> tuple[Effect, float]:
        """Return an effect with its best prior beside some others, and its gain."""
        if isinstance(effect, Cycle):
            timeline = next(one for one in self._timelines if one.axis == effect.axis)
            return timeline.refined(others, effect)
        block = others.trial.sample.levels(effect)
        signal = others.signal(block.columns)
        if effect.tracks or not len(signal.scores):
            gain, variance = signal.alike()
            return effect._replace(kernel=independent_levels(variance)), gain
        on_sphere = self.data.on_sphere and effect.columns[0] < SPHERE_DIMS
        name = name_of(effect)
        prior = LevelPrior.fit(block.points, signal, on_sphere, self._priors.get(name))
        self._priors[name] = prior
        return effect._replace(kernel=prior.kernel), prior.gain

    def _refitted(self, trial: Trial, effects: list[Effect]) -> list[Effect]:
        """Fit each prior in turn, and drop the effects that gain too little."""
        kept: list[Effect] = []
        for place, effect in enumerate(effects):
            effect, gain = self._fitted(trial.given(kept + effects[place + 1 :]), effect)
            n_rows = len(trial.sample)
            is_slope = isinstance(effect, Levels) and effect.slope
            if gain > max(np.log(n_rows), _LEAST_GAIN_PER_ROW * n_rows / 2 if is_slope else 0):
                kept.append(effect)
        return kept

    @cached_property
    def _axes(self) -> list[Axis]:
        rows = self._first.rows
        covariates = rows.points.shape[1] + np.arange(rows.covariates.shape[1])
        axes = [Axis.of(rows, int(column)) for column in [*covariates, *self._singles]]
        return [axis for axis in axes if axis.scale > 0][:_MOST_SLOPES]

    def _more_levels(self, fit: Fit) -> Iterator[Levels]:
        """Yield the groupings that a fit lacks, and the slopes of those that it has."""
        yield from (grouping.effect for grouping in self._groupings)
        sample = fit.trial.sample
        for effect in fit.effects:
            if isinstance(effect, Levels) and not effect.slope:
                members = sample.levels(effect).columns
                for axis in self._axes:
                    values = axis(sample.rows)
                    sums = members.T @ values
                    # A column that is nearly fixed within levels is their effect over again.
                    if sums @ (sums / members.sum(axis=0)) < 0.9 * values @ values:
                        yield effect._replace(slope=axis)

    def _extended(self, fit: Fit) -> Fit:
        """Add the effects that gain clearly, the most promising first."""
        trial = fit.trial
        n_rows = len(trial.sample)
        least = max(_LEAST_GAIN + np.log(n_rows), _LEAST_GAIN_PER_ROW * n_rows / 2)
        names = set(map(name_of, fit.effects))
        more = [effect for effect in self._more_levels(fit) if name_of(effect) not in names]
        gains = [fit.signal(trial.sample.columns(effect)).alike()[0] for effect in more]
        for place in np.argsort(gains)[::-1]:
            if gains[place] > least / 2:
                effect, gain = self._fitted(fit, more[place])
                if gain > least:
                    fit = trial.given([*fit.effects, effect])
        while sum(isinstance(effect, Cycle) for effect in fit.effects) < _MOST_CYCLES:
            peak = self._strongest_cycle(fit)
            if peak is None:
                break
            timeline, frequency = peak
            cycle, gain = timeline.refined(fit, timeline.cycle(frequency))
            if gain < least:
                break
            fit = trial.given([*fit.effects, timeline.best_of(cycle, repeat(fit))])
        return fit


def _is_mostly_own(effect: Effect) -> bool:
    """Say whether much of the variance of an effect's levels is each one's own."""
    if not isinstance(effect, Levels):
        return False
    place = np.zeros((1, 1 if effect.tracks else len(effect.columns)))
    covariance = covariance_of_kernel(effect.kernel, place)
    return bool(covariance.noise(place)[0] > _OWN_RATIO * covariance.variance(place)[0])


def _apart(groupings: list[Grouping]) -> list[Grouping]:
    """Return the first groupings that share no column."""
    kept: list[Grouping] = []
    for grouping in groupings:
        if not any(
            np.intersect1d(grouping.effect.columns, one.effect.columns).size for one in kept
        ):
            kept.append(grouping)
    return kept
