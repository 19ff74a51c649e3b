"""The size of the error bars, where the residuals are white.

The bound counts the dropped features twice, in the noise and as variance of their own, and an
average of grids errs less than each of them. Both make the plain error bars too wide.
"""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.sites import Sites
from sklgp._fitting.calibration import HeldOutErrors, constant_factor

from .posterior import WaveletPosterior
from .spread import faded

# A row that fits itself more closely than this has a leave-one-out error of mostly rounding.
_MOST_LEVERAGE = 0.9


def white_inflation(posterior: WaveletPosterior, table: Sites, places: Floats) -> float:
    """Return the factor that suits the leave-one-out errors of some training rows."""
    noise = posterior.noise(places)
    errors = []
    variances = []
    for grid in posterior.grids:
        fitted = grid.kept_variance(places, table.terms)
        rest = 1 - np.minimum(fitted / table.noise(noise), _MOST_LEVERAGE)
        errors.append((table.targets[:, 0] - grid.predict(places, table.terms)) / rest)
        variances.append(fitted / rest + grid.left_out_variance(places))
    wavelets = np.mean(variances, axis=0)
    signal = wavelets + np.var(errors, axis=0)
    # What a factor of zero would leave of the signal is the part that no factor reaches.
    untouched = faded(0.0, wavelets, noise) * signal
    held_out = HeldOutErrors(
        np.mean(errors, axis=0),
        noise + signal - untouched,
        table.known_noise + untouched,
        np.ones(len(table)),
    )
    return constant_factor(held_out)
