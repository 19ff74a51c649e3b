"""Compare two models by their losses at the same left-out rows."""

import numpy as np

from sklgp._core.typing import Floats

# A row that a fit all but interpolates has a residual too small to scale up to a left-out error.
MOST_LEVERAGE = 0.99


def is_clear_gain(gains: Floats, n_errors: float) -> bool:
    """Say whether the rows' mean gain is above so many of its standard errors."""
    return bool(gains.mean() > n_errors * gains.std() / np.sqrt(len(gains)))
