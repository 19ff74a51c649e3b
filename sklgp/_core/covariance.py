"""A kernel with fixed hyperparameters, in native form or as a scikit-learn object.

Both forms keep the signal apart from the white noise.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .composed import DotPatch, PairPatch
from .gibbs import MAX_LOG_FACTOR, GibbsPatch
from .lattice import Lattice
from .patch import (
    PERIODIC_FAMILY,
    RELATIVE_NOISE_FLOOR,
    NativePatch,
    ObjectPatch,
    Patch,
    matern_family,
    signal_variance,
)
from .typing import Floats, Indices


def noise_floor(variance: Floats | float) -> Floats:
    """Return the least noise that a row of this variance is given, as the native code does.

    Rounding in a Cholesky factorisation stays below it, so a valid kernel always factorises.
    """
    return np.maximum(RELATIVE_NOISE_FLOOR * variance, 1e-300)


class IndefiniteKernelError(np.linalg.LinAlgError):
    """A covariance matrix could not be factorised."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "The kernel is not positive definite on these rows. Use a kernel that is valid in "
            "this many dimensions, or add noise with a WhiteKernel or alpha."
        )


class _Compiled(ABC):
    """A covariance whose patch fills a whole matrix."""

    @abstractmethod
    def patch(self, points: Floats, queries: Floats, capacity: int) -> NativePatch | GibbsPatch:
        """Return a patch of at most `capacity` rows."""

    def cross(self, queries: Floats, points: Floats) -> Floats:
        """Return the signal's covariances, with shape (queries, points)."""
        out = np.empty((len(queries), len(points)))
        self.patch(points, queries, len(points) + 1).cross(out)
        return out


@dataclass(frozen=True)
class NativeCovariance(_Compiled):
    """White noise plus a sum of terms, each ``variance * correlation(|map @ (x - x')|)``.

    `maps` has shape (terms, dims) if they are all diagonal, and else (terms, dims, dims).
    """

    families: Indices
    variances: Floats
    shapes: Floats
    maps: Floats
    white: float

    @classmethod
    def matern(
        cls, nu: float, metric: Floats, white: float = 0.0, variance: float = 1.0
    ) -> "NativeCovariance":
        """Return one Matern term. `metric` is its map, diagonal or square."""
        family = np.array([matern_family(nu)], dtype=np.intp)
        return cls(family, np.full(1, variance), np.array([nu]), metric[None], white)

    @property
    def only_decays(self) -> bool:
        """Whether points further apart are always less alike."""
        return PERIODIC_FAMILY not in self.families

    def patch(self, points: Floats, queries: Floats, capacity: int) -> NativePatch:
        maps = self.maps.reshape(len(self.maps), -1)
        return NativePatch(
            self.families, self.variances, self.shapes, maps, points, queries, capacity
        )

    def variance(self, points: Floats) -> Floats:
        return np.full(len(points), self.variances.sum())

    def noise(self, points: Floats) -> Floats:
        return np.full(len(points), self.white)

    def cost(self, size: int, n_columns: int | None = None) -> float:
        """Estimate the multiply-adds to factorise `size` rows, across `n_columns` points."""
        per_entry = len(self.maps) * (30 + 2 * self.maps.shape[1])
        return 5000 + size * (n_columns or size / 2) * (per_entry + size / 2)

    def metric(self) -> Floats:
        """Return a map, diagonal or square, under which nearer points are more correlated."""
        shares = self.variances / max(self.variances.sum(), 1e-300)
        if self.maps.ndim == 2:
            return np.hypot.reduce(np.sqrt(shares)[:, None] * self.maps, axis=0)
        stacked = np.concatenate(np.sqrt(shares)[:, None, None] * self.maps)
        return np.asarray(np.linalg.qr(stacked, mode="r"))


@dataclass(frozen=True)
class DotCovariance:
    """``offset**2 + x @ x'``, and white noise."""

    offset: float
    n_dims: int
    white: float = 0.0

    def patch(self, points: Floats, queries: Floats, capacity: int) -> Patch:
        return DotPatch(self.offset, points, queries, capacity)

    def cross(self, queries: Floats, points: Floats) -> Floats:
        """Return the signal's covariances, with shape (queries, points)."""
        return queries @ points.T + self.offset**2

    def variance(self, points: Floats) -> Floats:
        return np.einsum("ij,ij->i", points, points) + self.offset**2

    def noise(self, points: Floats) -> Floats:
        return np.full(len(points), self.white)

    def cost(self, size: int, n_columns: int | None = None) -> float:
        """Estimate the multiply-adds to factorise `size` rows, across `n_columns` points."""
        return 5000 + size * (n_columns or size / 2) * (self.n_dims + size / 2)

    def metric(self) -> Floats:
        return np.ones(self.n_dims)


@dataclass(frozen=True)
class PairCovariance:
    """The sum or the product of two signals, and white noise."""

    first: "PartCovariance"
    second: "PartCovariance"
    is_product: bool
    white: float = 0.0

    def _combine(self, first: Floats, second: Floats) -> Floats:
        return (np.multiply if self.is_product else np.add)(first, second, out=first)

    def patch(self, points: Floats, queries: Floats, capacity: int) -> Patch:
        first = self.first.patch(points, queries, capacity)
        return PairPatch(first, self.second.patch(points, queries, capacity), self.is_product)

    def cross(self, queries: Floats, points: Floats) -> Floats:
        """Return the signal's covariances, with shape (queries, points)."""
        return self._combine(self.first.cross(queries, points), self.second.cross(queries, points))

    def variance(self, points: Floats) -> Floats:
        return self._combine(self.first.variance(points), self.second.variance(points))

    def noise(self, points: Floats) -> Floats:
        return np.full(len(points), self.white)

    def cost(self, size: int, n_columns: int | None = None) -> float:
        """Estimate the multiply-adds to factorise `size` rows, across `n_columns` points."""
        return self.first.cost(size, n_columns) + self.second.cost(size, n_columns)

    def _lengths(self) -> list[Floats]:
        """Return the metrics of the parts that fade with distance."""
        metrics = []
        for part in (self.first, self.second):
            if isinstance(part, PairCovariance):
                metrics += part._lengths()
            elif isinstance(part, NativeCovariance) and part.maps.any():
                metrics.append(part.metric())
        return metrics

    def metric(self) -> Floats:
        """Return a map, diagonal or square, under which near points are near for every part."""
        metrics = self._lengths()
        if not metrics:
            return self.first.metric() + self.second.metric()
        if all(metric.ndim == 1 for metric in metrics):
            return np.hypot.reduce(metrics, axis=0)
        squares = [np.diag(metric) if metric.ndim == 1 else metric for metric in metrics]
        return np.asarray(np.linalg.qr(np.concatenate(squares), mode="r"))


PartCovariance: TypeAlias = NativeCovariance | DotCovariance | PairCovariance


@dataclass(frozen=True)
class GibbsCovariance(_Compiled):
    """A `stationary` covariance of one term, whose amplitude and length change over space.

    `fields` holds the nodes of their log factors, in two rows. Any `noise_field` holds those of the
    log std of further noise, in units of the term's own std.
    """

    stationary: NativeCovariance
    lattice: Lattice
    fields: Floats
    noise_field: Floats | None = None

    @property
    def white(self) -> float:
        return self.stationary.white

    def patch(self, points: Floats, queries: Floats, capacity: int) -> GibbsPatch:
        term = self.stationary
        splines = self.lattice.splines()
        correlation = (term.families[0], term.variances[0], term.shapes[0], self.metric())
        return GibbsPatch(*correlation, splines, self.fields, points, queries, capacity)

    def variance(self, points: Floats) -> Floats:
        logs = self.lattice.evaluate(points, self.fields[0])
        factors = np.exp(np.clip(logs, -MAX_LOG_FACTOR, MAX_LOG_FACTOR))
        return self.stationary.variance(points) * factors * factors

    def _varying_noise(self, points: Floats) -> Floats:
        if self.noise_field is None:
            return np.zeros(len(points))
        logs = self.lattice.evaluate(points, self.noise_field)
        return self.stationary.variance(points) * np.exp(
            2 * np.clip(logs, -MAX_LOG_FACTOR, MAX_LOG_FACTOR)
        )

    def noise(self, points: Floats) -> Floats:
        return self.stationary.noise(points) + self._varying_noise(points)

    def add_noise_gradient(self, points: Floats, slopes: Floats, gradient: Floats) -> None:
        """Add what slopes in each point's noise give the noise field and the log variance.

        The gradient is in that field's nodes, and then in the patch's parameters.
        """
        in_logs = slopes * self._varying_noise(points)
        gradient[: self.lattice.size] += 2 * in_logs @ self.lattice.matrix(points)
        gradient[self.lattice.size + self.fields.size] += in_logs.sum()

    def cost(self, size: int, n_columns: int | None = None) -> float:
        """Estimate the multiply-adds to factorise `size` rows, across `n_columns` points."""
        return 2 * self.stationary.cost(size, n_columns)

    def metric(self) -> Floats:
        """Return the inverse length scales, or zero for columns that the kernel ignores."""
        return self.stationary.maps[0] * (self.lattice.high > self.lattice.low)


@dataclass(frozen=True)
class ObjectCovariance:
    """A kernel that has no native form."""

    kernel: Kernel
    n_dims: int

    def patch(self, points: Floats, queries: Floats, capacity: int) -> Patch:
        return ObjectPatch(self.kernel, points, queries, capacity, with_noise=False)

    def cross(self, queries: Floats, points: Floats) -> Floats:
        """Return the signal's covariances, with shape (queries, points)."""
        return np.array(self.kernel(queries, points), dtype=np.float64, order="C")

    def variance(self, points: Floats) -> Floats:
        return signal_variance(self.kernel, points)

    def noise(self, points: Floats) -> Floats:
        total = self.kernel.diag(points)
        noise = total - self.variance(points)
        return np.where(noise > 1e-14 * total, noise, 0.0)

    def cost(self, size: int, n_columns: int | None = None) -> float:
        """Estimate the multiply-adds to factorise `size` rows, across `n_columns` points."""
        n_calls = size if n_columns else 1
        return 2e6 * n_calls + size * (n_columns or size) * (1000 + size / 2)

    def metric(self) -> Floats:
        """Return the inverse of the kernel's first length scale per column, or else ones."""
        for name, value in self.kernel.get_params().items():
            if name.endswith("length_scale") and np.shape(value) == (self.n_dims,):
                return 1 / np.asarray(value, dtype=np.float64)
        return np.ones(self.n_dims)


Covariance: TypeAlias = PartCovariance | GibbsCovariance | ObjectCovariance
