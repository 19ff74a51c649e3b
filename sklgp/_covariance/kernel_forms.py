"""From a scikit-learn kernel's theta to a covariance, and from its gradient back to theta."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    DotProduct,
    Exponentiation,
    ExpSineSquared,
    Kernel,
    Matern,
    Product,
    RationalQuadratic,
    Sum,
    WhiteKernel,
)

from sklgp._core.covariance import (
    Covariance,
    DotCovariance,
    GibbsCovariance,
    NativeCovariance,
    ObjectCovariance,
    PairCovariance,
    PartCovariance,
)
from sklgp._core.matern import MAX_NU
from sklgp._core.patch import (
    PERIODIC_FAMILY,
    RATIONAL_QUADRATIC_FAMILY,
    TABULATED_MATERN_FAMILY,
    matern_family,
)
from sklgp._core.typing import Floats
from sklgp._data.inputs import is_numeric_table
from sklgp.kernels import FreeMatern, Gibbs, RotatedMatern, Taper
from sklgp.kernels._gibbs import FIELDS
from sklgp.kernels._rotated import above_diagonal, sheared_map

from .gibbs_parts import adapt_kernel, field_mask, free_fields, has_gibbs, leaves, without_fields

# A product of sums multiplies out to many terms. Past this, the object is no slower.
_MAX_TERMS = 16
# A whole power is a product of so many copies at most.
_MAX_POWER = 4


class _NotNativeError(Exception):
    """Some part of a kernel has no native form."""


@dataclass
class _Term:
    """Constants times at most one other kernel. Numbers are places in the form's values."""

    constants: list[int]
    is_white: bool = False
    family: int | None = None
    places: dict[str, list[int]] = field(default_factory=dict)

    def times(self, other: "_Term") -> "_Term":
        varying = [term for term in (self, other) if term.is_white or term.family is not None]
        if len(varying) > 1:
            raise _NotNativeError
        kept = varying[0] if varying else self
        return _Term(self.constants + other.constants, kept.is_white, kept.family, kept.places)


class NativeForm:
    """A kernel multiplied out into native terms and white noise.

    Types are matched exactly, because a subclass may compute anything.
    """

    def __init__(self, kernel: Kernel, n_dims: int) -> None:
        self.kernel = kernel
        self.n_dims = n_dims
        self._values: list[float] = []
        self._free: list[int] = []
        self._signed: list[bool] = []
        terms = self._expand(kernel)
        self._noises = [term for term in terms if term.is_white]
        self._signals = [term for term in terms if not term.is_white]
        if len(self._signals) > _MAX_TERMS:
            raise _NotNativeError
        self._full = any("shear" in term.places for term in terms)
        self.has_noise = bool(self._noises)
        self.n_parameters = len(self._signals) * (2 + n_dims ** (1 + self._full))

    def _expand(self, kernel: Kernel) -> list[_Term]:
        kind = type(kernel)
        if kind is Sum:
            return self._expand(kernel.k1) + self._expand(kernel.k2)
        if kind is Product:
            left = self._expand(kernel.k1)
            right = self._expand(kernel.k2)
            return [one.times(other) for one in left for other in right]
        if kind is ConstantKernel:
            return [_Term(self._register(kernel)["constant_value"])]
        if kind is WhiteKernel:
            return [_Term(self._register(kernel)["noise_level"], is_white=True)]
        if kind is ExpSineSquared:
            places = self._register(kernel)
            places = {"shape": places["length_scale"], "length_scale": places["periodicity"]}
            return [_Term([], family=PERIODIC_FAMILY, places=places)]
        if kind is Taper and (kernel.is_radial or self.n_dims == 1):
            family, shape = kernel.profile(self.n_dims)
            places = {"length_scale": self._register(kernel)["support"]}
            return [_Term([], family=family, places=places | {"shape": self._fix(shape)})]
        if kind not in (RBF, Matern, FreeMatern, RotatedMatern, RationalQuadratic):
            raise _NotNativeError
        places = self._register(kernel)
        nu = getattr(kernel, "nu", np.inf)
        if kind is RationalQuadratic and len(places["length_scale"]) == 1:
            family = RATIONAL_QUADRATIC_FAMILY
            places["shape"] = places["alpha"]
        elif kind is FreeMatern:
            family = TABULATED_MATERN_FAMILY
            places["shape"] = places["nu"]
        elif kind is not RationalQuadratic and (nu <= MAX_NU or nu == np.inf):
            family = matern_family(nu)
            places["shape"] = self._fix(nu)
        else:
            raise _NotNativeError
        return [_Term([], family=family, places=places)]

    def _fix(self, value: float) -> list[int]:
        """Append a number that is no hyperparameter, and return its place."""
        self._values.append(value)
        return [len(self._values) - 1]

    def _register(self, kernel: Kernel) -> dict[str, list[int]]:
        """Append a leaf's hyperparameters, in theta's order, and return their places."""
        places = {}
        for spec in kernel.hyperparameters:
            start = len(self._values)
            self._values += list(np.full(spec.n_elements, np.ravel(getattr(kernel, spec.name))))
            places[spec.name] = list(range(start, len(self._values)))
            if not spec.fixed:
                self._free += places[spec.name]
                self._signed += [spec.name == "shear"] * spec.n_elements
        return places

    def _values_at(self, theta: Floats | None) -> Floats:
        values = np.array(self._values, dtype=np.float64)
        if theta is not None:
            values[self._free] = np.where(self._signed, theta, np.exp(np.minimum(theta, 700)))
        return values

    def _lengths(self, term: _Term, values: Floats) -> Floats:
        # A constant is a Gaussian kernel of infinite range.
        lengths = np.inf if term.family is None else values[term.places["length_scale"]]
        return np.full(self.n_dims, lengths)

    def _map(self, term: _Term, values: Floats) -> Floats:
        lengths = self._lengths(term, values)
        if "shear" in term.places:
            return sheared_map(lengths, values[term.places["shear"]])
        return np.diag(1 / lengths) if self._full else 1 / lengths

    def covariance(self, theta: Floats | None = None) -> NativeCovariance:
        """Return the covariance at `theta`, or at the kernel's own values."""
        values = self._values_at(theta)
        terms = self._signals
        families = [matern_family(np.inf) if t.family is None else t.family for t in terms]
        return NativeCovariance(
            families=np.array(families, dtype=np.intp),
            variances=np.array([values[term.constants].prod() for term in terms]),
            shapes=np.array([values[term.places.get("shape", [])].prod() for term in terms]),
            maps=np.array([self._map(term, values) for term in terms]),
            white=float(sum(values[term.constants].prod() for term in self._noises)),
        )

    def theta_gradient(self, theta: Floats, gradient: Floats) -> Floats:
        """Convert a gradient in the native patch's parameters, then the white noise's variance."""
        values = self._values_at(theta)
        out = np.zeros(len(values))
        for term in self._noises:
            out[term.constants] += gradient[-1] * values[term.constants].prod()
        parts = gradient[:-1].reshape(-1, 2 + self.n_dims ** (1 + self._full))
        for term, part in zip(self._signals, parts, strict=True):
            out[term.constants] += part[0]
            if term.family is None:
                continue
            out[term.places.get("shape", [])] += part[1]
            in_map = part[2:].reshape(-1, self.n_dims)
            in_lengths = -(in_map * self._map(term, values)).sum(axis=0)
            places = term.places["length_scale"]
            out[places] += in_lengths if len(places) > 1 else in_lengths.sum()
            if "shear" in term.places:
                in_upper = in_map / self._lengths(term, values)
                out[term.places["shear"]] += in_upper[above_diagonal(self.n_dims)]
        return out[self._free]


class DotForm:
    """A `DotProduct` kernel."""

    has_noise = False
    n_parameters = 1

    def __init__(self, kernel: Kernel, n_dims: int) -> None:
        self.kernel = kernel
        self.n_dims = n_dims

    def covariance(self, theta: Floats | None = None) -> DotCovariance:
        """Return the covariance at `theta`, or at the kernel's own values."""
        offset = np.exp(theta[0]) if theta is not None and len(theta) else self.kernel.sigma_0
        return DotCovariance(float(offset), self.n_dims)

    def theta_gradient(self, theta: Floats, gradient: Floats) -> Floats:
        """Convert a gradient in the native patch's parameters, then the white noise's variance."""
        return gradient[: len(theta)]


class ColumnProductForm:
    """A `Taper` that is a product over the columns: one native term for each."""

    has_noise = False

    def __init__(self, kernel: Taper, n_dims: int) -> None:
        self.kernel = kernel
        self.n_dims = n_dims
        self.n_parameters = n_dims * (2 + n_dims)

    def _supports(self, theta: Floats | None) -> Floats:
        if theta is None or not len(theta):
            return np.full(self.n_dims, np.ravel(self.kernel.support))
        return np.full(self.n_dims, np.exp(theta))

    def covariance(self, theta: Floats | None = None) -> PartCovariance:
        """Return the covariance at `theta`, or at the kernel's own values."""
        family, shape = self.kernel.profile(1)
        correlation = (np.array([family], dtype=np.intp), np.ones(1), np.array([shape]))
        factors: list[PartCovariance] = [
            NativeCovariance(*correlation, row[None], 0.0)
            for row in np.diag(1 / self._supports(theta))
        ]
        return reduce(partial(PairCovariance, is_product=True), factors)

    def theta_gradient(self, theta: Floats, gradient: Floats) -> Floats:
        """Convert a gradient in the native patch's parameters, then the white noise's variance."""
        in_maps = gradient[:-1].reshape(self.n_dims, -1)[:, 2:].diagonal()
        in_supports = -in_maps / self._supports(theta)
        return in_supports if len(theta) > 1 else np.full(len(theta), in_supports.sum())


class PairForm:
    """A sum, a product or a whole power, whose parts have native forms of their own."""

    def __init__(self, kernel: Kernel, n_dims: int) -> None:
        self.kernel = kernel
        self.n_dims = n_dims
        self._is_product = type(kernel) is not Sum
        if type(kernel) in (Sum, Product):
            operands = (kernel.k1, kernel.k2)
            self._places = (slice(kernel.k1.n_dims), slice(kernel.k1.n_dims, None))
        elif type(kernel) is Exponentiation and kernel.exponent in range(2, _MAX_POWER + 1):
            base = kernel.kernel
            operands = (base, base if kernel.exponent == 2 else base ** (kernel.exponent - 1))
            self._places = (slice(None), slice(None))
        else:
            raise _NotNativeError
        self._parts = [_part_form(operand, n_dims) for operand in operands]
        self.has_noise: bool = any(part.has_noise for part in self._parts)
        self.n_parameters: int = sum(part.n_parameters for part in self._parts)
        if self._is_product and self.has_noise:
            raise _NotNativeError

    def covariance(self, theta: Floats | None = None) -> PartCovariance:
        """Return the covariance at `theta`, or at the kernel's own values."""
        first, second = (
            part.covariance(None if theta is None else theta[places])
            for part, places in zip(self._parts, self._places, strict=True)
        )
        white = first.white + second.white
        has_signal = [part.n_parameters > 0 for part in self._parts]
        if all(has_signal):
            return PairCovariance(first, second, self._is_product, white)
        return replace(first if has_signal[0] else second, white=white)

    def theta_gradient(self, theta: Floats, gradient: Floats) -> Floats:
        """Convert a gradient in the native patch's parameters, then the white noise's variance."""
        out = np.zeros(len(theta))
        pieces = np.split(gradient[:-1], [self._parts[0].n_parameters])
        for part, places, piece in zip(self._parts, self._places, pieces, strict=True):
            out[places] += part.theta_gradient(theta[places], np.append(piece, gradient[-1]))
        return out


def _part_form(kernel: Kernel, n_dims: int) -> NativeForm | DotForm | ColumnProductForm | PairForm:
    if type(kernel) is Taper and not (kernel.is_radial or n_dims == 1):
        return ColumnProductForm(kernel, n_dims)
    if type(kernel) is DotProduct:
        return DotForm(kernel, n_dims)
    try:
        return NativeForm(kernel, n_dims)
    except _NotNativeError:
        return PairForm(kernel, n_dims)


class GibbsForm:
    """Constants times one adapted `Gibbs` kernel, plus white noise."""

    def __init__(self, kernel: Kernel, n_dims: int) -> None:
        self.kernel = kernel
        self.n_dims = n_dims
        plain = (ConstantKernel, WhiteKernel)
        others = [leaf for leaf, _ in leaves(kernel) if type(leaf) not in plain]
        if [type(leaf) for leaf in others] != [Gibbs] or not others[0].is_adapted:
            raise _NotNativeError
        self._stationary = NativeForm(without_fields(kernel), n_dims)
        if len(self._stationary.covariance().families) != 1:
            raise _NotNativeError
        ((gibbs, places),) = free_fields(kernel)
        self._lattice = gibbs.lattice
        self._is_field = field_mask(kernel)
        names = [name for name in FIELDS if getattr(gibbs, name) is not None]
        self._fields = np.array([getattr(gibbs, name) for name in names], dtype=np.float64)
        self._is_free = np.repeat([name in places for name in names], self._lattice.size)

    def covariance(self, theta: Floats | None = None) -> GibbsCovariance:
        """Return the covariance at `theta`, or at the kernel's own values."""
        fields = self._fields.copy()
        if theta is not None:
            fields.ravel()[self._is_free] = theta[self._is_field]
            theta = theta[~self._is_field]
        stationary = self._stationary.covariance(theta)
        return GibbsCovariance(stationary, self._lattice, fields[:2], *fields[2:])

    def theta_gradient(self, theta: Floats, gradient: Floats) -> Floats:
        """Convert a gradient in any noise field, the patch's parameters and the white noise."""
        in_fields, rest = np.split(gradient, [self._fields.size])
        out = np.empty(len(theta))
        out[self._is_field] = np.roll(in_fields, 2 * self._lattice.size)[self._is_free]
        out[~self._is_field] = self._stationary.theta_gradient(theta[~self._is_field], rest)
        return out


@dataclass(frozen=True)
class ObjectForm:
    """A kernel that is evaluated by calling it."""

    kernel: Kernel
    n_dims: int

    def covariance(self, theta: Floats | None = None) -> ObjectCovariance:
        """Return the covariance at `theta`, or at the kernel's own values."""
        kernel = self.kernel if theta is None else self.kernel.clone_with_theta(theta)
        return ObjectCovariance(kernel, self.n_dims)


KernelForm: TypeAlias = NativeForm | DotForm | ColumnProductForm | PairForm | GibbsForm | ObjectForm


def kernel_form(kernel: Kernel, points: Floats) -> KernelForm:
    """Return the native form of a kernel on points like these, or else its object form."""
    if not is_numeric_table(points):
        return ObjectForm(kernel, 0)
    with suppress(_NotNativeError):
        if has_gibbs(kernel):
            return GibbsForm(kernel, points.shape[1])
        form = _part_form(kernel, points.shape[1])
        if form.n_parameters:
            return form
    return ObjectForm(kernel, points.shape[1])


def covariance_of_kernel(kernel: Kernel, points: Floats) -> Covariance:
    """Return a kernel at its own values, for points like these."""
    return kernel_form(kernel, points).covariance()


def is_native(kernel: Kernel, points: Floats) -> bool:
    """Say whether a kernel runs without calls into Python, on points like these."""
    return not isinstance(kernel_form(adapt_kernel(kernel, points), points), ObjectForm)


def is_plain_sum(kernel: Kernel, points: Floats) -> bool:
    """Say whether a kernel is native and has no product, so that a likelihood can pool its rows."""
    return isinstance(kernel_form(adapt_kernel(kernel, points), points), NativeForm | GibbsForm)


def is_stationary_sum(kernel: Kernel, points: Floats) -> bool:
    """Say whether a kernel is a native sum of terms that fade with distance."""
    form = kernel_form(kernel, points)
    return isinstance(form, NativeForm) and form.covariance().only_decays
