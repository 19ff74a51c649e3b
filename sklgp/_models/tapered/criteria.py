"""The one-taper and two-taper likelihoods (Kaufman, Schervish and Nychka, 2008).

With S the tapered covariance and Z its inverse, the first is the normal likelihood under S. The
second puts y'(Z * T)y in the place of y'Zy, which makes its estimating equations unbiased. Both
gradients need Z only where S is not zero.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import IndefiniteKernelError, noise_floor
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import ObjectForm, kernel_form
from sklgp._covariance.sparse_pairs import TaperedPoints, covariances_on, gradient_on
from sklgp._data.sites import Sites
from sklgp._solvers.kernel_loss import KernelLoss, has_noise_field, new_gradient, training_patch
from sklgp._solvers.scatter import Scatter
from sklgp._solvers.sparse_cholesky import SparseFactor, SparsePlan

# S is moved by at most this share of itself for a central difference, whose error is its square.
_STEP = 1e-3
# A gradient costs the square of the rows that a patch holds at once.
_PATCH_SIZE = 16


class Pattern:
    """The lower triangle of a taper, and the plan of its factorisation."""

    def __init__(self, tapered: TaperedPoints) -> None:
        self.lower = tapered.lower()
        self.plan = SparsePlan.of(self.lower, tapered.footprints.places)
        self.diagonal = self.lower.indptr[1:] - 1

    @cached_property
    def _rows(self) -> Floats:
        return np.repeat(np.arange(len(self.diagonal)), np.diff(self.lower.indptr))

    def outer(self, column: Floats) -> Floats:
        """Return a column's products with itself, in the pattern's places."""
        return column[self._rows] * column[self.lower.indices]

    def total(self, values: Floats) -> float:
        """Return the sum of a symmetric matrix."""
        return float(2 * values.sum() - values[self.diagonal].sum())


def _one_taper(
    pattern: Pattern, factor: SparseFactor, y: Floats, differentiate: bool
) -> tuple[float, Floats]:
    """Return the squares, and twice the loss's gradient in the entries of S."""
    dual = factor.solve(y[:, None])[:, 0]
    slopes = factor.inverse_on_pattern() - pattern.outer(dual) if differentiate else np.empty(0)
    return float(y @ dual), slopes


def _two_taper(
    pattern: Pattern, factor: SparseFactor, y: Floats, differentiate: bool, values: Floats
) -> tuple[float, Floats]:
    """Do the same. With A = yy' * T, the gradient needs ZAZ: the slope of Z along -A."""
    inverse = factor.inverse_on_pattern()
    products = pattern.outer(y) * pattern.lower.data
    squares = pattern.total(inverse * products)
    if differentiate and squares > 0:
        step = _STEP / squares
        for sign in (1, -1):
            moved = pattern.plan.factorize(values + sign * step * products)
            inverse += sign / (2 * step) * moved.inverse_on_pattern()
    return squares, inverse


class TaperedLoss(KernelLoss):
    """Minus either log likelihood of one target, at sites as `VecchiaLikelihood` takes them.

    `pattern_of` gives the pattern under a kernel. It differs only if that has a support of its own.
    """

    def __init__(
        self, sites: Sites, pattern_of: Callable[[Kernel], Pattern], criterion: str, kernel: Kernel
    ) -> None:
        self.n_rows = len(sites)
        self._sites = sites
        self._pattern_of = pattern_of
        self._criterion = criterion
        self._form = kernel_form(kernel, sites.points)
        self._scatter = Scatter(sites, 1.0) if sites.replicates else None

    def _evaluate(self, theta: Floats, differentiate: bool) -> tuple[float, Floats]:
        sites = self._sites
        form = self._form
        pattern = self._pattern_of(form.kernel.clone_with_theta(theta))
        covariance = form.covariance(theta)
        values = covariances_on(pattern.lower, covariance, sites.points) * pattern.lower.data
        noise = sites.noise(covariance.noise(sites.points))
        floor = noise_floor(covariance.variance(sites.points))
        values[pattern.diagonal] += np.maximum(noise, floor)
        y = sites.targets[:, 0]
        try:
            factor = pattern.plan.factorize(values)
            if self._criterion == "one-taper":
                squares, slopes = _one_taper(pattern, factor, y, differentiate)
            else:
                squares, slopes = _two_taper(pattern, factor, y, differentiate, values)
        except IndefiniteKernelError:
            return np.inf, theta
        loss = (squares + factor.log_determinant() + len(y) * np.log(2 * np.pi)) / 2

        patch, _ = training_patch(covariance, sites.points, _PATCH_SIZE)
        whole, gradient = new_gradient(covariance, patch)
        if differentiate:
            gradient[:-1] = gradient_on(pattern.lower, patch, slopes * pattern.lower.data / 2)
            in_noise = slopes[pattern.diagonal] * sites.shares * (noise > floor) / 2
            gradient[-1] = in_noise.sum()
            if has_noise_field(covariance):
                covariance.add_noise_gradient(sites.points, in_noise, whole)
        if isinstance(form, ObjectForm):
            return loss, gradient[:-1]
        if self._scatter:
            loss += self._scatter.add_loss(covariance, whole)
        return loss, form.theta_gradient(theta, whole) if differentiate else theta
