"""Lone wild values, which would each get a leaf and spoil the mean throughout its box."""

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import label_sites
from sklgp._fitting.optimize import Optimizer
from sklgp._fitting.wild_values import OutlierSearch
from sklgp._utils.parallel import Runner

_LEAST_REGIME = 4


def _count_between(ordered: Floats, low: Floats, high: Floats) -> Indices:
    return ordered.searchsorted(high, "right") - ordered.searchsorted(low)


def _in_a_regime(table: Floats, values: Floats, suspects: Indices) -> NDArray[np.bool_]:
    """Mark the suspects in a category, or a thin slice of a column, where most rows are extreme.

    Their nearest rows may be ordinary ones, yet a cut can set them apart.
    """
    is_regime = np.zeros(len(suspects), dtype=bool)
    is_extreme = np.abs(values) > np.abs(values[suspects]).min(initial=np.inf) / 2
    for column in table.T if is_extreme.sum() >= _LEAST_REGIME else []:
        extreme = np.sort(column[is_extreme])
        own = column[suspects]
        slices = np.array([extreme[: 1 - _LEAST_REGIME], extreme[_LEAST_REGIME - 1 :]])
        is_dense = 2 * _count_between(extreme, *slices) >= _count_between(np.sort(column), *slices)
        low, high = slices[:, is_dense]
        is_regime |= low.searchsorted(own, "right") > high.searchsorted(own)
    return is_regime


def find_outliers(
    table: Floats, y: Floats, known_std: Floats, optimizer: Optimizer, runner: Runner
) -> Indices:
    """Return the rows of one target's outliers. It is in its own units, which they cannot swamp."""
    offsets = y - np.median(y)
    unit = np.quantile(np.abs(offsets), 0.95, method="lower")
    if unit == 0:
        return np.empty(0, dtype=np.intp)
    values, stds = (np.clip(v, -1e40 * unit, 1e40 * unit) / unit for v in (offsets, known_std))
    search = OutlierSearch(table, label_sites(table), False, optimizer, runner)
    suspects = np.flatnonzero(search.extra_noise(values, stds**2))
    return suspects[~_in_a_regime(table, values, suspects)]
