"""The shape of the errors' tails, from those of rows that a fitted model has not seen."""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._predictive.marginals import t_log_density

from .agreement import nearest_rows, plain_search
from .pilot import Pilot

# With 4, the 95% interval is the normal's. Fewer would narrow it, also in gaps, where errors are
# normal.
_DEGREES = np.array([4.0, 5.0, 7.0, 10.0, 15.0])
# A warp stretches a tail again. With fewer, y's variance would come from far beyond the data.
LEAST_UNDER_WARP = 7.0
# The nats by which a t must beat the best normal. Chance gives that once in a thousand fits.
_LEAST_GAIN = 5.0
_LEAST_ERRORS = 50
# So many errors tell 10 degrees from none.
N_ERRORS = 2000
# Normal errors have a kurtosis of 3, and a t with 10 degrees has 4.
_LEAST_KURTOSIS = 4.0


def tail_degrees(errors: Floats) -> float:
    """Return the degrees of the t with unit variance that suits standardised errors best.

    They are infinite unless it clearly beats a normal of any variance.
    """
    errors = np.clip(errors[np.isfinite(errors)], -1e100, 1e100)
    if len(errors) < _LEAST_ERRORS or not errors.any():
        return np.inf
    scales = np.sqrt(1 - 2 / _DEGREES)[:, None]
    logs = (t_log_density(errors / scales, _DEGREES[:, None]) - np.log(scales)).sum(axis=1)
    normal = -len(errors) * (1 + np.log(2 * np.pi * np.mean(errors**2) + 1e-300)) / 2
    return float(_DEGREES[logs.argmax()]) if logs.max() > normal + _LEAST_GAIN else np.inf


def may_have_tails(pilot: Pilot, values: Floats) -> bool:
    """Say whether the values' differences from their nearest ones have heavy tails.

    It takes no fit and no prediction, and so spares most data both.
    """
    if len(values) < _LEAST_ERRORS:
        return False
    nearest = nearest_rows(plain_search(pilot), pilot.points, np.arange(len(values)), 4)
    errors = values - values[nearest].mean(axis=1)
    return bool(np.mean(errors**4) > _LEAST_KURTOSIS * np.mean(errors**2) ** 2)
