"""Look for the narrow peaks that a fitted model misses, in each of its series."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._data.training import TargetScaling, TrainingData
from sklgp._fitting.observations.propagation import PseudoRows
from sklgp._fitting.structure.peaks import FittedModel, peak_columns
from sklgp._fitting.structure.rate_bells import Family, Rates
from sklgp._fitting.structure.rate_peaks import RateSearch
from sklgp._fitting.structure.value_peaks import find_peaks
from sklgp._predictive.marginals import Marginals
from sklgp._solvers.peaks import Peak, peak_means, peak_moments

# A model's distributions at some rows, given whether to include the noise and to find the spread.
Predict = Callable[[Rows, bool, bool], Iterable[Marginals]]


def _mean(predict: Predict, number: int, rows: Rows) -> Floats:
    return np.concatenate([batch.mean()[:, number] for batch in predict(rows, False, False)])


def _noise(predict: Predict, number: int, rows: Rows) -> Floats:
    whole, field = (
        np.concatenate([batch.total_std()[:, number] for batch in predict(rows, with_noise, True)])
        for with_noise in (True, False)
    )
    return whole**2 - field**2


def _fitted(predict: Predict, number: int) -> FittedModel:
    return FittedModel(partial(_mean, predict, number), partial(_noise, predict, number))


def missed_peaks(rest: TrainingData, predict: Predict) -> list[list[Peak]]:
    """Return the peaks in each series that a model has been fitted to."""
    return [find_peaks(rest.of_target(n), _fitted(predict, n)) for n in range(rest.n_targets)]


def missed_rate_peaks(
    data: TrainingData,
    rest: TrainingData,
    predict: Predict,
    family: Family,
    measured: Floats,
    scaling: TargetScaling,
) -> tuple[list[list[Peak]], TrainingData]:
    """Return the peaks in counts or labels, and the data with pseudo-observations to suit them."""
    effects = data.targets - rest.targets
    targets = data.targets.copy()
    known_noise = np.broadcast_to(data.known_noise, targets.shape).copy()
    peaks: list[list[Peak]] = [[] for _ in range(data.n_targets)]
    for number, (offset, scale) in enumerate(zip(*scaling, strict=True)):
        used = np.flatnonzero(~(np.isnan(targets[:, number]) | data.is_wild[:, number]))
        own = rest.take(used).of_target(number)
        model = _fitted(predict, number)
        rates = Rates(family, measured[used, number], offset + scale * effects[used, number], scale)
        if not len(columns := peak_columns(own)):
            continue
        search = RateSearch(own, columns, model, rates)
        peaks[number] = search.run()
        near = np.flatnonzero(np.abs(scale * peak_means(peaks[number], own.rows.points)) > 0.01)
        if not len(near):
            continue
        rows = own.rows.take(near)
        rises, variances = peak_moments(search.missed, rows.points)
        z = rates.shifts[near] + scale * (model.mean(rows) + rises)
        # What the model has of a peak is no exact bell.
        variances += (peak_means(peaks[number], rows.points) - rises) ** 2 / 4
        likelihood = family.likelihood(rates.y[near])
        pseudo = PseudoRows.given(z, scale**2 * variances, likelihood)
        targets[used[near], number] = (pseudo.values - offset) / scale
        known_noise[used[near], number] = pseudo.added_noise / scale**2
    return peaks, replace(data, targets=targets, known_noise=known_noise) if any(peaks) else data
