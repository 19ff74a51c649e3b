"""What the regions take from `kernel`: a family, and which of its values are fixed."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    Kernel,
    Matern,
    Product,
    Sum,
    WhiteKernel,
)

from sklgp._core.matern import MAX_NU
from sklgp._core.typing import Floats

# Without a kernel each region has one of these. A Matern fit has longer length scales than an RBF
# fit to the same rows, so they are stretched, which lets a region change family as it stands.
DEFAULT_NUS = (np.inf, 2.5, 0.5)
DEFAULT_STRETCHES = (1.0, 1.7, 4.0)
# Their prior odds. The rough one could stand in for a cut, so it gets less.
DEFAULT_ODDS = (1.0, 1.0, 0.3)


class RegionKernel(NamedTuple):
    """The correlations that a region may have. There is one length scale, or one per column."""

    nus: Floats
    stretches: Floats
    log_length_bounds: Floats
    single_index: bool


def _operands(kernel: Kernel, operator: type[Kernel]) -> list[Kernel]:
    if type(kernel) is not operator:
        return [kernel]
    return _operands(kernel.k1, operator) + _operands(kernel.k2, operator)


def _is_fixed(kernel: Kernel) -> bool:
    return all(spec.fixed for spec in kernel.hyperparameters)


class KernelParts(NamedTuple):
    """A kernel of the form ``constant * correlation + white``."""

    correlation: Kernel
    constant: Kernel | None
    white: Kernel | None

    @classmethod
    def of(cls, kernel: Kernel) -> "KernelParts":
        """Take a kernel apart. Types are matched exactly, as a subclass may compute anything."""
        terms = _operands(kernel, Sum)
        whites = [term for term in terms if type(term) is WhiteKernel]
        signals = [_operands(term, Product) for term in terms if type(term) is not WhiteKernel]
        factors = signals[0] if len(signals) == 1 else []
        constants = [factor for factor in factors if type(factor) is ConstantKernel]
        others = [factor for factor in factors if type(factor) is not ConstantKernel]
        is_one_each = len(others) == 1 and len(constants) <= 1 and len(whites) <= 1
        if is_one_each and type(others[0]) in (RBF, Matern):
            constant = constants[0] if constants else None
            white = whites[0] if whites else None
            parts = cls(others[0], constant, white)
            if not MAX_NU < parts.nu < np.inf:
                return parts
        raise ValueError(
            f"kernel must be an RBF or a Matern (nu up to {MAX_NU:g}, or infinite), optionally "
            f"times one ConstantKernel and plus one WhiteKernel, got {kernel}."
        )

    @property
    def nu(self) -> float:
        return float(getattr(self.correlation, "nu", np.inf))

    @property
    def lengths(self) -> Floats:
        return np.ravel(self.correlation.length_scale).astype(np.float64)

    @property
    def variance(self) -> float:
        return 1.0 if self.constant is None else self.constant.constant_value

    @property
    def noise(self) -> float:
        return 0.0 if self.white is None else self.white.noise_level

    @property
    def fixes_lengths(self) -> bool:
        return _is_fixed(self.correlation)

    @property
    def fixes_variance(self) -> bool:
        return self.constant is not None and _is_fixed(self.constant)

    @property
    def fixes_noise(self) -> bool:
        return self.white is None or _is_fixed(self.white)

    def log_length_bounds(self) -> Floats:
        """Return a lower and an upper bound for each log length scale."""
        if self.fixes_lengths:
            return np.log(self.lengths)[:, None].repeat(2, axis=1)
        with np.errstate(divide="ignore"):
            return np.asarray(self.correlation.bounds)
