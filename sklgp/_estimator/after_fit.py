"""The parts of the observation model that are learned from the fitted model's own predictions."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._data.inputs import is_numeric_table
from sklgp._data.training import TrainingData
from sklgp._fitting.observations.pilot import Pilot, sample_rows
from sklgp._fitting.observations.tails import (
    LEAST_UNDER_WARP,
    N_ERRORS,
    may_have_tails,
    tail_degrees,
)
from sklgp._fitting.observations.totals import rows_for_total, shift_for_total
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.response import Response

from .distributions import DistributionMethods

# Where the function's variance leaves less than this share of the noise, a row has fitted itself.
_LEAST_FREE_SHARE = 0.1


def _mean_and_variance(batches: Iterable[Marginals], target: int) -> Floats:
    found = [batch.of_target(target) for batch in batches]
    return np.concatenate([np.hstack([one.mean(), one.total_std() ** 2]) for one in found]).T


def errors_from_fit(
    predict: Callable[[Rows, bool], Iterable[Marginals]],
    data: TrainingData,
    target: int,
    pilot: Pilot,
) -> Floats:
    """Return standardised leave-one-out errors, or none if they are unlikely to have heavy tails.

    In a GP, that of a row is its residual over the root of its noise less the function's variance.
    `predict` gives the normalised distributions of some rows, with or without their noise.
    """
    sample = sample_rows(data.site_labels, N_ERRORS // 2)
    is_sampled = np.zeros(len(data.targets), dtype=bool)
    is_sampled[sample] = ~(data.is_wild[sample, target] | np.isnan(data.targets[sample, target]))
    values = data.targets[is_sampled, target]
    if not (is_numeric_table(pilot.points) and may_have_tails(pilot.take(is_sampled), values)):
        return np.empty(0)
    rows = data.rows.take(np.flatnonzero(is_sampled))
    mean, with_noise = _mean_and_variance(predict(rows, True), target)
    field = _mean_and_variance(predict(rows, False), target)[1]
    known_noise = np.broadcast_to(data.known_noise, data.targets.shape)[is_sampled, target]
    noise = with_noise - field + known_noise
    is_free = noise - field > _LEAST_FREE_SHARE * noise
    return (values - mean)[is_free] / np.sqrt((noise - field)[is_free])


def finish_response(
    model: DistributionMethods, rows: Rows, target: int, y: Floats, errors: Floats
) -> Response:
    """Give a target its tails, from standardised `errors`, and then its total.

    y is NaN in the rows that were dropped.
    """
    response = model._target_responses()[target]
    least = LEAST_UNDER_WARP if response.warp else 0.0
    response = replace(response, degrees=max(tail_degrees(errors), least))
    if response.is_linear:
        return response
    real = np.flatnonzero(~np.isnan(y))
    sample, weights = rows_for_total(y[real])
    found = model._pieces(rows.take(real[sample]), include_noise=True)
    batches = [piece.noisy.of_target(target) for piece in found]
    return replace(response, shift=shift_for_total(response, batches, y[real[sample]], weights))
