"""The search for one target's effects.

1. Screen each grouping and each column's cycles, on a few rows and under the kernel that was fitted
   without them. Most data end here.
2. On a larger sample, let the effects take all that they can, and fit a kernel to the rest.
3. In turn, fit the effects' priors and look for more, and refit the kernel to y less a draw of
   them. Their mean would leave a rest that varies too little.
4. Keep them if the rows are clearly more likely than under the best kernel alone.
"""

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.kernel_search import Families, KernelSearch
from sklgp._solvers.effects.kinds import Axis, Cycle, Effects, Levels

from .groupings import N_GLANCED, LevelGrouping, column_units, find_groupings, find_tracks, glance
from .periods import Timeline, strongest_peak
from .rounds import LEAST_GAIN_PER_ROW, Rounds, least_gain
from .trial import Effect, Fit, KernelTrial, Sample, name_of

# The rows and the levels of a screen, of a contest, and of the sample that sets the priors.
_SCREEN_SIZE = (2000, 64)
_CONTEST_SIZE = (4000, 128)
_SAMPLE_SIZE = (12_000, 256)
# Groupings with more levels than a screen takes need rows of their own, and so many get them.
_MOST_SCREENS = 4
_MOST_GROUPINGS = 3
_MOST_TIMELINES = 4
_MOST_SLOPES = 8
# The gain in log likelihood that passes a screen.
_SCREEN_GAIN = 4.0
# In units of the least gain: a loss that counts as a tie, and a gain that no other kernel matches.
_TIE = 3
_PLAIN_WIN = 10
# Levels differ from their neighbours if their own variance is this share of their common one.
_OWN_RATIO = 0.25
_ONE_FAMILY = Families(smoothnesses=(1.5,), two_scales=False)


class EffectSearch:
    """Looks for levels, their slopes and cycles. The `search` refits the kernel."""

    def __init__(
        self,
        data: TrainingData,
        basis: TrendBasis,
        search: KernelSearch,
        rng: np.random.Generator,
    ) -> None:
        self.data = data
        self.basis = basis
        self.search = search
        self.rng = rng
        self._first = first = glance(data, N_GLANCED)
        self._units = column_units(first.rows.points, data.on_sphere)
        self._singles = [int(unit[0]) for unit in self._units if len(unit) == 1]
        timelines = [Timeline.of(first.rows, one, len(self._units) == 1) for one in self._singles]
        self._timelines = [one for one in timelines if one]
        if len(self._timelines) > _MOST_TIMELINES:
            self._timelines = []

    def _sample(self, groupings: list[LevelGrouping], size: tuple[int, int]) -> Sample:
        n_rows, n_levels = size
        masks = [one.holds(self.data, n_levels) for one in groupings if one.n_levels > n_levels]
        among = np.logical_and.reduce(masks) if masks else None
        if among is not None and among.sum() < n_rows / 10:
            # Levels that are sampled apart may seldom meet.
            among = masks[0]
        return Sample(glance(self.data, n_rows, among), self.basis)

    def _screen_groupings(self, plain: Fit) -> list[tuple[float, LevelGrouping]]:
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
                fit = KernelTrial(
                    self._sample([grouping], _SCREEN_SIZE), plain.trial.kernel
                ).given()
            sample = fit.trial.sample
            gain, _ = fit.rescaled_signal(sample.columns(grouping.effect)).alike()
            found.append((gain - max(_SCREEN_GAIN, LEAST_GAIN_PER_ROW * len(sample) / 2), grouping))
        return sorted(found, key=lambda pair: -pair[0])

    def _first_fit(self, sample: Sample, effect: Effect) -> Fit:
        """Return the fit with no effect, under the kernel of what one leaves at most."""
        chooser = sample.chooser(self.search, sample.plain_rest([effect]), has_effects=True)
        return KernelTrial(sample, chooser.choose(None, self.rng, _ONE_FAMILY).kernel).given()

    def _contest(self, grouping: LevelGrouping) -> float:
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
        plain = KernelTrial(self._sample([], _SCREEN_SIZE), kernel).given()
        ranked = self._screen_groupings(plain)
        waves = ((one, one.dominant(plain.trial.sample)) for one in self._timelines)
        peak = next(((one, wave) for one, wave in waves if wave), None) or strongest_peak(
            self._timelines, plain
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
        groupings = _apart(groupings)[:_MOST_GROUPINGS]
        sample = self._sample(groupings, _SAMPLE_SIZE)
        effects: list[Effect] = [one.effect for one in groupings] if passed else []
        # Levels that are not yet in the model make peaks of their own.
        if peak and not passed:
            effects.append(self._first_cycle(plain, *peak))
        levels = [grouping.effect for grouping in groupings]
        rounds = Rounds(sample, levels, self._axes(), self._timelines, self.search, self.rng)
        best = rounds.settle(effects)
        if best is None:
            return None

        names = {name_of(grouping.effect) for margin, grouping in ranked if np.isinf(margin)}
        if not self._is_better(
            best, kernel, [one for one in best.effects if name_of(one) in names]
        ):
            return None
        return Effects(
            [effect for effect in best.effects if isinstance(effect, Levels)],
            [effect for effect in best.effects if isinstance(effect, Cycle)],
            best.trial.kernel,
            self.basis,
        )

    def _is_better(self, best: Fit, kernel: Kernel, mimicked: list[Effect]) -> bool:
        """Say whether a fit beats the model's own kernel, and the most likely one on these rows.

        A term that mimics an effect is that effect, seen through too few neighbours. So it loses a
        tie to levels that differ from their neighbours, and no other rival may have it.
        """
        sample = best.trial.sample
        least = least_gain(len(sample))
        own = KernelTrial(sample, kernel).given()
        if best.log_evidence < own.log_evidence + (-_TIE * least if mimicked else least):
            return False
        if any(map(_is_mostly_own, mimicked)):
            return True
        margin = best.log_evidence - best.trial.given().log_evidence
        if margin < least or min(margin, best.log_evidence - own.log_evidence) > _PLAIN_WIN * least:
            return bool(margin > least)
        families = Families(two_scales=not mimicked)
        # The search may only have found a better kernel, so the rival starts from that one.
        chooser = sample.chooser(self.search, own.drawn_rest(self.rng), guide=best.trial.kernel)
        rival = KernelTrial(sample, chooser.choose(None, self.rng, families).kernel).given()
        return bool(best.log_evidence > rival.log_evidence + least)

    def _axes(self) -> list[Axis]:
        rows = self._first.rows
        covariates = rows.points.shape[1] + np.arange(rows.covariates.shape[1])
        axes = [Axis.of(rows, int(column)) for column in [*covariates, *self._singles]]
        return [axis for axis in axes if axis.scale > 0][:_MOST_SLOPES]


def _is_mostly_own(effect: Effect) -> bool:
    """Say whether much of the variance of an effect's levels is each one's own."""
    if not isinstance(effect, Levels):
        return False
    place = np.zeros((1, 1 if effect.tracks else len(effect.columns)))
    covariance = covariance_of_kernel(effect.kernel, place)
    return bool(covariance.noise(place)[0] > _OWN_RATIO * covariance.variance(place)[0])


def _apart(groupings: list[LevelGrouping]) -> list[LevelGrouping]:
    """Return the first groupings that share no column."""
    kept: list[LevelGrouping] = []
    for grouping in groupings:
        if not any(
            np.intersect1d(grouping.effect.columns, one.effect.columns).size for one in kept
        ):
            kept.append(grouping)
    return kept
