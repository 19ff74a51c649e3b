"""The numbers that files use for a missing value."""

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats

_NINES = [float("9" * count + tail) for count in range(3, 11) for tail in ("", ".9", ".99")]
# The limits of the integer and float types, and the fill values of netCDF, GRIB and CMIP.
_FILLS = [32767, 32768, 2147483647, 2147483648, 9.96921e36, 9.999e20, 3.4028235e38, 1.70141e38]
_POWERS = [1e20, 1e30, 1e31, 1e32, 1e35, 1e36, 1e37, 1e38, 1e99, 1.7976931348623157e308]
_EITHER_SIGN = np.array([*_NINES, *_FILLS, *_POWERS])
_CODES = np.sort([*_EITHER_SIGN, *-_EITHER_SIGN, -99, -99.9, -99.99, 65535, 4294967295])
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


def find_codes(y: Floats) -> NDArray[np.bool_]:
    """Mark the usual codes that lie clear of all other values, however many rows hold them.

    A price of 999 among other prices is no code.
    """
    is_usual = _is_usual(y)
    if is_usual.all() or not is_usual.any():
        return np.zeros(len(y), dtype=bool)
    others = y[~is_usual]
    return is_usual & ((y > _reach(others)) | (-y > _reach(-others)))
