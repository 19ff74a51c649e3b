"""Matern correlations of any smoothness, as tables of polynomials.

A table has a row for each eighth of an octave of the squared distance, so the leading bits of a
double are its row number. A row holds a polynomial in the position within it, from -1 to 1.
"""

import functools

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from .simd import TABLE_LAYOUT
from .typing import Floats

# Beyond this the Bessel function overflows at distances that matter.
MAX_NU = 50.0
# For nu >= 2 and scaled distances up to this, two terms of the series are exact to rounding.
_SERIES_LIMIT = 1e-5
# A central difference in log nu. Near the cube root of the tables' error, it balances that error
# against truncation.
_LOG_NU_STEP = 3e-5


def _matern(nu: float, squared: Floats) -> Floats:
    scaled = np.sqrt(2 * nu * squared)
    with np.errstate(all="ignore"):
        values = 2 * (scaled / 2) ** nu * special.kv(nu, scaled) / special.gamma(nu)
    near_zero = 1 - scaled**2 / (4 * max(nu - 1, 1))
    use_bessel = np.isfinite(values) & ((nu < 2) | (scaled > _SERIES_LIMIT))
    return np.where(use_bessel, values, near_zero)


@functools.cache
def _nodes() -> tuple[Floats, Floats, Floats]:
    """Return each row's squared distances, and the maps from values there to powers."""
    lowest, n_octaves, per_octave, n_terms = TABLE_LAYOUT
    positions = chebyshev.chebpts1(n_terms)
    mantissas = 1 + (np.arange(per_octave)[:, None] + (positions + 1) / 2) / per_octave
    squared = np.ldexp(mantissas, lowest + np.arange(n_octaves)[:, None, None])
    to_chebyshev = np.linalg.inv(chebyshev.chebvander(positions, n_terms - 1)).T
    to_powers = np.zeros((n_terms, n_terms))
    for degree in range(n_terms):
        to_powers[degree, : degree + 1] = chebyshev.cheb2poly(np.eye(degree + 1)[degree])
    return squared.reshape(-1, n_terms), to_chebyshev, to_powers


@functools.lru_cache(maxsize=16)
def matern_table(nu: float) -> Floats:
    """Return the table of the correlation, which is good to about 1e-14."""
    squared, to_chebyshev, to_powers = _nodes()
    values = _matern(nu, squared)
    # Interpolating the small changes within a row keeps rounding out of the higher powers.
    table = (values - values[:, :1]) @ to_chebyshev @ to_powers
    table[:, 0] += values[:, 0]
    return table


@functools.lru_cache(maxsize=16)
def matern_slope_table(nu: float) -> Floats:
    """Return the table of the correlation's derivative in log nu."""
    smoother = matern_table(nu * np.exp(_LOG_NU_STEP))
    rougher = matern_table(nu * np.exp(-_LOG_NU_STEP))
    return (smoother - rougher) / (2 * _LOG_NU_STEP)
