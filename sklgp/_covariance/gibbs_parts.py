"""Gibbs kernels as parts of a larger kernel: finding them, replacing them, and their penalty."""

from collections.abc import Callable, Iterator
from copy import copy

import numpy as np
from sklearn.gaussian_process.kernels import (
    ConstantKernel,
    Exponentiation,
    Kernel,
    KernelOperator,
    Matern,
)

from sklgp._core.typing import Floats, Indices
from sklgp.kernels._gibbs import FIELDS, Gibbs

_MEAN_PRECISION = 1000.0
# Just enough to keep the penalty definite.
_LEVEL_PRECISION = 1e-3


def _operands(kernel: Kernel) -> tuple[str, ...]:
    if isinstance(kernel, KernelOperator):
        return ("k1", "k2")
    return ("kernel",) if isinstance(kernel, Exponentiation) else ()


def leaves(kernel: Kernel, start: int = 0) -> Iterator[tuple[Kernel, int]]:
    """Yield the kernels that sums, products and powers combine, and where their theta starts."""
    if not _operands(kernel):
        yield kernel, start
    for name in _operands(kernel):
        yield from leaves(getattr(kernel, name), start)
        start += getattr(kernel, name).n_dims


def has_gibbs(kernel: Kernel) -> bool:
    """Say whether any part of a kernel is a `Gibbs`."""
    names = _operands(kernel)
    return isinstance(kernel, Gibbs) or any(has_gibbs(getattr(kernel, name)) for name in names)


def replace_gibbs(kernel: Kernel, change: Callable[[Gibbs], Kernel]) -> Kernel:
    """Return the kernel with each `Gibbs` changed, in theta's order. Other parts are shared."""
    if isinstance(kernel, Gibbs):
        return change(kernel)
    out = copy(kernel) if _operands(kernel) else kernel
    for name in _operands(kernel):
        setattr(out, name, replace_gibbs(getattr(kernel, name), change))
    return out


def adapt_kernel(kernel: Kernel, points: Floats) -> Kernel:
    """Return the kernel with each `Gibbs` adapted to the points."""
    return replace_gibbs(kernel, lambda gibbs: gibbs.adapted_to(points))


def without_fields(kernel: Kernel) -> Kernel:
    """Return the stationary kernel that flat fields give. Its theta is the rest of theta."""
    return replace_gibbs(
        kernel,
        lambda one: (
            Matern(one.length_scale, one.length_scale_bounds, one.smoothness)
            * ConstantKernel(one.variance, one.variance_bounds)
        ),
    )


def free_fields(kernel: Kernel) -> Iterator[tuple[Gibbs, dict[str, Indices]]]:
    """Yield each adapted `Gibbs`, and the entries of theta that hold each of its fitted fields."""
    for leaf, start in leaves(kernel):
        if isinstance(leaf, Gibbs):
            places = {}
            for spec in leaf.hyperparameters:
                if spec.name in FIELDS and not spec.fixed:
                    places[spec.name] = start + np.arange(spec.n_elements)
                start += spec.n_elements * (not spec.fixed)
            yield leaf, places


def field_precision(kernel: Kernel) -> Floats:
    """Return Q, such that the penalty on a kernel's fields is ``theta @ Q @ theta / 2``."""
    out = np.zeros((kernel.n_dims,) * 2)
    for gibbs, places in free_fields(kernel):
        # The logs of the squared factors are smooth, and each field averages about zero.
        precision = 4 * (gibbs.stiffness or 1) * gibbs.lattice.precision()
        precision += _MEAN_PRECISION / max(len(precision), 1) ** 2
        for name, entries in places.items():
            out[np.ix_(entries, entries)] = precision
            if name == "noise_field":
                # No other parameter sets its level, so that is left free.
                pull = precision.sum(axis=1)
                out[np.ix_(entries, entries)] -= np.outer(pull, pull) / (
                    pull.sum() + _LEVEL_PRECISION
                )
    return out


def field_mask(kernel: Kernel) -> Floats:
    """Mark the entries of theta that are nodes of fields."""
    out = np.zeros(kernel.n_dims, dtype=bool)
    for _, places in free_fields(kernel):
        for entries in places.values():
            out[entries] = True
    return out
