"""The Matern kernel whose smoothness is a hyperparameter."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import (
    Hyperparameter,
    Kernel,
    NormalizedKernelMixin,
    StationaryKernelMixin,
)

from sklgp._core.matern import MAX_NU
from sklgp._core.patch import TABULATED_MATERN_FAMILY, correlate
from sklgp._core.typing import Floats

from ._arguments import brief, centered_arguments


class FreeMatern(StationaryKernelMixin, NormalizedKernelMixin, Kernel):
    r"""Matern kernel whose smoothness `nu` is fitted with the other hyperparameters.

    It has the values of scikit-learn's ``Matern``:

    .. math::
        k = \frac{2^{1 - \nu}}{\Gamma(\nu)} z^\nu K_\nu(z), \quad
        z = \sqrt{2 \nu} \, |(x - x') / \ell|

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        One length scale for all columns, or one for each.
    nu : float, default=1.5
        The smoothness, up to 50. Draws have about `nu` derivatives.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits on `length_scale` during fitting.
    nu_bounds : pair of floats or "fixed", default=(0.1, 20.0)
        Limits on `nu` during fitting. At 20 the kernel is hard to tell from the RBF.

    Examples
    --------
    >>> from sklgp.kernels import FreeMatern
    >>> [spec.name for spec in FreeMatern().hyperparameters]
    ['length_scale', 'nu']
    """

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        nu: float = 1.5,
        length_scale_bounds: ArrayLike = (1e-5, 1e5),
        nu_bounds: ArrayLike = (0.1, 20.0),
    ) -> None:
        self.length_scale = length_scale
        self.nu = nu
        self.length_scale_bounds = length_scale_bounds
        self.nu_bounds = nu_bounds

    @property
    def hyperparameter_length_scale(self) -> Hyperparameter:
        """The specification of `length_scale`."""
        size = np.size(self.length_scale)
        return Hyperparameter("length_scale", "numeric", self.length_scale_bounds, size)

    @property
    def hyperparameter_nu(self) -> Hyperparameter:
        """The specification of `nu`."""
        return Hyperparameter("nu", "numeric", self.nu_bounds)

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Floats | tuple[Floats, Floats]:
        """Return the kernel matrix, and optionally its gradient.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features)
            Left argument.
        Y : array-like of shape (n_samples_Y, n_features), default=None
            Right argument. None means `X`.
        eval_gradient : bool, default=False
            Whether to return the gradient in `theta`. It needs ``Y=None``.

        Returns
        -------
        K : ndarray of shape (n_samples_X, n_samples_Y)
            The correlations.
        K_gradient : ndarray of shape (n_samples_X, n_samples_X, n_dims)
            Only with `eval_gradient`.
        """
        spec = self.hyperparameter_nu
        largest = self.nu if spec.fixed else max(self.nu, spec.bounds.max())
        # The slack is for rounding: an optimiser at the bound gives exp(log(MAX_NU)).
        if not (self.nu > 0 and largest <= MAX_NU * (1 + 1e-9)):
            raise ValueError(f"nu and nu_bounds must lie above 0 and at most at {MAX_NU:g}.")
        lengths = np.ravel(self.length_scale)
        left, right = centered_arguments(X, Y, eval_gradient, len(lengths))
        left = left / lengths
        right = right / lengths
        squared = cdist(left, right, "sqeuclidean")
        values, slopes, nu_slopes = correlate(
            TABULATED_MATERN_FAMILY, self.nu, squared, eval_gradient
        )
        if not eval_gradient:
            return values
        # `slopes` is the derivative in the squared distance. A log length changes that distance
        # at -2 times its column's share of it.
        parts = [np.empty((*values.shape, 0))]
        if not self.hyperparameter_length_scale.fixed:
            shares = (left[:, None] - left) ** 2 if len(lengths) > 1 else squared[..., None]
            parts.append(-2 * slopes[..., None] * shares)
        if not spec.fixed:
            parts.append(nu_slopes[..., None])
        return values, np.concatenate(parts, axis=2)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(length_scale={brief(self.length_scale)}, nu={self.nu:.3g})"
