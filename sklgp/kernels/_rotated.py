"""The Matern kernel under a full linear map."""

import functools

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
from sklgp._core.patch import correlate, matern_family
from sklgp._core.typing import Floats, Indices

from ._arguments import brief, centered_arguments


@functools.cache
def above_diagonal(size: int) -> tuple[Indices, ...]:
    """Return the places of a square matrix that a shear fills."""
    return np.triu_indices(size, 1)


def sheared_map(length_scale: Floats, shear: Floats) -> Floats:
    """Return the unit upper triangular matrix of `shear`, with each column over its length."""
    upper = np.eye(len(length_scale))
    upper[above_diagonal(len(length_scale))] = shear
    return upper / length_scale


class RotatedMatern(StationaryKernelMixin, NormalizedKernelMixin, Kernel):
    r"""Matern kernel whose axes of anisotropy can point in any direction.

    The distance is :math:`|U (x - x') / \ell|`, where :math:`U` is upper triangular with ones
    on its diagonal and `shear` above it. That covers every ellipsoid and, unlike angles, does
    not depend on the columns' units. With no shear it equals scikit-learn's ``Matern``.

    Parameters
    ----------
    length_scale : array-like of shape (n_features,), default=(1.0, 1.0)
        One length scale per column, for two or more columns.
    shear : float or array-like of shape (n_features * (n_features - 1) / 2,), default=0.0
        The entries above the diagonal of U, row by row. A float is used for all of them.
        They may be negative, so `theta` holds them as they are and not as logs.
    nu : float, default=1.5
        The smoothness: up to 50, or infinity for the RBF kernel. It is not fitted.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        Limits on `length_scale` during fitting.
    shear_bounds : pair of floats or "fixed", default=(-100.0, 100.0)
        Limits on `shear` during fitting.

    Examples
    --------
    >>> from sklgp.kernels import RotatedMatern
    >>> lengths, directions = RotatedMatern([1.0, 1.0], shear=-1.0).principal_axes()
    >>> lengths.round(2)
    array([1.62, 0.62])
    """

    def __init__(
        self,
        length_scale: ArrayLike = (1.0, 1.0),
        shear: ArrayLike = 0.0,
        nu: float = 1.5,
        length_scale_bounds: ArrayLike = (1e-5, 1e5),
        shear_bounds: ArrayLike = (-100.0, 100.0),
    ) -> None:
        self.length_scale = length_scale
        self.shear = shear
        self.nu = nu
        self.length_scale_bounds = length_scale_bounds
        self.shear_bounds = shear_bounds

    def _lengths_and_shear(self) -> tuple[Floats, Floats]:
        """Return both as checked arrays, with one shear for each pair of columns."""
        lengths = np.ravel(self.length_scale).astype(np.float64)
        n_pairs = len(lengths) * (len(lengths) - 1) // 2
        if n_pairs == 0 or np.size(self.shear) not in (1, n_pairs):
            raise ValueError(
                "RotatedMatern needs a length_scale for each of two or more columns and a shear "
                f"for each pair, got length_scale={self.length_scale!r}, shear={self.shear!r}."
            )
        if not (0 < self.nu <= MAX_NU or self.nu == np.inf):
            raise ValueError(f"nu must be in (0, {MAX_NU:g}] or infinite, got {self.nu!r}.")
        return lengths, np.full(n_pairs, np.ravel(self.shear), dtype=np.float64)

    @property
    def hyperparameter_length_scale(self) -> Hyperparameter:
        """The specification of `length_scale`."""
        lengths, _ = self._lengths_and_shear()
        return Hyperparameter("length_scale", "numeric", self.length_scale_bounds, len(lengths))

    @property
    def hyperparameter_shear(self) -> Hyperparameter:
        """The specification of `shear`."""
        _, shear = self._lengths_and_shear()
        return Hyperparameter("shear", "numeric", self.shear_bounds, len(shear))

    @property
    def theta(self) -> Floats:
        """The logs of the length scales, then the shears, leaving out what is fixed."""
        lengths, shear = self._lengths_and_shear()
        return np.concatenate(
            [
                [] if self.hyperparameter_length_scale.fixed else np.log(lengths),
                [] if self.hyperparameter_shear.fixed else shear,
            ]
        )

    @theta.setter
    def theta(self, theta: Floats) -> None:
        if len(theta) != self.n_dims:
            raise ValueError(f"theta must have {self.n_dims} entries, got {len(theta)}.")
        if not self.hyperparameter_length_scale.fixed:
            logs, theta = np.split(theta, [self.hyperparameter_length_scale.n_elements])
            self.length_scale = np.exp(logs)
        if not self.hyperparameter_shear.fixed:
            self.shear = np.array(theta)

    @property
    def bounds(self) -> Floats:
        """The limits on `theta`."""
        lengths = self.hyperparameter_length_scale
        shear = self.hyperparameter_shear
        nothing = np.empty((0, 2))
        return np.vstack(
            [
                nothing if lengths.fixed else np.log(lengths.bounds),
                nothing if shear.fixed else shear.bounds,
            ]
        )

    def principal_axes(self) -> tuple[Floats, Floats]:
        """Return the length scales along the ellipsoid's own axes, and their directions.

        Returns
        -------
        lengths : ndarray of shape (n_features,)
            Longest first. They have a meaning only if all columns share a unit.
        directions : ndarray of shape (n_features, n_features)
            One unit vector per row.
        """
        _, inverse_lengths, directions = np.linalg.svd(sheared_map(*self._lengths_and_shear()))
        with np.errstate(divide="ignore"):
            return 1 / inverse_lengths[::-1], directions[::-1]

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
        lengths, shear = self._lengths_and_shear()
        left, right = centered_arguments(X, Y, eval_gradient, len(lengths))
        linear_map = sheared_map(lengths, shear)
        squared = cdist(left @ linear_map.T, right @ linear_map.T, "sqeuclidean")
        values, slopes, _ = correlate(matern_family(self.nu), self.nu, squared, eval_gradient)
        if not eval_gradient:
            return values

        offsets = left[:, None] - left
        # The kernel's gradient in the mapped offset, from its slope in the squared distance.
        mapped_gradient = 2 * slopes[..., None] * (offsets @ linear_map.T)
        parts = [np.empty((*values.shape, 0))]
        if not self.hyperparameter_length_scale.fixed:
            parts.append(-(mapped_gradient @ linear_map) * offsets)
        if not self.hyperparameter_shear.fixed:
            rows, columns = np.triu_indices(len(lengths), 1)
            parts.append(mapped_gradient[..., rows] * (offsets / lengths)[..., columns])
        return values, np.concatenate(parts, axis=2)

    def __repr__(self) -> str:
        lengths = brief(self.length_scale)
        shear = brief(self.shear)
        return f"{type(self).__name__}(length_scale={lengths}, shear={shear}, nu={self.nu:.3g})"
