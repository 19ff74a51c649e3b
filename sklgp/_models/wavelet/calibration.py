"""The size of the error bars: far from the data, and among them if the residuals are white."""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.sites import Sites
from sklgp._fitting.calibration import HeldOutErrors, constant_factor

from .posterior import WaveletPosterior
from .spread import faded

# A leave-one-out error is a residual over one less its leverage. The cap keeps a row that fits
# itself from deciding the factor alone.
_MOST_LEVERAGE = 0.9


def far_variance(posterior: WaveletPosterior, places: Floats) -> float:
    """Return the variance far from the data, given a sample of them.

    It is the prior's, or the target's mean square of 1 if that is more, plus the highest noise.
    """
    prior = posterior.prior_variance(places).sum(axis=0).mean()
    return float(max(prior, 1.0) + posterior.noise(places).max())


def white_inflation(posterior: WaveletPosterior, table: Sites, places: Floats) -> float:
    """Return the factor that suits the leave-one-out errors of some training rows.

    The bound counts the dropped features twice, in the noise and as variance of their own, and an
    average of grids errs less than each of them. Both make the plain error bars too wide.
    """
    noise = posterior.noise(places)
    errors = []
    variances = []
    for grid in posterior.grids:
        fitted = grid.kept_variance(places, table.terms)
        degrees = 1 - np.minimum(fitted / table.noise(noise), _MOST_LEVERAGE)
        errors.append((table.targets[:, 0] - grid.predict(places, table.terms)) / degrees)
        variances.append(fitted / degrees + grid.left_out_variance(places))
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
