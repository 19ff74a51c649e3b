"""Values of y that many rows share, as with counts, labels, or rainfall that is often zero.

A region of equal values has a likelihood that grows without bound as its noise falls. A partition
would seek out such regions, however they arose, and predict them with certainty. So a region of
tied rows is scored as if a few more rows had missed the tied value by one step. Its variance then
falls only as 1 / n.
"""

import numpy as np

from sklgp._core.typing import Floats

# The rule of three: after n rows without a miss, the 95% upper limit on their rate is 3 / n.
_N_MISSES = 3
# In root mean squared errors of one stationary GP, so that noise-free plateaus stay nearly exact.
_LARGEST_MISS = 3
# Ties along an idle column are predicted almost exactly, and misses that small would leave a region
# at its noise floor. The floor is a share of the variance, so the chain would bend the kernel to
# lower that. This least squared error, for y of unit size, is a thousand times the floor.
_LEAST_ERROR = 1e-7


def tie_steps(y: Floats, min_rows: int) -> Floats:
    """Return each row's distance to other values, or 0 if too few share its own to fill a region.

    Among continuous values the very next one is arbitrarily near. So the step from a value that k
    rows share is to the row k / 2 places beyond them, on the side where that is nearer.
    """
    values, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    ordered = values.repeat(counts)
    last_places = np.cumsum(counts) - 1
    first_places = last_places - counts + 1
    reach = (counts + 1) // 2
    below = values - ordered[np.maximum(first_places - reach, 0)]
    above = ordered[np.minimum(last_places + reach, len(y) - 1)] - values
    has_both_sides = (below > 0) & (above > 0)
    steps = np.where(has_both_sides, np.minimum(below, above), np.maximum(below, above))
    steps[counts < max(min_rows, 2)] = 0
    return steps[labels]


def squared_misses(steps: Floats, stationary_error: float) -> Floats:
    """Return what each row adds to its region's squared errors, times the region's row count."""
    largest = _LARGEST_MISS**2 * max(stationary_error, _LEAST_ERROR)
    return _N_MISSES * np.minimum(steps**2, largest)
