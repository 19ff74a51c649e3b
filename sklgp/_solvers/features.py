"""The collapsed variational bound of a regression on any features (Titsias, 2009).

The features' coefficients are independent under the prior. The kept ones are the inducing
variables, and the variance of the others costs a trace term. The rows enter only through sums,
so a step of a search costs the same for any number of them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.dense import cholesky, invert_triangle
from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import stop_if_cancelled

# One evaluation of the bound then takes 4e10 operations, and its matrix 128 MB.
MAX_INDUCING = 4000
# The prior variance of a standardised covariate's coefficient. For targets of unit size it is flat.
TREND_VARIANCE = 1e4
# The least noise, for targets of unit size. The bound is a difference of sums over up to millions
# of rows, whose rounding is three digits coarser than that of one factorisation.
NOISE_FLOOR = 1e3 * RELATIVE_NOISE_FLOOR


@dataclass(frozen=True)
class Sums:
    """All that the bound needs of the rows, each weighted by its noise precision.

    `gram` is the lower triangle of the products of the kept features and the trend's terms, and
    `moments` has their products with the target. `trace` has an entry for every feature: its sum
    of squares, times the share of its variance that the kept ones leave unexplained.
    """

    kept: Indices
    gram: Floats
    moments: Floats
    squares: float
    trace: Floats
    log_precisions: float
    n_rows: int

    @classmethod
    def from_products(
        cls, kept: Indices, products: Floats, trace: Floats, precisions: Floats
    ) -> "Sums":
        """Take the products of the kept features, the terms and the target, in that order.

        Only their lower triangle is read.
        """
        gram = np.asfortranarray(np.tril(products[:-1, :-1]))
        gram[np.diag_indices(len(gram))] *= 1 + RELATIVE_NOISE_FLOOR
        return cls(
            kept,
            gram,
            products[-1, :-1].copy(),
            products[-1, -1],
            trace,
            np.log(precisions).sum(),
            len(precisions),
        )


class Solution(NamedTuple):
    """The bound, and the coefficients' posterior: its covariance is ``root @ root.T``.

    `slopes` is the gradient in the log variances, and `information` guesses minus the diagonal
    of the Hessian. `degrees` is the effective number of coefficients.
    """

    bound: float
    mean: Floats
    root: Floats
    slopes: Floats
    noise_slope: float
    information: Floats
    degrees: float


def solve(sums: Sums, variances: Floats, noise: float) -> Solution:
    """Evaluate the bound where each row's noise variance is `noise` over its precision."""
    size = len(sums.gram)
    n_kept = len(sums.kept)
    prior = np.append(variances[sums.kept], np.full(size - n_kept, TREND_VARIANCE))
    system = sums.gram.copy(order="F")
    system[np.diag_indices(size)] += noise / prior
    if not cholesky(system, stop_if_cancelled):
        raise np.linalg.LinAlgError("The features' sums are not positive definite.")
    log_determinant = np.log(np.diag(system) ** 2 * prior / noise).sum()
    invert_triangle(system, stop_if_cancelled)
    root = system.T
    whitened = sums.moments @ root
    mean = root @ whitened
    root *= np.sqrt(noise)
    # The posterior's variances and squared means, as shares of the prior's variances.
    left = np.einsum("ij,ij->i", root, root) / prior
    used = mean**2 / prior

    trace = sums.trace * variances / noise
    misfit = (sums.squares - whitened @ whitened) / noise + trace.sum()
    constant = sums.n_rows * np.log(2 * np.pi * noise) - sums.log_precisions
    slopes = -trace / 2
    information = trace / 2
    slopes[sums.kept] += (used + left - 1)[:n_kept] / 2
    information[sums.kept] += (1 - left[:n_kept]) ** 2 / 2
    degrees = size - left.sum()
    return Solution(
        -(constant + misfit + log_determinant) / 2,
        mean,
        root,
        slopes,
        (misfit - used.sum() + degrees - sums.n_rows) / 2,
        information,
        degrees,
    )
