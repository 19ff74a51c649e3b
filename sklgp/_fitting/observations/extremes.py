"""The values of a target that lie far from the rest, whatever their place.

Only these can be wild. Most data have none, and so are spared a fit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats
from sklgp._solvers.trend import in_chunks, least_squares

# The radius holds this share of the rows, which leaves room for a quarter to be wild. It is about
# the std of normal values.
_BULK_SHARE = 0.7
# In radii. Normal values get this far in one row of five million.
_FAR = 5
# The radius grows to keep all values within so many of it, or their powers could overflow.
_LARGEST = 1e60
# A group is detached if the next value is this many times nearer, which a Pareto tail fitted to so
# many values would bring about with this chance at most.
_LEAST_RATIO = 2
_N_TAIL = 10
_CHANCE = 1e-3
# Across a gap of this ratio it is gross, and a higher chance will do.
_GROSS_RATIO = 30
_GROSS_CHANCE = 0.02


def center_and_radius(y: Floats) -> tuple[float, float]:
    """Return the median, and the usual distance from it among the values that differ."""
    center = float(np.quantile(y, 0.5, method="lower"))
    distances = np.abs(y - center)
    distances = distances[distances > 0]
    if not len(distances):
        return center, 1.0
    radius = np.quantile(distances, _BULK_SHARE, method="lower")
    return center, float(max(radius, distances.max() / _LARGEST))


def trend_of(values: Floats, terms: Floats, is_used: NDArray[np.bool_]) -> Floats:
    """Return the least squares fit to some of the values, at every row."""
    if terms.shape[1] <= 1:
        return np.full(len(values), values[is_used].mean())
    rows = np.column_stack([values, terms])[is_used]
    return terms @ least_squares(in_chunks(rows), 1).coefficients[:, 0]


def _standardize(y: Floats) -> tuple[Floats, float]:
    center, radius = center_and_radius(y)
    return (y - center) / radius, radius


def _least_detached(distances: Floats, n_far: int) -> tuple[float, float]:
    """Return the distances from which values are detached, and from which they are gross."""
    ordered = np.sort(distances[distances > 0])[::-1]
    logs = np.log(ordered)
    gaps = -np.diff(logs)
    detached = gross = np.inf
    for last in np.flatnonzero(gaps[:n_far] >= np.log(_LEAST_RATIO)).tolist():
        tail = logs[last + 1 : last + 2 + min(_N_TAIL, (len(logs) - last) // 2)]
        # Given the excesses over the tail's last value, the next gap has a Lomax distribution.
        excess = (tail - tail[-1]).sum() + 1e-12
        chance = (1 + (last + 1) * gaps[last] / excess) ** -(len(tail) - 1)
        if gaps[last] >= np.log(_GROSS_RATIO) and chance < _GROSS_CHANCE:
            detached = gross = ordered[last]
        elif chance < _CHANCE:
            detached = ordered[last]
    return detached, gross


class Extremes(NamedTuple):
    """Each row's `deviation` from the trend, in units of `radius`, and how far out that is.

    Detached values lie beyond a gap that the others' tail does not explain. Gross ones lie beyond
    a vast one.
    """

    deviations: Floats
    radius: float
    is_far: NDArray[np.bool_]
    is_detached: NDArray[np.bool_]
    is_gross: NDArray[np.bool_]

    @classmethod
    def of(cls, y: Floats, terms: Floats, known_std: Floats) -> "Extremes":
        values, radius = _standardize(y)
        deviations = values
        if terms.shape[1] > 1:
            # The first fit has the extreme rows, as a covariate may explain them.
            is_used = np.ones(len(y), dtype=bool)
            for _ in range(3):
                deviations, factor = _standardize(values - trend_of(values, terms, is_used))
                is_used = np.abs(deviations) <= _FAR
            # What an exact trend leaves is rounding.
            deviations *= factor / max(factor, 1e-9)
            radius *= max(factor, 1e-9)
        with np.errstate(over="ignore"):
            distances = np.abs(deviations) / np.hypot(1, known_std / radius)
        is_far = distances > _FAR
        detached = gross = np.inf
        if is_far.any():
            detached, gross = _least_detached(distances, is_far.sum())
        return cls(deviations, radius, is_far, distances >= detached, distances >= gross)
