"""The values that a target can take: its bounds, and whether they are few."""

import numpy as np
from scipy.special import bdtrc, ndtri

from sklgp._core.typing import Floats
from sklgp._predictive.normal import normal_density
from sklgp._predictive.steps import Steps

from .pilot import Pilot, sample_rows

# An extreme value that so many rows hold, and this share of them, is no accident of rounding.
_LEAST_TIED = 5
_LEAST_TIED_SHARE = 0.05
# Against zero, y piles up if the lowest quarter of its range holds more than a quarter of the rows,
# and chance would do that less often than this. The range ends at the ninth decile.
_PILE_CHANCE = 0.01
# Each step costs a normal probability in every prediction, and needs a few rows to be placed.
_MOST_STEPS = 64
_ROWS_PER_STEP = 5
# An open end goes on by these multiples of a twentieth of the range, or of one step.
_FURTHER = np.array([1, 2, 3, 5, 8, 13, 20, 40])
# Neighbours that agree by this share of what chance leaves open draw a map, and are no noise.
_MAP_AGREEMENT = 0.6
_N_TRIALS = 1000


def _is_held(count: int, n_rows: int) -> bool:
    return count >= max(_LEAST_TIED, _LEAST_TIED_SHARE * n_rows)


def _floor(y: Floats) -> float:
    """Return the lower bound that the values show, or minus infinity."""
    lowest = y.min()
    count = (y == lowest).sum()
    if _is_held(count, len(y)):
        others = y[y > lowest]
        # On a grid, every value may be held as often.
        if count >= 2 * (others == others.min()).sum() or others.min() == others.max():
            return float(lowest)
    if lowest >= 0:
        n_low = (y <= np.quantile(y, 0.9) / 4).sum()
        if bdtrc(n_low - 1, len(y), 0.9 / 4) < _PILE_CHANCE:
            return 0.0
    return -np.inf


def find_bounds(y: Floats) -> tuple[float, float]:
    """Return the bounds that values which are not all equal show."""
    return _floor(y), 0.0 - _floor(-y)


def edge_across_gap(bound: float, between: Floats) -> float:
    """Return where the values between the bounds begin, with room for a few further out."""
    distances = np.unique(np.abs(between - bound))[: _LEAST_TIED + 1]
    if len(distances) <= _LEAST_TIED:
        return bound
    gap = max(2 * distances[0] - distances[-1], 0)
    return float(bound + np.sign(between[0] - bound) * gap)


def latent_std(y: Floats) -> float:
    """Return the std of a normal z whose steps move y by a unit for each of its own, on average."""
    values, counts = np.unique(y, return_counts=True)
    return float(np.diff(values) @ normal_density(ndtri(np.cumsum(counts)[:-1] / len(y))))


def find_steps(y: Floats) -> Steps | None:
    """Return steps for a y that takes few values on a lattice, and often an extreme one.

    The thresholds give each value its share of a normal z, which has y's mean and `latent_std`.
    """
    if not _is_held(max((y == y.min()).sum(), (y == y.max()).sum()), len(y)):
        return None
    values, counts = np.unique(y, return_counts=True)
    gaps = np.diff(values)
    step = gaps.min()
    if len(values) > min(_MOST_STEPS, len(y) // _ROWS_PER_STEP) or np.ptp(y) > 1e6 * step:
        return None
    if not np.allclose(gaps / step, np.rint(gaps / step), rtol=1e-4):
        return None

    # An end that few rows hold stays open, with half a row beyond it.
    is_open = [not _is_held(counts[end], len(y)) and values[end] != 0 for end in (0, -1)]
    below = np.cumsum([is_open[0] / 2, *counts]) / (len(y) + sum(is_open) / 2)
    scores = ndtri(below[1 - is_open[0] : len(below) - 1 + is_open[1]])
    further = _FURTHER * step * np.ceil(np.ptp(values) / step / 20)
    slope = np.ptp(scores) / np.ptp(values)
    if is_open[1]:
        values = np.r_[values, values[-1] + further]
        scores = np.r_[scores, scores[-1] + slope * further[:-1]]
    if is_open[0]:
        further = further[(further <= values[0]) | (values[0] < 0)]
        further = further if len(further) else values[:1]
        values = np.r_[values[0] - further[::-1], values]
        scores = np.r_[scores[0] - slope * further[-2::-1], scores]
    return Steps(
        values,
        y.mean() + latent_std(y) * scores,
        is_open=(is_open[0] and values[0] != 0, is_open[1]),
    )


def is_a_map(pilot: Pilot, classes: Floats) -> bool:
    """Say whether the other rows tell each row's class, as they do for a plateau or an exact step.

    Classes are whole numbers. The measure is Cohen's kappa.
    """
    unit = classes.std()
    no_noise = np.zeros(len(classes))
    rows = sample_rows(pilot.labels, _N_TRIALS)
    field = pilot.fit(classes / unit, no_noise)
    guesses = np.rint(unit * field.leave_one_out(classes / unit, no_noise, rows).mean[:, 0])
    shares = np.unique(classes[rows], return_counts=True)[1] / len(rows)
    return bool(np.mean(guesses != classes[rows]) < (1 - _MAP_AGREEMENT) * (1 - shares @ shares))
