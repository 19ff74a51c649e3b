"""Formulas of the normal distribution."""

import numpy as np
from scipy.special import ndtr

from sklgp._core.typing import Floats


def normal_density(z: Floats) -> Floats:
    """Return the standard normal density. Beyond 40 it is zero, and the square could overflow."""
    return np.exp(-0.5 * np.clip(z, -40, 40) ** 2) / np.sqrt(2 * np.pi)


def normal_crps(errors: Floats, std: Floats) -> Floats:
    """Return each prediction's continuous ranked probability score."""
    # The floor keeps z finite where std is zero, which then gives the absolute error.
    z = errors / np.maximum(std, 1e-100 * np.abs(errors) + 1e-300)
    return errors * (2 * ndtr(z) - 1) + std * (2 * normal_density(z) - np.pi**-0.5)


def normal_log_density(errors: Floats, std: Floats) -> Floats:
    """Return the log density of errors about zero."""
    return -np.log(np.sqrt(2 * np.pi) * std) - np.minimum(np.abs(errors / std), 1e100) ** 2 / 2
