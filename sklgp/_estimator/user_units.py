"""What stands between a model's normalised numbers and those that its user gives and reads."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.variances import multiplied, with_noise


class UserUnits(NamedTuple):
    """The units of the fitted kernels, and the noise that the user has fixed.

    A normalised target is ``kernel_scale`` of a reported kernel's units. `fixed_noise` is in the
    units of y squared. A model sees it as known noise, so it is added to the predictions.
    """

    kernel_scale: Floats
    fixed_noise: float | None = None

    def reported(self, kernel: Kernel, target: int, y_scale: Floats) -> Kernel:
        """Return a target's fitted kernel as the user reads it."""
        unit = float(self.kernel_scale[target])
        kernel = multiplied(kernel, unit * unit)
        if self.fixed_noise is None:
            return kernel
        return with_noise(kernel, self.fixed_noise * (unit / float(y_scale[target])) ** 2)

    def noise_std(self, y_scale: Floats) -> Floats:
        """Return the std of the fixed noise, in each normalised target."""
        return np.sqrt(self.fixed_noise or 0.0) / y_scale
