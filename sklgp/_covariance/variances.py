"""The variances in a kernel, and their move between the units of y and normalised ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Product, Sum, WhiteKernel

from sklgp._core.typing import Floats
from sklgp.kernels import Gibbs

from .amplitude import amplitude_direction
from .gibbs_parts import adapt_kernel, leaves

_NAMES = {ConstantKernel: "constant_value", WhiteKernel: "noise_level", Gibbs: "variance"}
# A kernel's total variance is read from so many points.
_N_POINTS = 20


def _has_variance(kernel: Kernel) -> bool:
    """Say whether changing some of a kernel's own numbers can multiply all of it."""
    if type(kernel) in (Sum, Product):
        combine = all if type(kernel) is Sum else any
        return combine(map(_has_variance, (kernel.k1, kernel.k2)))
    return type(kernel) in _NAMES


def _map_terms(kernel: Kernel, change: Callable[[Kernel], Kernel]) -> Kernel:
    """Change the factor that holds each term's variance, or the whole term if none does."""
    if type(kernel) is Sum:
        return _map_terms(kernel.k1, change) + _map_terms(kernel.k2, change)
    if type(kernel) is not Product or not _has_variance(kernel):
        return change(kernel)
    is_free = [amplitude_direction(factor) is not None for factor in (kernel.k1, kernel.k2)]
    if is_free[0] or (_has_variance(kernel.k1) and not is_free[1]):
        return _map_terms(kernel.k1, change) * kernel.k2
    return kernel.k1 * _map_terms(kernel.k2, change)


def _read(leaf: Kernel) -> tuple[float, Any]:
    """Return a variance, and its bounds as a pair or as "fixed"."""
    name = _NAMES[type(leaf)]
    bounds = getattr(leaf, f"{name}_bounds")
    return getattr(leaf, name), bounds if isinstance(bounds, str) else tuple(np.ravel(bounds))


def _write(leaf: Kernel, value: float, bounds: Any) -> Kernel:
    name = _NAMES[type(leaf)]
    return clone(leaf).set_params(**{name: value, f"{name}_bounds": bounds})


def _is_left_open(leaf: Kernel) -> bool:
    return bool(_read(leaf)[1] == _read(type(leaf)())[1])


def multiplied(kernel: Kernel, factor: float) -> Kernel:
    """Return a multiple of a kernel, bounds included. A term with no variance gets a fixed one."""
    factor = float(factor)

    def change(part: Kernel) -> Kernel:
        if type(part) not in _NAMES:
            return ConstantKernel(factor, "fixed") * part
        value, bounds = _read(part)
        if not isinstance(bounds, str):
            bounds = tuple(factor * float(bound) for bound in bounds)
        return _write(part, factor * float(value), bounds)

    return kernel if factor == 1 else _map_terms(kernel, change)


def restricts_variance(kernel: Kernel) -> bool:
    """Say whether the user has fixed or bounded any variance."""
    return any(type(leaf) in _NAMES and not _is_left_open(leaf) for leaf, _ in leaves(kernel))


def as_relative_start(kernel: Kernel, variance: float, points: Floats) -> Kernel:
    """Return a kernel to search from, for values that were divided by the root of `variance`.

    A variance that is fixed or bounded binds the search, and is in the values' old units. Any other
    is a mere start, and is taken in whichever units put the kernel nearer the values' own size.
    """
    total = np.log(adapt_kernel(kernel, points).diag(points[:_N_POINTS]).mean() + 1e-300)
    is_in_old_units = abs(total - np.log(variance)) < abs(total)

    def change(part: Kernel) -> Kernel:
        if type(part) not in _NAMES:
            return part
        if not _is_left_open(part):
            return multiplied(part, 1 / variance)
        if not is_in_old_units:
            return part
        value, (low, high) = _read(part)
        bounds = (min(low, low / variance), max(high, high / variance))
        return _write(part, value / variance, bounds)

    return _map_terms(kernel, change)


def _without(kernel: Kernel, is_dropped: Callable[[Kernel], bool]) -> Kernel | None:
    """Return a sum without some of its terms, or None if none is left."""
    if type(kernel) is not Sum:
        return None if is_dropped(kernel) else kernel
    left = _without(kernel.k1, is_dropped)
    right = _without(kernel.k2, is_dropped)
    return left + right if left and right else left or right


def _is_noise(term: Kernel) -> bool:
    if type(term) is Product:
        return _is_noise(term.k1) or _is_noise(term.k2)
    return type(term) is WhiteKernel


def with_noise(kernel: Kernel, level: float) -> Kernel:
    """Return the kernel with its white noise fixed at a level."""
    fixed = WhiteKernel(level, "fixed")
    signal = _without(kernel, _is_noise)
    return fixed if signal is None else signal + fixed


def _is_mean(term: Kernel) -> bool:
    return type(term) is ConstantKernel and term.n_dims == 0


def without_mean(kernel: Kernel) -> Kernel:
    """Return the kernel without any fixed constant term, which only makes room for y's mean."""
    return _without(kernel, _is_mean) or kernel


def with_mean(kernel: Kernel, mean: float) -> Kernel:
    """Return the kernel of centred values, with room for their mean if it has too little.

    So it also suits a GP whose prior mean is zero. The noise stays the last term.
    """
    room = sum(_read(leaf)[0] for leaf, _ in leaves(kernel) if type(leaf) in _NAMES)
    if type(kernel) is not Sum or mean * mean <= room:
        return kernel
    return kernel.k1 + ConstantKernel(mean * mean, "fixed") + kernel.k2
