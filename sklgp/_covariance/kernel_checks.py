"""Checks that a user's kernel is well formed, before any native code sees it."""

import numpy as np
from sklearn.gaussian_process import kernels
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, WhiteKernel

from sklgp._core.typing import Floats
from sklgp.kernels import FreeMatern, Gibbs, RotatedMatern, Taper

from .gibbs_parts import adapt_kernel, leaves

_POSITIVE = ("length_scale", "nu", "alpha", "periodicity", "support")
_NOT_NEGATIVE = ("constant_value", "noise_level")
# In a user's own kernel, those names may mean anything.
_KNOWN_KERNELS = (
    kernels.RBF,
    kernels.Matern,
    kernels.RationalQuadratic,
    kernels.ExpSineSquared,
    ConstantKernel,
    WhiteKernel,
    FreeMatern,
    Gibbs,
    RotatedMatern,
    Taper,
)


def may_take_ids(kernel: Kernel) -> bool:
    """Say whether a kernel on objects looks at them, so that integers must stay integers."""
    return any(type(leaf) not in (ConstantKernel, WhiteKernel) for leaf, _ in leaves(kernel))


def check_kernel(kernel: Kernel, points: Floats, on_sphere: bool) -> None:
    """Raise a ValueError unless the kernel can be evaluated on these points."""
    try:
        kernel = adapt_kernel(kernel, points)
    except (TypeError, ValueError) as error:
        raise ValueError(f"kernel has a Gibbs part that does not suit X: {error}") from error
    parameters = kernel.get_params()
    for path, value in parameters.items():
        owner_path, _, name = path.rpartition("__")
        owner = type(parameters.get(owner_path, kernel))
        is_left_open = value is None and owner is Gibbs
        if name not in _POSITIVE + _NOT_NEGATIVE or owner not in _KNOWN_KERNELS or is_left_open:
            continue
        values = np.asarray(value)
        is_valid = values.dtype.kind in "fiu" and np.all(
            values > 0 if name in _POSITIVE else (values >= 0) & (values < np.inf)
        )
        if not is_valid:
            raise ValueError(f"kernel__{path} must be a positive number, got {value!r}.")
        is_length = name in ("length_scale", "support")
        if is_length and on_sphere and values.size not in (1, points.shape[1]):
            raise ValueError(
                f"kernel__{path} needs 1 or {points.shape[1]} entries, because "
                'coordinates="lonlat" turns longitude and latitude into three columns.'
            )
    try:
        with np.errstate(all="ignore"):
            sample = kernel(points[:3])
            bounds = kernel.bounds.reshape(-1, 2)
    except (TypeError, ValueError) as error:
        raise ValueError(f"kernel cannot be evaluated on X: {error}") from error
    if not np.isfinite(sample).all():
        raise ValueError(f"kernel gives NaN or infinity on X: {kernel}.")
    if not np.all(bounds[:, 0] <= bounds[:, 1]):
        raise ValueError("kernel has bounds that are negative, or a lower above an upper.")


def bounds_around(values: Floats | float) -> tuple[float, float]:
    """Return bounds as wide as scikit-learn's, about fitted values, so that a refit has room."""
    values = np.ravel(values)
    usable = values[np.isfinite(values) & (values > 0)]
    return (1e-5 * float(usable.min()), 1e5 * float(usable.max())) if len(usable) else (1e-5, 1e5)
