"""Look for the narrow peaks that a fitted model misses, in each of its series."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._data.training import TargetScaling, TrainingData
from sklgp._fitting.observations.likelihoods import Poisson
from sklgp._fitting.observations.propagation import PseudoRows
from sklgp._fitting.structure.peaks import FittedModel, find_peaks
from sklgp._predictive.marginals import Marginals
from sklgp._solvers.peaks import Peak, peak_means

# A model's distributions at some rows, given whether to include the noise and to find the spread.
Predict = Callable[[Rows, bool, bool], Iterable[Marginals]]

# Counts are matched to the rate at their peaks so many times. A dip takes at most this share of it.
_N_COUNT_ROUNDS = 2
_DEEPEST_DIP = 0.95


def _mean(predict: Predict, number: int, rows: Rows) -> Floats:
    return np.concatenate([batch.mean()[:, number] for batch in predict(rows, False, False)])


def _noise(predict: Predict, number: int, rows: Rows) -> Floats:
    whole, field = (
        np.concatenate([batch.total_std()[:, number] for batch in predict(rows, with_noise, True)])
        for with_noise in (True, False)
    )
    return whole**2 - field**2


def _peaks_in(
    rest: TrainingData, predict: Predict, number: int, known: list[Peak] | None = None
) -> list[Peak]:
    model = FittedModel(partial(_mean, predict, number), partial(_noise, predict, number))
    return find_peaks(rest.of_target(number), model, known)


def missed_peaks(rest: TrainingData, predict: Predict) -> list[list[Peak]]:
    """Return the peaks in each series that a model has been fitted to."""
    return [_peaks_in(rest, predict, number) for number in range(rest.n_targets)]


def matched_to_counts(
    peaks: list[list[Peak]],
    data: TrainingData,
    rest: TrainingData,
    predict: Predict,
    counts: Floats,
    scaling: TargetScaling,
) -> tuple[list[list[Peak]], TrainingData]:
    """Return the peaks of a log rate, and the data with pseudo-observations that suit them.

    A count's pseudo-observation is linear in it, about the rate of a fit that had no peak. So a
    first peak of height h multiplies the rate by 1 + h, and not by exp(h).
    """
    effects = data.targets - rest.targets
    targets = data.targets.copy()
    known_noise = np.broadcast_to(data.known_noise, targets.shape).copy()
    peaks = list(peaks)
    for number, (offset, scale) in enumerate(zip(*scaling, strict=True)):
        is_used = ~(np.isnan(targets[:, number]) | data.is_wild[:, number])
        for round_ in range(_N_COUNT_ROUNDS):
            heights = scale * peak_means(peaks[number], data.rows.points)
            near = np.flatnonzero(is_used & (np.abs(heights) > 0.01))
            if not len(near):
                break
            rise = heights[near] if round_ else np.log1p(heights[near].clip(-_DEEPEST_DIP))
            level = _mean(predict, number, data.rows.take(near)) + effects[near, number]
            log_rates = offset + scale * level + rise
            # The level may hold a part of the peak already, so the rise is only a rough guess.
            pseudo = PseudoRows.given(log_rates, (rise / 3) ** 2, Poisson(counts[near, number]))
            targets[near, number] = (pseudo.values - offset) / scale
            known_noise[near, number] = pseudo.added_noise / scale**2
            matched = replace(rest, targets=targets - effects, known_noise=known_noise)
            peaks[number] = _peaks_in(matched, predict, number, peaks[number])
    return peaks, replace(data, targets=targets, known_noise=known_noise)
