"""How well a design determines a kernel's hyperparameters."""

import math
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.dense import cholesky, invert_from_cholesky
from sklgp._core.typing import Floats, Seed
from sklgp._covariance.amplitude import amplitude_direction
from sklgp._covariance.kernel_checks import check_kernel
from sklgp._data.inputs import read_table
from sklgp._utils.linalg import mirror_lower
from sklgp._utils.parallel import batches, stop_if_cancelled
from sklgp._utils.validation import (
    MAX_OUTPUT_BYTES,
    as_floats,
    check_count,
    check_option,
    check_output_size,
    check_variances,
    make_generator,
)

# NumPy allows 64 axes, and `np.indices` takes one for itself.
_MAX_GRID_DIMS = 63
# The most rows in one call to the kernel, which Ctrl-C cannot interrupt.
_KERNEL_ROWS = 1024
# Beyond this, an inverse in float64 keeps about three digits at best.
_MAX_CONDITION = 1e13


def perturbed_grid(
    n_per_side: int, n_dims: int = 1, eps: float = 0.0, random_state: Seed = None
) -> Floats:
    """Return the integer grid from 1 to `n_per_side`, with every coordinate jittered.

    Parameters
    ----------
    n_per_side : int
        The number of points along each axis.
    n_dims : int, default=1
        The number of axes, at most 63. A grid above 4 GiB is refused.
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
    check_count("n_dims", n_dims, 1, most=_MAX_GRID_DIMS)
    if as_floats("eps", eps).ndim or not 0 <= eps <= 0.5:
        raise ValueError(f"eps must be a number from 0 to 0.5, got {eps!r}.")
    # The size can be too large for a float, so it is compared as an integer and not shown.
    if 8 * int(n_per_side) ** int(n_dims) * int(n_dims) > MAX_OUTPUT_BYTES:
        raise ValueError(
            f"The grid would take more memory than the limit of {MAX_OUTPUT_BYTES // 2**30} GiB. "
            "Lower n_per_side or n_dims."
        )
    grid = 1.0 + np.indices((n_per_side,) * n_dims).reshape(n_dims, -1).T
    return grid + eps * make_generator(random_state).uniform(-1, 1, grid.shape)


# The next three work in short calls, so that Ctrl-C gets through.
def _matrix_and_slopes(kernel: Kernel, points: Floats) -> tuple[Floats, Floats]:
    """Return the kernel matrix, and its derivative by each entry of theta."""
    n_rows = len(points)
    matrix = np.empty((n_rows, n_rows))
    slopes = np.empty((kernel.n_dims, n_rows, n_rows))
    # Kernels give derivatives only among one set of rows, so blocks go in two at a time.
    n_blocks = max(math.ceil(2 * n_rows / _KERNEL_ROWS), 2)
    blocks = np.array_split(np.arange(n_rows), n_blocks)
    for pair in combinations(blocks, 2):
        rows = np.concatenate(pair)
        values, gradient = kernel(points[rows], eval_gradient=True)
        matrix[rows[:, None], rows] = values
        slopes[:, rows[:, None], rows] = np.moveaxis(gradient, 2, 0)
    return matrix, slopes


def _matrix_product(left: Floats, right: Floats) -> Floats:
    """Return the product of two square matrices."""
    out = np.empty(left.shape)
    for part in batches(len(left), right.size / 8):
        np.matmul(left[part], right, out=out[part])
    return out


def _traces(left: Floats, right: Floats) -> Floats:
    """Return trace(left[k] @ right[l]) for all k and l."""
    out = np.zeros((len(left), len(right)))
    for part in batches(left.shape[1], left.shape[1] * (out.size + 50 * len(right))):
        out += np.tensordot(left[:, part], right[:, :, part], axes=([1, 2], [2, 1]))
    return out


def _leave_one_out_equations(
    matrix: Floats, precision: Floats, slopes: Floats, estimates_amplitude: bool
) -> tuple[Floats, Floats]:
    """Return the expected Jacobian and the covariance of the estimating equations.

    The errors are A y. Equation k is y' M y = 0, with M the symmetric part of A' dA/dtheta_k.
    The amplitude's equation sets the mean squared standardised error. `slopes` is overwritten.
    """
    diagonal = np.diag(precision)[:, None]
    to_errors = precision / diagonal
    n_equations = len(slopes) + int(estimates_amplitude)
    # M K for each equation. Two equations have the covariance 2 trace(M K M' K).
    products = np.empty((n_equations, *matrix.shape))
    shrinkage = np.empty(slopes.shape[:2])
    # dA/dtheta_k takes the place of dK/dtheta_k, to save memory.
    error_slopes = slopes
    for k, slope in enumerate(slopes):
        sandwiched = _matrix_product(_matrix_product(to_errors, slope), precision)
        shrinkage[k] = np.diag(sandwiched)
        error_slopes[k] = shrinkage[k, :, None] * to_errors - sandwiched
        form = _matrix_product(to_errors.T, error_slopes[k])
        products[k] = _matrix_product((form + form.T) / 2, matrix)
    transposed = error_slopes.transpose(0, 2, 1)
    jacobian = np.vstack(
        [_traces(_matrix_product(one, matrix)[None], transposed) for one in error_slopes]
    )
    if estimates_amplitude:
        # The factor puts this equation on the scale of the others.
        unit = np.mean(1 / diagonal)
        products[-1] = unit * _matrix_product(_matrix_product(precision, to_errors), matrix)
        jacobian = np.vstack([jacobian, -unit * shrinkage.sum(axis=1)])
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
        The design. The work takes ``2 * n_kernel_params + 8`` matrices over its rows, and is
        refused above 4 GiB.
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
    points = read_table("X", X)
    check_kernel(kernel, points, on_sphere=False)
    n_rows = len(points)
    # Two matrices for each hyperparameter, and eight to work in.
    size = (2 * kernel.n_dims + 8) * n_rows**2
    check_output_size(f"The derivatives on {n_rows:,} rows", size, "Use part of X.")
    noise = check_variances("alpha", alpha, n_rows, 1)[:, 0]
    matrix, slopes = _matrix_and_slopes(kernel, points)
    matrix[np.diag_indices(n_rows)] += noise
    precision = matrix.copy(order="F")
    if not cholesky(precision, stop_if_cancelled):
        raise IndefiniteKernelError
    invert_from_cholesky(precision, stop_if_cancelled)
    mirror_lower(precision)

    if criterion == "ml":
        for slope in slopes:
            slope[:] = _matrix_product(precision, slope)
        # For maximum likelihood both are the Fisher information.
        jacobian = _traces(slopes, slopes) / 2
        equation_covariance = jacobian
    else:
        estimates_amplitude = amplitude_direction(kernel) is not None
        jacobian, equation_covariance = _leave_one_out_equations(
            matrix, precision, slopes, estimates_amplitude
        )
    # With unit columns, the condition number does not depend on the hyperparameters' scales.
    column_norms = np.linalg.norm(jacobian, axis=0)
    if not column_norms.all() or np.linalg.cond(jacobian / column_norms) > _MAX_CONDITION:
        raise ValueError("X cannot determine all of the kernel's free hyperparameters. Fix some.")
    inverse = np.linalg.pinv(jacobian / column_norms) / column_norms[:, None]
    # The sandwich formula for the root of estimating equations.
    covariance = inverse @ equation_covariance @ inverse.T
    return (covariance + covariance.T) / 2
