"""The candidates that are stacked: Matern correlations, each with a ratio of noise to signal."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern, WhiteKernel

from sklgp._core.covariance import NativeCovariance
from sklgp._core.matern import MAX_NU
from sklgp._core.patch import RATIONAL_QUADRATIC_FAMILY
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_checks import bounds_around
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._utils.validation import as_floats
from sklgp.kernels import RotatedMatern

GridSpec: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

AXES = ("nu", "length_scale", "noise_ratio")
MAX_CANDIDATES = 1000
# An automatic axis has these multiples of the fitted value.
_STEPS = np.array([1, 1 / 3, 3])
# Noise is negligible below this share of what its neighbours leave of a row's variance. Even its
# largest multiple is then under a tenth of that.
_NEGLIGIBLE_NOISE = 1 / 30


def matern_form(kernel: Kernel, points: Floats) -> NativeCovariance:
    """Return a kernel as one Matern term plus white noise, or refuse it."""
    covariance = kernel_form(kernel, points).covariance()
    if not (
        isinstance(covariance, NativeCovariance)
        and len(covariance.families) == 1
        and covariance.families[0] != RATIONAL_QUADRATIC_FAMILY
        and covariance.only_decays
        and covariance.variances[0] > 0
        and any(spec.name.endswith("length_scale") for spec in kernel.hyperparameters)
    ):
        raise ValueError(
            "kernel must be one Matern (nu up to 50), RBF, FreeMatern or RotatedMatern, optionally "
            f"times a positive ConstantKernel and plus a WhiteKernel, got {kernel}."
        )
    return covariance


class Candidate(NamedTuple):
    """A Matern correlation, and the noise's variance over the field's.

    `map` is a diagonal or an upper triangle, that turns offsets into units of the range.
    """

    nu: float
    map: Floats
    noise_ratio: float

    @property
    def covariance(self) -> NativeCovariance:
        """The kernel, scaled so that the field has unit variance."""
        return NativeCovariance.matern(self.nu, self.map, self.noise_ratio)

    @property
    def length_scale(self) -> Floats:
        """One per column. A column that is ignored has an infinite one."""
        with np.errstate(divide="ignore"):
            return 1 / (self.map if self.map.ndim == 1 else np.diag(self.map))

    def kernel(self, variance: float) -> Kernel:
        """Return the scikit-learn kernel whose field has this variance."""
        lengths = self.length_scale
        bounds = bounds_around(lengths)
        if self.map.ndim == 2:
            upper = self.map * np.where(np.isfinite(lengths), lengths, 0)
            shear = upper[np.triu_indices(len(lengths), 1)]
            correlation = RotatedMatern(lengths, shear, self.nu, bounds)
        else:
            correlation = Matern(
                lengths if (lengths != lengths[0]).any() else lengths[0], bounds, self.nu
            )
        kernel = ConstantKernel(variance, bounds_around(variance)) * correlation
        noise = variance * self.noise_ratio
        return kernel + WhiteKernel(noise, bounds_around(noise)) if self.noise_ratio else kernel


Grid: TypeAlias = list[Candidate]


def candidate_of(kernel: Kernel, points: Floats) -> tuple[Candidate, float]:
    """Return a kernel's candidate and its field's variance."""
    form = matern_form(kernel, points)
    variance = float(form.variances[0])
    return Candidate(float(form.shapes[0]), form.maps[0], form.white / variance), variance


def _read_map(label: str, value: Any, n_dims: int) -> Floats:
    lengths = as_floats(label, value)
    if lengths.shape not in {(), (n_dims,)} or (lengths < 1e-100).any():
        raise ValueError(
            f"{label} must hold positive numbers, or lists of {n_dims}, got {value!r}."
        )
    return 1 / np.full(n_dims, lengths)


def _read_nu(label: str, value: Any) -> float:
    if np.isscalar(value) and value == np.inf:
        return np.inf
    nu = as_floats(label, value)
    if nu.ndim or not 0 < nu <= MAX_NU:
        raise ValueError(
            f"{label} must hold numbers above 0 and up to {MAX_NU:g}, or infinity, got {value!r}."
        )
    return float(nu)


def _read_noise_ratio(label: str, value: Any) -> float:
    ratio = as_floats(label, value)
    if ratio.ndim or not 0 <= ratio <= 1e100:
        raise ValueError(f"{label} must hold numbers from 0 up, got {value!r}.")
    return float(ratio)


def _axis(name: str, values: Any, n_dims: int) -> list[Any]:
    label = f"grid[{name!r}]"
    if not (isinstance(values, list | tuple | range) or np.ndim(values)) or len(values) == 0:
        raise ValueError(f"{label} must be a list with at least one value, got {values!r}.")
    if name == "length_scale":
        return [_read_map(label, value, n_dims) for value in values]
    read = _read_nu if name == "nu" else _read_noise_ratio
    return [read(label, value) for value in values]


def read_grid(spec: GridSpec, n_dims: int) -> list[dict[str, list[Any]]]:
    """Check the user's grid, and return it as a list of products. Lengths become maps."""
    given = {} if spec is None else spec
    products = [given] if isinstance(given, Mapping) else given
    if not (
        isinstance(products, Sequence)
        and products
        and all(isinstance(one, Mapping) and set(one) <= set(AXES) for one in products)
    ):
        raise ValueError(
            f"grid must be a dict whose keys are among {AXES}, or a list of such, got {spec!r}."
        )
    axes = [{name: _axis(name, one[name], n_dims) for name in one} for one in products]
    automatic_sizes = {"nu": 1, "length_scale": len(_STEPS), "noise_ratio": len(_STEPS)}
    count = sum(
        math.prod(len(one[name]) if name in one else automatic_sizes[name] for name in AXES)
        for one in axes
    )
    if count > MAX_CANDIDATES:
        raise ValueError(f"grid has {count:,} candidates, and the limit is {MAX_CANDIDATES:,}.")
    return axes


@dataclass(frozen=True)
class GridCenter:
    """A fitted kernel, and how far an automatic grid strays from it.

    `unexplained` is what its neighbours leave of a row's variance, relative to the field's.
    """

    candidate: Candidate
    unexplained: float = 0.0
    varies_length: bool = True
    varies_noise: bool = True

    def maps(self) -> list[Floats]:
        steps = _STEPS if self.varies_length else [1.0]
        return [self.candidate.map / step for step in steps]

    def noise_ratios(self) -> list[float]:
        ratio = self.candidate.noise_ratio
        if not (self.varies_noise and ratio):
            return [ratio]
        if ratio < _NEGLIGIBLE_NOISE * self.unexplained:
            # Multiples of a negligible noise would be the same candidate thrice.
            return [ratio, self.unexplained / 10, self.unexplained / 2]
        return list(ratio * _STEPS)


def expand(products: list[dict[str, list[Any]]], centers: list[GridCenter]) -> Grid:
    """Multiply out the products. An axis that is left out surrounds the center of the same nu."""
    by_nu = {center.candidate.nu: center for center in reversed(centers)}
    grid = []
    for axes in products:
        for nu in axes.get("nu") or [centers[0].candidate.nu]:
            center = by_nu.get(nu, centers[0])
            maps = axes.get("length_scale") or center.maps()
            ratios = axes.get("noise_ratio") or center.noise_ratios()
            # A longer range fits the same data with a larger variance, so the same noise is a
            # smaller share of it. Near zero the variogram goes as distance to the min(2 nu, 2).
            shares = np.ones(len(maps))
            if center.varies_noise and not {"length_scale", "noise_ratio"} & set(axes):
                shares = _STEPS[: len(maps)] ** -min(2 * nu, 2)
            for one, share in zip(maps, shares, strict=True):
                grid += [Candidate(nu, one, ratio * share) for ratio in ratios]
    return grid
