"""Episodes: extreme rows that share one value of a column, such as all the gauges on one day.

Their nearest rows lie on other days and are ordinary, so a search for a kernel takes them for
noise. Each episode gets a level of its own, and the model fits what that leaves.
"""

import numpy as np
from scipy.special import bdtrc

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import rows_by_label
from sklgp._predictive.response import Episode

from .agreement import AGREEING_SHARE, N_NEARBY, nearest_rows, plain_search
from .extremes import Extremes
from .pilot import Pilot

_LEAST_ROWS = 5
_CHANCE = 1e-3
# The share of the rows in an episode's box that must be extreme.
_LEAST_PURITY = 0.75
# An episode's typical row lies beyond all but this share of the rows outside any.
_OUTER_SHARE = 1e-3
# Every query is tested against each, and more than this are a pattern that a kernel finds.
_MOST_EPISODES = 20


def _crowded_values(column: Floats, suspects: Indices) -> list[Indices]:
    """Return the groups of suspects that share a value too often for chance."""
    values, labels, counts = np.unique(column[suspects], return_inverse=True, return_counts=True)
    if counts.max() < _LEAST_ROWS:
        return []
    ordered = np.sort(column)
    n_rows = ordered.searchsorted(values, "right") - ordered.searchsorted(values)
    chances = bdtrc(counts - 1, n_rows, len(suspects) / len(column)) * len(values)
    is_crowded = ((counts >= _LEAST_ROWS) & (chances < _CHANCE))[labels]
    return [suspects[is_crowded][group] for group in rows_by_label(labels[is_crowded])]


def _box_around(points: Floats, members: Indices, column: int) -> Episode:
    """Return the box that ends halfway to the other rows, and is open where there are none."""
    value = points[members[0], column]
    peers = points[points[:, column] == value]
    low = points[members].min(axis=0)
    high = points[members].max(axis=0)
    low = (low + np.where(peers < low, peers, -np.inf).max(axis=0)) / 2
    high = (high + np.where(peers > high, peers, np.inf).min(axis=0)) / 2
    steps = np.abs(points[:, column] - value)
    low[column], high[column] = value + np.array([-0.5, 0.5]) * steps[steps > 0].min()
    return Episode(low, high)


def find_episodes(pilot: Pilot, extremes: Extremes) -> list[Episode]:
    """Return the episodes' boxes, which share no rows. Their jumps are left at zero."""
    points = pilot.points
    sizes = np.abs(extremes.deviations)
    groups = [
        (column, members)
        for sign in (-1, 1)
        if len(suspects := np.flatnonzero(extremes.is_far & (sign * extremes.deviations > 0)))
        for column in range(points.shape[1])
        for members in _crowded_values(points[:, column], suspects)
    ]
    if not groups:
        return []
    others = np.delete(sizes, np.concatenate([members for _, members in groups]))
    outer = np.quantile(others, 1 - _OUTER_SHARE, method="lower")
    groups = [(column, members) for column, members in groups if np.median(sizes[members]) > outer]
    groups.sort(key=lambda group: -sizes[group[1]].sum())
    search = plain_search(pilot) if groups else None

    episodes = []
    is_taken = np.zeros(len(points), dtype=bool)
    for column, members in groups[:_MOST_EPISODES]:
        assert search
        level = np.median(extremes.deviations[members])
        agrees = extremes.deviations / level >= AGREEING_SHARE
        episode = _box_around(points, members[agrees[members]], column)
        is_inside = episode.holds(points)
        nearby = nearest_rows(search, points, members, 2 * N_NEARBY)
        is_hidden = agrees[nearby].mean() < 0.5
        is_pure = agrees[is_inside].mean() >= _LEAST_PURITY
        if is_hidden and is_pure and not is_taken[is_inside].any():
            episodes.append(episode)
            is_taken |= is_inside
    return episodes
