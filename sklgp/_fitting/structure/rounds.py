"""Fit the effects' priors and the kernel in turn, on one sample, and add what else gains."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from sklgp._data.columns import SPHERE_DIMS
from sklgp._fitting.kernel_search import Families, KernelSearch
from sklgp._solvers.effects.kinds import Axis, Cycle, Levels

from .periods import Timeline, strongest_peak
from .priors import LevelPrior, independent_levels
from .trial import Effect, Fit, KernelTrial, Sample, name_of

_N_ROUNDS = 3
_MOST_CYCLES = 4
# What effects must gain in log likelihood, beside the log of the rows.
_LEAST_GAIN = 10.0
# Among very many rows, any flaw of the kernel is significant. Less than this for each row is no
# reason for another model: it is the gain from an error that is 1% smaller.
LEAST_GAIN_PER_ROW = 0.01
# One more effect beside others need gain only this share of that, unless it is a slope.
_LATER_SHARE = 0.5
# A column is nearly fixed within levels if their means hold this share of its variance.
_FIXED_SHARE = 0.9


def least_gain(n_rows: int, share: float = 1.0) -> float:
    """Return what effects must gain on so many rows."""
    return max(_LEAST_GAIN + float(np.log(n_rows)), share * LEAST_GAIN_PER_ROW * n_rows)


def _is_slope(effect: Effect) -> bool:
    return isinstance(effect, Levels) and effect.slope is not None


@dataclass(frozen=True)
class Rounds:
    """The `levels` that may join, the `axes` of their slopes, and the columns with cycles."""

    sample: Sample
    levels: list[Levels]
    axes: list[Axis]
    timelines: list[Timeline]
    search: KernelSearch
    rng: np.random.Generator
    _priors: dict[Hashable, LevelPrior] = field(default_factory=dict)

    def settle(self, effects: list[Effect]) -> Fit | None:
        """Return the most likely fit of any round."""
        sample = self.sample
        rest = sample.plain_rest(effects)
        kernel = None
        fits: list[Fit] = []
        for _ in range(_N_ROUNDS):
            if fits:
                rest = fits[-1].drawn_rest(self.rng)
            chooser = sample.chooser(self.search, rest, has_effects=True, guide=kernel)
            kernel = chooser.choose(None, self.rng, Families(two_scales=bool(fits))).kernel
            trial = KernelTrial(sample, kernel)
            effects = self._refitted(trial, effects)
            fit = trial.given(effects)
            if len(fits) < _N_ROUNDS - 1:
                fit = self._extended(fit)
            is_settled = bool(fits) and len(fit.effects) == len(effects)
            effects = fit.effects
            if not effects:
                break
            fits.append(fit)
            if is_settled:
                break
        return max(fits, key=lambda fit: fit.log_evidence, default=None)

    def _fitted(self, others: Fit, effect: Effect) -> tuple[Effect, float]:
        """Return an effect with its best prior beside some others, and its gain."""
        if isinstance(effect, Cycle):
            timeline = next(one for one in self.timelines if one.axis == effect.axis)
            return timeline.refined(others, effect)
        block = others.trial.sample.levels(effect)
        signal = others.signal(block.columns)
        if effect.tracks or not len(signal.scores):
            gain, variance = signal.alike()
            return effect._replace(kernel=independent_levels(variance)), gain
        on_sphere = self.sample.data.on_sphere and effect.columns[0] < SPHERE_DIMS
        name = name_of(effect)
        prior = LevelPrior.fit(block.points, signal, on_sphere, self._priors.get(name))
        self._priors[name] = prior
        return effect._replace(kernel=prior.kernel), prior.gain

    def _refitted(self, trial: KernelTrial, effects: list[Effect]) -> list[Effect]:
        """Fit each prior in turn, and drop the effects that gain too little."""
        kept: list[Effect] = []
        for place, effect in enumerate(effects):
            effect, gain = self._fitted(trial.given(kept + effects[place + 1 :]), effect)
            n_rows = len(trial.sample)
            if gain > (least_gain(n_rows) if _is_slope(effect) else np.log(n_rows)):
                kept.append(effect)
        return kept

    def _more_levels(self, fit: Fit) -> Iterator[Levels]:
        """Yield the groupings that a fit lacks, and the slopes of those that it has."""
        yield from self.levels
        sample = fit.trial.sample
        for effect in fit.effects:
            if isinstance(effect, Levels) and not effect.slope:
                members = sample.levels(effect).columns
                for axis in self.axes:
                    values = axis(sample.rows)
                    sums = members.T @ values
                    # A column that is nearly fixed within levels is their effect over again.
                    if sums @ (sums / members.sum(axis=0)) < _FIXED_SHARE * values @ values:
                        yield effect._replace(slope=axis)

    def _extended(self, fit: Fit) -> Fit:
        """Add the effects that gain clearly, the most promising first."""
        trial = fit.trial
        least = least_gain(len(trial.sample), _LATER_SHARE)
        names = set(map(name_of, fit.effects))
        more = [effect for effect in self._more_levels(fit) if name_of(effect) not in names]
        gains = [fit.signal(trial.sample.columns(effect)).alike()[0] for effect in more]
        for place in np.argsort(gains)[::-1]:
            if gains[place] > least / 2:
                effect, gain = self._fitted(fit, more[place])
                if gain > (least_gain(len(trial.sample)) if _is_slope(effect) else least):
                    fit = trial.given([*fit.effects, effect])
        while sum(isinstance(effect, Cycle) for effect in fit.effects) < _MOST_CYCLES:
            peak = strongest_peak(self.timelines, fit)
            if peak is None:
                break
            timeline, frequency = peak
            cycle, gain = timeline.refined(fit, timeline.cycle(frequency))
            if gain < least:
                break
            fit = trial.given([*fit.effects, timeline.best_of(cycle, repeat(fit))])
        return fit
