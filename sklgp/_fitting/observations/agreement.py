"""Extreme rows that vouch for each other, by lying closer together than chance would put them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, chdtrc

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch, nearest_others
from sklgp._data.labels import rows_by_label
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._utils.parallel import batches

from .pilot import Pilot

# Enough to surround a row in space.
N_NEARBY = 12
# A row agrees with an extreme one if it lies on the same side, at least this share as far out.
AGREEING_SHARE = 1 / 3
# The chance that scattered glitches would vouch for any of their number.
_CHANCE = 0.05
# One recurring number fills a region if most of so many rows around its own agree, beyond chance.
_N_ADJACENT = 4
_REGION_CHANCE = 0.005
# A slice of a column is judged by so many extreme rows in a run.
_RUN = 4
# Each further column that is searched alone gives chance another try.
_MOST_COLUMNS = 3


def plain_metric(pilot: Pilot) -> Floats:
    """Return the map under which every column has the same spread."""
    return DefaultKernels(pilot.points, 1.0, pilot.search.on_sphere, rotate=False).metric


def plain_search(pilot: Pilot) -> MetricSearch:
    """Return a search in that metric."""
    return MetricSearch(pilot.points, plain_metric(pilot))


def searches_within_values(pilot: Pilot, rows: Indices) -> Iterator[MetricSearch]:
    """Yield searches that keep to one value of a column, such as a day, which some rows share."""
    n_shared = np.array([len(rows) - len(np.unique(one)) for one in pilot.points[rows].T])
    metric = plain_metric(pilot)
    # Two levels tie any rows, and are far apart already.
    n_shared *= [len(np.unique(column[:1000])) > 2 for column in pilot.points.T]
    for column in np.argsort(-n_shared, kind="stable")[
        : min(_MOST_COLUMNS, n_shared.astype(bool).sum())
    ]:
        yield MetricSearch(
            pilot.points, metric * np.where(np.arange(len(metric)) == column, 1e4, 1)
        )


def nearest_rows(search: MetricSearch, points: Floats, rows: Indices, count: int) -> Indices:
    """Return the nearest other rows, or as many as there are."""
    count = min(count, len(points) - 1)
    parts = batches(len(rows), search.cost + 300 * count)
    return np.vstack([nearest_others(search, points, rows[part], count) for part in parts])


def _fills_region(agrees: NDArray[np.bool_], share: float) -> bool:
    """Judge the rows of one value together, given which of their neighbours agree."""
    adjacent = agrees[:, : min(_N_ADJACENT, len(agrees) - 1)]
    # Each pair of neighbours is met from both sides.
    chance = bdtrc(adjacent.sum() // 2 - 1, adjacent.size // 2, share)
    return bool(adjacent.mean() >= 0.5 and chance < _REGION_CHANCE and len(agrees) > 2)


def among_neighbors(
    deviations: Floats, suspects: Indices, neighbors: Indices, labels: Indices, kinds: Indices
) -> NDArray[np.bool_]:
    """Mark the suspects that their neighbours or replicates agree with.

    `kinds` numbers the values that recur as a code does, and is -1 for other suspects.
    """
    own = deviations[suspects]
    agrees = deviations[neighbors] / own[:, None] >= AGREEING_SHARE
    ordered = np.sort(deviations)
    place = ordered.searchsorted(AGREEING_SHARE * own)
    shares = (np.where(own > 0, len(ordered) - place, place) - 1) / (len(ordered) - 1)
    sizes = np.arange(1, neighbors.shape[1] + 1)
    chances = bdtrc(np.cumsum(agrees, axis=1) - 1, sizes, shares[:, None])
    is_vouched = chances.min(axis=1) * len(suspects) < _CHANCE
    # Each may be too weak a case alone, as the few rows on a peak are. This is Fisher's method,
    # with every pair counted once.
    is_open = ~is_vouched & (kinds < 0)
    nearest = np.where(agrees.any(axis=1), chances[np.arange(len(own)), agrees.argmax(axis=1)], 1)
    if is_open.any() and chdtrc(is_open.sum(), -np.log(nearest[is_open]).sum()) < _CHANCE:
        is_vouched |= is_open & agrees.any(axis=1)
    is_replicate = labels[neighbors] == labels[suspects, None]
    is_vouched |= 2 * (agrees & is_replicate).sum(axis=1) > is_replicate.sum(axis=1)
    recurring = np.flatnonzero(kinds >= 0)
    for group in rows_by_label(kinds[recurring]):
        rows = recurring[group]
        is_vouched[rows] = _fills_region(agrees[rows], shares[rows[0]])

    # A row at the edge of a region has few fellows, but those are real.
    is_real = np.zeros(len(deviations), dtype=bool)
    while is_real.sum() < is_vouched.sum():
        is_real[suspects] = is_vouched
        is_vouched |= (agrees & is_real[neighbors]).any(axis=1)
    return is_vouched


def _count_between(ordered: Floats, low: Floats, high: Floats) -> Indices:
    return ordered.searchsorted(high, "right") - ordered.searchsorted(low)


def within_slices(points: Floats, deviations: Floats, suspects: Indices) -> NDArray[np.bool_]:
    """Mark the suspects in a category, or a thin slice of a column, where most rows agree.

    Their nearest rows may be ordinary ones, as on the day after a storm.
    """
    is_vouched = np.zeros(len(suspects), dtype=bool)
    for sign in (-1, 1):
        sizes = sign * deviations[suspects]
        if (sizes > 0).sum() < _RUN:
            continue
        members = np.flatnonzero(
            (sizes > 0) & (AGREEING_SHARE * sizes <= np.median(sizes[sizes > 0]))
        )
        for column in points.T if len(members) >= _RUN else []:
            own = column[suspects[members]]
            extreme = np.sort(own)
            slices = np.array([extreme[: 1 - _RUN], extreme[_RUN - 1 :]])
            n_extreme = _count_between(extreme, *slices)
            n_rows = _count_between(np.sort(column), *slices)
            chances = bdtrc(n_extreme - 2, n_rows - 1, len(members) / len(column))
            is_dense = (2 * n_extreme >= n_rows) & (chances * own.size * len(points.T) < _CHANCE)
            low, high = slices[:, is_dense]
            is_vouched[members] |= low.searchsorted(own, "right") > high.searchsorted(own)
    return is_vouched
