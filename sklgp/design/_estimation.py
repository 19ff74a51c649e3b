"""How well a design determines a kernel's hyperparameters."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_array

from .._amplitude import amplitude_direction
from .._core.covariance import IndefiniteKernelError
from .._kernel_checks import check_kernel
from .._typing import Floats, Seed
from .._validation import (
    as_floats,
    check_count,
    check_option,
    check_output_size,
    check_variances,
    make_generator,
)


def perturbed_grid(
    n_per_side: int, n_dims: int = 1, eps: float = 0.0, random_state: Seed = None
) -> Floats:
    """Return the integer grid from 1 to `n_per_side`, with every coordinate jittered.

    Parameters
    ----------
    n_per_side : int
        The number of points along each axis.
    n_dims : int, default=1
        The number of axes.
    eps : float, default=0.0
        Each coordinate moves uniformly within plus or minus this, which is from 0 to 0.5.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the jitter.

    Returns
    -------
    X : ndarray of shape (n_per_side ** n_dims, n_dims)
        The points, with the last coordinate changing fastest.

    Examples
    --------
    >>> from sklgp.design import perturbed_grid
    >>> perturbed_grid(3, eps=0.25, random_state=0).round(2).ravel()
    array([1.07, 1.88, 2.77])
    """
    check_count("n_per_side", n_per_side, 1)
    check_count("n_dims", n_dims, 1)
    if as_floats("eps", eps).ndim or not 0 <= eps <= 0.5:
        raise ValueError(f"eps must be a number from 0 to 0.5, got {eps!r}.")
    size = int(n_per_side) ** min(int(n_dims), 40) * n_dims
    check_output_size("The grid", size, "Lower n_per_side or n_dims.")
    grid = 1.0 + np.indices((n_per_side,) * n_dims).reshape(n_dims, -1).T
    return grid + eps * make_generator(random_state).uniform(-1, 1, grid.shape)


def _traces(left: Floats, right: Floats) -> Floats:
    """Return trace(left[k] @ right[l]) for all k and l."""
    return np.tensordot(left, right, axes=([1, 2], [2, 1]))


def _leave_one_out_equations(
    matrix: Floats, precision: Floats, slopes: Floats, estimates_amplitude: bool
) -> tuple[Floats, Floats]:
    """Return the expected Jacobian and the covariance of the estimating equations.

    The errors are A y. Equation k is y' M y = 0, with M the symmetric part of A' dA/dtheta_k.
    The amplitude's equation sets the mean squared standardised error.
    """
    diagonal = np.diag(precision)[:, None]
    to_errors = precision / diagonal
    sandwiched = precision @ slopes @ precision / diagonal
    shrinkage = np.diagonal(sandwiched, axis1=1, axis2=2)
    changes = shrinkage[..., None] * to_errors - sandwiched
    jacobian = _traces(changes @ matrix, changes.transpose(0, 2, 1))
    forms = to_errors.T @ changes
    forms = (forms + forms.transpose(0, 2, 1)) / 2
    if estimates_amplitude:
        # The factor puts this equation on the scale of the others.
        unit = np.mean(1 / diagonal)
        forms = np.concatenate([forms, [unit * precision @ to_errors]])
        jacobian = np.vstack([jacobian, -unit * shrinkage.sum(axis=1)])
    products = forms @ matrix
    return jacobian, 2 * _traces(products, products)


def parameter_covariance(
    kernel: Kernel, X: ArrayLike, criterion: str = "ml", *, alpha: ArrayLike = 1e-10
) -> Floats:
    """Return the asymptotic covariance of the estimate of ``kernel.theta`` on a design.

    It assumes data from a zero-mean Gaussian process with this very kernel. As `theta` holds
    logs, the roots of the diagonal are relative standard errors of the hyperparameters.

    Parameters
    ----------
    kernel : scikit-learn kernel
        The true kernel, or a fitted one. Fixed hyperparameters count as known.
    X : array-like of shape (n_samples, n_features)
        The design.
    criterion : {"ml", "loo"}, default="ml"
        The estimator, as in :class:`~sklgp.KrigingRegressor`.
    alpha : float or array-like of shape (n_samples,), default=1e-10
        Known noise variance.

    Returns
    -------
    covariance : ndarray of shape (n_kernel_params, n_kernel_params)
        The covariance for this many rows.

    References
    ----------
    .. [1] F. Bachoc (2014). Asymptotic analysis of the role of spatial sampling for covariance
       parameter estimation of Gaussian processes. Journal of Multivariate Analysis 125.

    Examples
    --------
    >>> from sklearn.gaussian_process.kernels import Matern
    >>> from sklgp.design import parameter_covariance, perturbed_grid
    >>> (parameter_covariance(Matern(2.0), perturbed_grid(100)) ** 0.5).round(2)
    array([[0.07]])
    """
    check_option("criterion", criterion, ("ml", "loo"))
    if not isinstance(kernel, Kernel) or kernel.n_dims == 0:
        raise ValueError(f"kernel must be a kernel with a free hyperparameter, got {kernel!r}.")
    points = check_array(X, dtype=np.float64, input_name="X")
    check_kernel(kernel, points, on_sphere=False)
    n_rows = len(points)
    check_output_size(
        f"The derivatives on {n_rows:,} rows", 6 * n_rows**2 * kernel.n_dims, "Use part of X."
    )
    matrix, slopes = kernel(points, eval_gradient=True)
    matrix = matrix + np.diag(check_variances("alpha", alpha, n_rows, 1)[:, 0])
    try:
        precision = linalg.cho_solve(linalg.cho_factor(matrix), np.eye(n_rows))
    except np.linalg.LinAlgError as error:
        raise IndefiniteKernelError from error
    slopes = np.ascontiguousarray(np.moveaxis(slopes, 2, 0))

    if criterion == "ml":
        products = precision @ slopes
        jacobian = spread = _traces(products, products) / 2
    else:
        estimates_amplitude = amplitude_direction(kernel) is not None
        jacobian, spread = _leave_one_out_equations(matrix, precision, slopes, estimates_amplitude)
    sizes = np.linalg.norm(jacobian, axis=0)
    if not sizes.all() or np.linalg.cond(jacobian / sizes) > 1e13:
        raise ValueError("X cannot determine all of the kernel's free hyperparameters. Fix some.")
    inverse = np.linalg.pinv(jacobian / sizes) / sizes[:, None]
    covariance = inverse @ spread @ inverse.T
    return (covariance + covariance.T) / 2
