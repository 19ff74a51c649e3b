"""Values of y that many rows share, as with counts, labels, or rainfall that is often zero.

A leaf of equal values has a likelihood that grows without bound as its noise falls. The tree would
seek out such boxes, however they arose, and predict them with certainty. So a leaf of tied rows
gets the squared error of a few rows that missed, and its variance falls only as 1 / n.
"""

import numpy as np

from sklgp._core.typing import Floats

# After n rows without a miss, a rate of 3 / n is still plausible.
_N_MISSES = 3
# In root mean squared errors of one stationary GP, so that noise-free plateaus stay nearly exact.
_LARGEST_MISS = 3


def tie_steps(y: Floats, min_leaf: int) -> Floats:
    """Return each row's distance to other values, or 0 if those that share its own fill no leaf."""
    values, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    ordered = values.repeat(counts)
    stops = np.cumsum(counts)
    reach = (counts + 1) // 2
    # Not to the very next value, which among continuous ones is arbitrarily near.
    below = values - ordered[np.maximum(stops - counts - reach, 0)]
    above = ordered[np.minimum(stops - 1 + reach, len(y) - 1)] - values
    steps = np.where((below > 0) & (above > 0), np.minimum(below, above), below + above)
    return np.where(counts >= max(min_leaf, 2), steps, 0)[labels]


def squared_misses(steps: Floats, stationary_error: float) -> Floats:
    """Return the squared error that a leaf would get, if all its rows were like each one."""
    return _N_MISSES * np.minimum(steps**2, _LARGEST_MISS**2 * stationary_error)
