"""Orthogonal wavelets: their filters, and tables of their values."""

import functools
import re
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats

# The functions are tabulated at steps of 2 to the minus this, and interpolated linearly.
_RESOLUTION_BITS = 12
# The low-pass filters that need no PyWavelets, which calls them `rec_lo`.
_BUILT_IN = {
    "haar": (0.5**0.5, 0.5**0.5),
    "db4": (
        0.2303778133088965,
        0.7148465705529157,
        0.6308807679298589,
        -0.027983769416859854,
        -0.18703481171909309,
        0.030841381835560764,
        0.0328830116668852,
        -0.010597401785069032,
    ),
}


def scaling_filter(name: object) -> Floats:
    """Return a wavelet's low-pass filter, scaled to a sum of 2."""
    if isinstance(name, str) and name in _BUILT_IN:
        return np.sqrt(2) * np.array(_BUILT_IN[name])
    if isinstance(name, str) and re.fullmatch(r"(db|sym)\d+", name):
        try:
            import pywt
        except ImportError as error:
            raise ImportError(f"wavelet={name!r} needs PyWavelets. Install it.") from error
        if name in pywt.wavelist(kind="discrete"):
            return np.sqrt(2) * np.array(pywt.Wavelet(name).rec_lo)
    raise ValueError(f'wavelet must be "haar", "db1" to "db38" or "sym2" to "sym20", got {name!r}.')


def _refine(values: Floats, taps: Floats, per_unit: int) -> Floats:
    """Return the sum of ``taps[k] * f(2 t - k)``, on a grid twice as fine as that of f."""
    out = np.zeros(2 * len(values) - 1)
    for k, tap in enumerate(taps):
        out[k * per_unit : k * per_unit + len(values)] += tap * values
    return out


def cascade(taps: Floats) -> Floats:
    """Return the scaling function and the wavelet on their support, with shape (2, points)."""
    length = len(taps) - 1
    # At the integers the scaling function is a fixed point of its own refinement.
    offsets = 2 * np.arange(length)[:, None] - np.arange(length)
    refinement = np.where((offsets >= 0) & (offsets <= length), taps[offsets % len(taps)], 0)
    system = np.vstack([refinement - np.eye(length), np.ones(length)])
    # The last equation makes its values sum to 1.
    right_side = np.append(np.zeros(length), 1)
    at_integers = np.linalg.lstsq(system, right_side, rcond=None)[0]
    values = np.append(at_integers, 0)
    for bits in range(_RESOLUTION_BITS - 1):
        values = _refine(values, taps, 2**bits)
    mirrored = taps[::-1] * (-1.0) ** np.arange(len(taps))
    return np.array([_refine(values, one, 2 ** (_RESOLUTION_BITS - 1)) for one in (taps, mirrored)])


class Tables(NamedTuple):
    """The windows that `Features` reads, and where each function's energy is centred."""

    windows: Floats
    centers: Floats


@functools.lru_cache(maxsize=4)
def tables(taps: tuple[float, ...]) -> Tables:
    """Tabulate a filter's scaling function and wavelet."""
    values = cascade(np.array(taps))
    per_unit = 2**_RESOLUTION_BITS
    # For each offset within a cell, the samples of the functions that reach it, earliest first.
    samples = np.arange(per_unit + 1)[:, None] + per_unit * np.arange(len(taps) - 2, -1, -1)
    centers = values**2 @ np.arange(values.shape[1]) / per_unit / (values**2).sum(axis=1)
    return Tables(np.ascontiguousarray(values.T[samples].reshape(per_unit + 1, -1)), centers)
