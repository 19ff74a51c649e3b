"""The numbers that files use for a missing value."""

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats

_NINES = [float("9" * count + tail) for count in range(3, 11) for tail in ("", ".9", ".99")]
# The limits of the integer and float types, and the fill values of netCDF, GRIB and CMIP.
_FILLS = [32767, 32768, 2147483647, 2147483648, 9.96921e36, 9.999e20, 3.4028235e38, 1.70141e38]
_POWERS = [1e20, 1e30, 1e31, 1e32, 1e35, 1e36, 1e37, 1e38, 1e99, 1.7976931348623157e308]
_EITHER_SIGN = np.array([*_NINES, *_FILLS, *_POWERS])
_CODES = np.sort([*_EITHER_SIGN, *-_EITHER_SIGN, 99, -99, -99.9, -99.99, 65535, 4294967295])
# These are codes only among amounts that end at zero.
_SMALL_CODES = (-1, -9)
# A code may have been through single precision.
_TOLERANCE = 2e-7
# The outermost values that say how fast the others' tail falls.
_N_TAIL = 10
# An exponential tail reaches this many of its mean excesses past its last value once in 500 times.
_LEAST_GAP = 8


def _is_usual(y: Floats) -> NDArray[np.bool_]:
    place = np.clip(np.searchsorted(_CODES, y), 1, len(_CODES) - 1)
    nearest = (_CODES[place - 1], _CODES[place])
    return np.any([np.abs(y / code - 1) <= _TOLERANCE for code in nearest], axis=0)


def _reach(values: Floats) -> float:
    """Return how high these values might go by chance."""
    tail = np.unique(values)[-_N_TAIL - 1 :]
    excess = np.mean(tail[1:] - tail[0]) if len(tail) > 1 else 0.0
    return float(tail[-1] + _LEAST_GAP * excess)


def _below_a_floor(y: Floats) -> NDArray[np.bool_]:
    """Mark a small negative code among amounts whose zeros outnumber it, and the next value."""
    is_small = np.isin(y, _SMALL_CODES)
    if not is_small.any() or (y[~is_small] < 0).any():
        return np.zeros(len(y), dtype=bool)
    values, counts = np.unique(y[~is_small], return_counts=True)
    is_floor = len(values) > _N_TAIL and values[0] == 0
    return is_small & (is_floor and counts[0] >= max(_N_TAIL, 2 * counts[1], 2 * is_small.sum()))


def find_codes(y: Floats) -> NDArray[np.bool_]:
    """Mark the usual codes that lie clear of all other values, however many rows hold them.

    A price of 999 among other prices is no code.
    """
    is_usual = _is_usual(y)
    is_code = np.zeros(len(y), dtype=bool)
    if is_usual.any() and not is_usual.all():
        others = y[~is_usual]
        is_code = is_usual & ((y > _reach(others)) | (-y > _reach(-others)))
    is_code[~is_code] = _below_a_floor(y[~is_code])
    return is_code
