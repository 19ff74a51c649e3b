"""What a fit has found beside its model: peaks, effects, and links between the targets.

A model fits one series for each target or, where many targets have few components, for each of
those. It sees what their peaks and effects leave. Its predictions come back through here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sklgp._data.columns import Rows, Tangents
from sklgp._data.training import TrainingData
from sklgp._fitting.structure.links import residual_sites
from sklgp._predictive.across_targets import Loaded, Ties
from sklgp._predictive.joint import Joint, OnTarget, Part, Shift, SideBySide, Widened
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.posterior import Slopes
from sklgp._solvers.cokriged import CoKriged
from sklgp._solvers.cokriging import CoKriging, Coregion
from sklgp._solvers.components import TargetComponents
from sklgp._solvers.effects.kinds import Effects
from sklgp._solvers.effects.posterior import EffectsPosterior
from sklgp._solvers.peaks import Peak, peak_errors, peak_means, peak_moments, peak_slopes
from sklgp._utils.parallel import Runner, batches

from .reporting import Estimates

# The multiply-adds that one target's number in a batch is worth, which bounds a batch's memory.
_ENTRY_COST = 500


class LearnedStructure(NamedTuple):
    """The record that a pickle holds. `effects` and `peaks` are by series, or empty."""

    effects: list[Effects | None]
    components: TargetComponents | None
    ties: Ties | None
    coregions: list[Coregion]
    peaks: list[list[Peak]]

    @classmethod
    def none(cls) -> "LearnedStructure":
        return cls([], None, None, [], [])

    def peaks_of(self, number: int) -> list[Peak]:
        return self.peaks[number] if self.peaks else []

    def less_peaks(self, series: TrainingData) -> TrainingData:
        """Return the series less their peaks. A wild row keeps its stand-in."""
        if not self.peaks:
            return series
        means = np.transpose([peak_means(own, series.rows.points) for own in self.peaks])
        return replace(series, targets=series.targets - means * ~series.is_wild)


def less_effects(
    series: TrainingData,
    effects: dict[int, EffectsPosterior],
    rng: np.random.Generator | None = None,
) -> TrainingData:
    """Return the series less their effects' means or, with `rng`, less a draw of them."""
    if not effects:
        return series
    targets = series.targets.copy()
    for number, posterior in effects.items():
        is_measured = ~np.isnan(targets[:, number])
        # A wild row keeps its stand-in.
        targets[is_measured, number] -= posterior.fitted(rng) * ~series.is_wild[is_measured, number]
    return replace(series, targets=targets)


def condition_effects(
    series: TrainingData,
    effects: Sequence[Effects | None],
    runner: Runner,
    with_spread: bool = True,
) -> dict[int, EffectsPosterior]:
    """Return the posteriors of the series that have effects, by number."""
    return {
        number: EffectsPosterior(own, series.of_target(number), runner, with_spread)
        for number, own in enumerate(effects)
        if own
    }


@dataclass(frozen=True)
class Structure:
    """The record, conditioned on the rows. `helped` holds the posteriors that are co-kriged."""

    learned: LearnedStructure
    effects: dict[int, EffectsPosterior]
    helped: dict[int, CoKriged]

    @classmethod
    def none(cls) -> "Structure":
        return cls(LearnedStructure.none(), {}, {})

    def with_help(self, data: TrainingData, posteriors: list[Any]) -> "Structure":
        """Return the structure with its co-kriging, given each target's own posterior."""
        helped = {}
        rest = self.learned.less_peaks(data) if self.learned.coregions else data
        for coregion in self.learned.coregions:
            members = coregion.targets.tolist()
            solver = CoKriging(
                coregion, [residual_sites(rest.of_target(t), posteriors[t]) for t in members]
            )
            for target in coregion.served.tolist():
                helped[target] = CoKriged(
                    posteriors[target], self.effects.get(target), solver, members.index(target)
                )
        return replace(self, helped=helped)

    @property
    def _added(self) -> dict[int, EffectsPosterior]:
        """The effects that are no part of a co-kriged posterior."""
        return {number: one for number, one in self.effects.items() if number not in self.helped}

    def latent(self) -> "Structure":
        """Return the structure of the field alone, without the trend and the covariates."""
        return replace(self, effects={n: one.latent() for n, one in self.effects.items()})

    def marginals(
        self,
        found: Iterator[Marginals],
        rows: Rows,
        include_noise: bool,
        with_spread: bool,
        runner: Runner,
    ) -> Iterator[Marginals]:
        """Turn a model's batches into those of the targets."""
        _, components, ties, _, peaks = self.learned
        start = 0
        for marginals in found:
            _, n_rows, n_series = marginals.location.shape
            if self._added or peaks:
                own = rows.take(slice(start, start := start + n_rows))
                means, variances = added = np.zeros((2, n_rows, n_series))
                for number, posterior in self._added.items():
                    added[..., number] = posterior.moments(
                        own, include_noise, with_spread, runner.local
                    )
                for number, own_peaks in enumerate(peaks):
                    added[..., number] += peak_moments(own_peaks, own.points)
                marginals = replace(
                    marginals,
                    location=marginals.location + means,
                    std=np.hypot(marginals.std, np.sqrt(variances)),
                )
            if components is None:
                yield ties.tie(marginals) if ties else marginals
                continue
            for part in batches(n_rows, _ENTRY_COST * components.loadings.shape[1]):
                yield components.expanded(marginals.take(part), include_noise)

    def _parts(self, number: int, rows: Rows, include_noise: bool, runner: Runner) -> list[Part]:
        parts: list[Part] = []
        if peaks := self.learned.peaks_of(number):
            mean = peak_means(peaks, rows.points)
            parts += [Shift(mean[:, None]), *peak_errors(peaks, rows.points)]
        if posterior := self._added.get(number):
            mean, _ = posterior.moments(rows, False, False, runner.local)
            parts += [Shift(mean[:, None]), *posterior.errors(rows, include_noise, runner.local)]
        return parts

    def joint(self, found: Joint, rows: Rows, include_noise: bool, runner: Runner) -> Joint:
        """Turn a model's joint distribution into that of the targets, but for any ties."""
        if components := self.learned.components:
            assert isinstance(found, SideBySide)
            sources = [
                Widened(source, self._parts(number, rows, include_noise, runner))
                for number, source in enumerate(found.groups)
            ]
            rest = components.rest if include_noise else components.rest[:0]
            return Loaded(sources, components.loadings, rest)
        parts = [
            OnTarget(number, part)
            for number in sorted({*self.effects, *range(len(self.learned.peaks))})
            for part in self._parts(number, rows, include_noise, runner)
        ]
        return Widened(found, parts) if parts else found

    def slopes(self, found: Slopes, rows: Rows, tangents: Tangents) -> Slopes:
        """Turn a model's slopes into those of the targets."""
        means, variances = map(np.array, found)
        parts = [(n, np.array(one.slopes(rows, tangents))) for n, one in self._added.items()]
        for number, peaks in enumerate(self.learned.peaks):
            parts.append((number, peak_slopes(peaks, rows.points, tangents)))
        for number, (slopes, added) in parts:
            means[..., number] += slopes
            variances[..., number] += added
        if components := self.learned.components:
            squares = components.loadings**2
            is_rough = np.isinf(variances) @ (squares > 0)
            variances = np.where(is_rough, np.inf, np.nan_to_num(variances, posinf=0) @ squares)
            means = means @ components.loadings
        return Slopes(means, variances)

    def estimates(self, groups: Sequence[Estimates]) -> Estimates:
        """Turn the noise and the trend that a model has found into those of the targets."""
        noise, floor, coefficients, stds = map(np.concatenate, zip(*groups, strict=True))
        for number, posterior in self.effects.items():
            shifts, added = posterior.trend_doubt()
            coefficients[number] += shifts
            stds[number] = np.hypot(stds[number], added)
        if components := self.learned.components:
            squares = components.loadings.T**2
            noise = squares @ noise + components.rest_variances
            floor, stds = squares @ floor, np.sqrt(squares @ stds**2)
            coefficients = components.loadings.T @ coefficients
        return Estimates(noise, floor, coefficients, stds)

    def series_of(self, target: int) -> tuple[int, float]:
        """Return the series that a target follows most, and the factor on that series."""
        components = self.learned.components
        if components is None:
            return target, 1.0
        number = int(np.abs(components.loadings[:, target]).argmax())
        return number, float(components.loadings[number, target])
