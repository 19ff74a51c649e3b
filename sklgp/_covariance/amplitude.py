"""The direction in theta along which a kernel is only multiplied by a constant."""

import numpy as np
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Product, Sum, WhiteKernel

from sklgp._core.typing import Floats
from sklgp.kernels import Gibbs


def amplitude_direction(kernel: Kernel) -> Floats | None:
    """Return d such that theta + s * d multiplies the kernel by exp(s), if there is one."""
    if type(kernel) in (ConstantKernel, WhiteKernel):
        return np.ones(1) if kernel.n_dims == 1 else None
    if type(kernel) is Gibbs and not kernel.hyperparameter_variance.fixed:
        return np.append(np.zeros(kernel.n_dims - 1), 1)
    if type(kernel) not in (Sum, Product):
        return None
    left = amplitude_direction(kernel.k1)
    right = amplitude_direction(kernel.k2)
    if type(kernel) is Sum:
        return None if left is None or right is None else np.r_[left, right]
    if left is not None:
        return np.r_[left, np.zeros(kernel.k2.n_dims)]
    return None if right is None else np.r_[np.zeros(kernel.k1.n_dims), right]
