"""What the exact losses and the Vecchia likelihood have in common."""

from abc import ABC, abstractmethod
from typing import TypeGuard

import numpy as np

from sklgp._core.covariance import Covariance, GibbsCovariance, ObjectCovariance
from sklgp._core.patch import ObjectPatch, Patch
from sklgp._core.typing import Floats


class KernelLoss(ABC):
    """A loss in a kernel's theta, in the form that scikit-learn's optimisers take.

    `n_rows` is the number of rows that it is worth.
    """

    n_rows: float

    @abstractmethod
    def _evaluate(self, theta: Floats, differentiate: bool) -> tuple[float, Floats]:
        """Return the loss, and its gradient or else anything."""

    def __call__(self, theta: Floats, eval_gradient: bool = True) -> tuple[float, Floats] | float:
        """Return the loss and, by default, its gradient."""
        loss, gradient = self._evaluate(np.asarray(theta, dtype=np.float64), eval_gradient)
        if not np.isfinite(loss):
            loss = np.inf
            gradient = np.zeros(len(theta))
        return (loss, gradient) if eval_gradient else loss


def training_patch(
    covariance: Covariance, points: Floats, capacity: int
) -> tuple[Patch, Floats | float]:
    """Return a patch that gives gradients, and the white noise that its matrix leaves out."""
    if isinstance(covariance, ObjectCovariance):
        return ObjectPatch(covariance.kernel, points, points[:0], capacity, with_noise=True), 0.0
    white = covariance.noise(points) if has_noise_field(covariance) else covariance.white
    return covariance.patch(points, points, capacity), white


def has_noise_field(covariance: Covariance) -> TypeGuard[GibbsCovariance]:
    return isinstance(covariance, GibbsCovariance) and covariance.noise_field is not None


def new_gradient(covariance: Covariance, patch: Patch) -> tuple[Floats, Floats]:
    """Return zeros for the whole gradient, and a view of the patch's and the white noise's part."""
    first = covariance.lattice.size if has_noise_field(covariance) else 0
    whole = np.zeros(first + patch.n_parameters + 1)
    return whole, whole[first:]
