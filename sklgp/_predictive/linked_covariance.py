"""The covariance of functions of correlated normal values, by Mehler's formula.

If u and v are standard normal with correlation r, and a_k and b_k are the coefficients of f and g
in the orthonormal Hermite polynomials, then cov(f(u), g(v)) is the sum of a_k b_k r**k over k > 0.
Every term is positive semi-definite, so the sum may be cut short.
"""

import numpy as np
from scipy.special import factorial, softmax

from sklgp._core.typing import Floats

from .covariance_sum import row_blocks

# The normal scores at which a function is read. They are close, for it may have kinks and steps.
SCORES = np.linspace(-6, 6, 241)
# Further terms matter only for r near 1, and one last term stands for them all.
_N_TERMS = 8


def hermite_loadings(values: Floats, std: Floats) -> Floats:
    """Return each row's coefficients, given its values at the `SCORES`.

    Their squares add up to no more than those of `std`, which has shape (rows, 1).
    """
    weights = softmax(-(SCORES**2) / 2)
    orders = np.arange(_N_TERMS + 1)
    polynomials = np.polynomial.hermite_e.hermevander(SCORES, _N_TERMS) / np.sqrt(factorial(orders))
    offsets = values - (values @ weights)[:, None]
    unit = np.maximum(np.abs(offsets).max(axis=1, keepdims=True), 1e-300)
    offsets /= unit
    leading = (offsets * weights) @ polynomials[:, 1:]
    rest = np.sqrt(np.maximum(offsets**2 @ weights - (leading**2).sum(axis=1), 0))
    loadings = np.column_stack([leading, rest])
    size = np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-100)
    return loadings * np.minimum(unit, std / size)


def link_covariance(covariance: Floats, loadings: Floats, std: Floats) -> None:
    """Overwrite a latent covariance with that of y. What the loadings leave of `std` is noise."""
    latent_std = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    for part in row_blocks(len(covariance), 100 * _N_TERMS):
        correlation = np.clip(covariance[part] / np.outer(latent_std[part], latent_std), -1, 1)
        total = np.zeros(correlation.shape)
        for column in loadings.T[::-1]:
            total += np.outer(column[part], column)
            total *= correlation
        covariance[part] = total
    np.fill_diagonal(covariance, std * std)
