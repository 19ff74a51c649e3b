"""Correlations that are exactly zero beyond some distance."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import (
    Hyperparameter,
    Kernel,
    NormalizedKernelMixin,
    StationaryKernelMixin,
)

from sklgp._core.patch import COMPACT_FAMILIES, correlate
from sklgp._core.typing import Floats
from sklgp._utils.validation import check_option

from ._arguments import brief, centered_arguments

_RADIAL = ("spherical", "wendland1", "wendland2")
# The exponent of the distance in each truncated power.
_POWERS = {"power1": 1.0, "power2": 3 / 2, "power3": 5 / 3}
_FAMILIES = (*_RADIAL, "bohman", *_POWERS)
# The usual formulas hold in so many columns.
_SPATIAL_DIMS = 3


class Taper(StationaryKernelMixin, NormalizedKernelMixin, Kernel):
    """Correlation that is exactly zero beyond a distance, its support.

    Multiply a kernel by it to make the covariance sparse, or use it as a kernel of its own. With t
    the distance over the support, the families are:

    ===============  ========================================  ==============================
    Family           For t below 1                             As smooth as Matern's ``nu``
    ===============  ========================================  ==============================
    ``"spherical"``  ``(1 - t)**2 * (1 + t / 2)``              0.5
    ``"wendland1"``  ``(1 - t)**4 * (1 + 4 * t)``              1.5
    ``"wendland2"``  ``(1 - t)**6 * (1 + 6*t + 35*t**2 / 3)``  2.5
    ``"bohman"``     ``(1 - t) * cos(pi*t) + sin(pi*t) / pi``  1.5
    ``"power1"``     ``1 - t``                                 0.5
    ``"power2"``     ``(1 - t**(3 / 2))**2``                   0.75
    ``"power3"``     ``(1 - t**(5 / 3))**3``                   0.83
    ===============  ========================================  ==============================

    The first three are functions of the distance between rows. The others are multiplied over the
    columns. Above three columns, Wendland's take the higher powers that keep them valid, and
    "spherical" is refused.

    Parameters
    ----------
    support : float or array-like of shape (n_features,), default=1.0
        One support for all columns, or one for each.
    family : str, default="wendland1"
        One of those above. A taper should be at least as smooth as the kernel that it multiplies.
    support_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits on `support` during fitting.

    Examples
    --------
    >>> from sklgp.kernels import Taper
    >>> Taper(support=2.0)([[0.0]], [[0.0], [1.0], [2.0]])
    array([[1.    , 0.1875, 0.    ]])
    """

    def __init__(
        self,
        support: ArrayLike = 1.0,
        family: str = "wendland1",
        support_bounds: ArrayLike = (1e-5, 1e5),
    ) -> None:
        self.support = support
        self.family = family
        self.support_bounds = support_bounds

    @property
    def hyperparameter_support(self) -> Hyperparameter:
        """The specification of `support`."""
        return Hyperparameter("support", "numeric", self.support_bounds, np.size(self.support))

    @property
    def is_radial(self) -> bool:
        """Whether it is a function of the distance, and not a product over the columns."""
        return self.family in _RADIAL

    def profile(self, n_columns: int) -> tuple[int, float]:
        """Return the number and the exponent by which native code knows the family.

        :meta private:
        """
        check_option("family", self.family, _FAMILIES)
        if self.family in _POWERS:
            return COMPACT_FAMILIES["power"], _POWERS[self.family]
        if self.family == "spherical" and n_columns > _SPATIAL_DIMS:
            raise ValueError(
                f'family="spherical" is valid in up to {_SPATIAL_DIMS} columns, got {n_columns}.'
            )
        exponent = max(n_columns, _SPATIAL_DIMS) // 2 + (5 if self.family == "wendland2" else 3)
        return COMPACT_FAMILIES[self.family], float(exponent)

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
        supports = np.ravel(self.support)
        left, right = centered_arguments(X, Y, eval_gradient, len(supports))
        left = left / supports
        right = right / supports
        profile = self.profile(left.shape[1])
        values = np.ones((len(left), len(right)))
        # The derivatives of the log correlation, in each column's log support.
        rates = np.empty((*values.shape, left.shape[1] * eval_gradient))
        columns = np.arange(left.shape[1])
        for own in columns[None] if self.is_radial else columns[:, None]:
            squared = cdist(left[:, own], right[:, own], "sqeuclidean")
            factor, slopes, _ = correlate(*profile, squared, eval_gradient)
            values *= factor
            if eval_gradient:
                slopes = np.divide(slopes, factor, out=np.zeros(factor.shape), where=factor > 0)
                rates[..., own] = -2 * slopes[..., None] * (left[:, None, own] - left[:, own]) ** 2
        if not eval_gradient:
            return values
        rates = rates if len(supports) > 1 else rates.sum(axis=2, keepdims=True)
        return values, values[..., None] * rates[..., : self.n_dims]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(support={brief(self.support)}, family={self.family!r})"
