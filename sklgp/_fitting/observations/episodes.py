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
# In radii. Rows that scatter less about their level have no shape to find.
_ORDINARY_SCATTER = 2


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
    """Return a box that ends halfway to the value's other rows, with as few sides as that takes."""
    value = points[members[0], column]
    peers = points[points[:, column] == value]
    # Each side is an upper limit, on a column or on its negative.
    signed = np.hstack([-peers, peers])
    reach = np.r_[-points[members].min(axis=0), points[members].max(axis=0)]
    limits = np.full(len(reach), np.inf)
    while (is_beyond := signed > reach).any():
        side = is_beyond.sum(axis=0).argmax()
        limits[side] = (reach[side] + signed[is_beyond[:, side], side].min()) / 2
        signed = signed[~is_beyond[:, side]]
    low, high = limits.reshape(2, -1) * [[-1], [1]]
    steps = np.abs(points[:, column] - value)
    low[column], high[column] = value + np.array([-0.5, 0.5]) * steps[steps > 0].min()
    return Episode(low, high)


def _kernel_does_better(pilot: Pilot, extremes: Extremes, episodes: list[Episode]) -> bool:
    """Say whether a kernel finds the episodes itself, and their shape better than a level does."""
    values = extremes.deviations
    groups = [np.flatnonzero(episode.holds(pilot.points)) for episode in episodes]
    rows = np.concatenate(groups)
    about_levels = np.concatenate([values[group] - values[group].mean() for group in groups])
    if about_levels.std() < _ORDINARY_SCATTER:
        return False
    no_noise = np.zeros(len(values))
    left_out = pilot.fit(values, no_noise).leave_one_out(values, no_noise, rows)
    return bool(
        np.median(np.abs(values[rows] - left_out.mean[:, 0])) < np.median(np.abs(about_levels)) / 2
    )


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
    return episodes if episodes and not _kernel_does_better(pilot, extremes, episodes) else []
