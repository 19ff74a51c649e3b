"""From the `taper` parameter and a fitted kernel to a taper over the sites."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Exponentiation, Kernel, Product, Sum, WhiteKernel

from sklgp._core.covariance import Covariance, NativeCovariance
from sklgp._core.typing import Floats
from sklgp._covariance.gibbs_parts import leaves
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.sparse_pairs import TaperedPoints, Tapering
from sklgp.kernels import Taper

from .cartogram import MAX_WARPED_DIMS, Cartogram
from .tapers import Embedding, EvenTaper, Neighborhoods, OverlapTaper, support_for


class Support(NamedTuple):
    """The half-axes of an ellipsoid or a box, outside which a kernel is zero."""

    widths: Floats
    is_cube: bool = False

    @classmethod
    def of(cls, kernel: Kernel, n_dims: int) -> "Support":
        kind = type(kernel)
        if kind is Taper:
            return cls(np.full(n_dims, np.ravel(kernel.support), float), not kernel.is_radial)
        if kind is Exponentiation and kernel.exponent > 0:
            return cls.of(kernel.kernel, n_dims)
        if kind not in (Sum, Product):
            return cls(np.full(n_dims, 0.0 if kind is WhiteKernel else np.inf))
        first = cls.of(kernel.k1, n_dims)
        second = cls.of(kernel.k2, n_dims)
        if kind is Sum:
            return cls(np.maximum(first.widths, second.widths), first.is_cube or second.is_cube)
        return min(first, second, key=lambda one: np.sort(one.widths).tolist())

    def taper(self, points: Floats, correlation: Kernel | None = None) -> EvenTaper:
        widths = np.where(self.widths > 0, self.widths, 1)
        return EvenTaper(Embedding.of(1 / widths, points), correlation, self.is_cube)


def _matching_family(kernel: Kernel, n_dims: int) -> str:
    """Return the roughest radial family that is as smooth as a kernel's roughest part."""
    nu = min(getattr(leaf, "nu", np.inf) for leaf, _ in leaves(kernel))
    if nu <= 0.5 and n_dims <= 3:
        return "spherical"
    return "wendland1" if nu <= 1.5 else "wendland2"


def _typical_metric(covariance: Covariance) -> Floats:
    """Return the shape of a kernel's terms, each weighed by its variance and not by its fineness.

    A taper does most harm where sites are scarce, and the broad terms predict there.
    """
    if not isinstance(covariance, NativeCovariance):
        return covariance.metric()
    maps = covariance.maps
    by_column = np.linalg.norm(maps, axis=1) if maps.ndim == 3 else np.abs(maps)
    sizes = np.linalg.norm(by_column / (by_column.max(axis=0) + 1e-300), axis=1) + 1e-300
    return replace(covariance, maps=(maps.T / sizes).T).metric()


def _moved(
    embedding: Embedding, cartogram: Cartogram | None, support: float, points: Floats
) -> Floats:
    places = embedding(points)
    return (cartogram(places) if cartogram else places) / support


class TaperLayout(NamedTuple):
    """The estimator's `taper` and `n_neighbors`, and the `metric` in which neighbours are near."""

    taper: str | Kernel | None
    n_neighbors: int
    metric: Floats

    @classmethod
    def of(
        cls, taper: str | Kernel | None, n_neighbors: int, kernel: Kernel, points: Floats
    ) -> "TaperLayout":
        return cls(taper, n_neighbors, _typical_metric(covariance_of_kernel(kernel, points)))

    def _tapering(self, kernel: Kernel, points: Floats) -> Tapering:
        if self.taper is None:
            return Support.of(kernel, points.shape[1]).taper(points)
        if isinstance(self.taper, Taper):
            unit = Taper(1.0, self.taper.family)
            return Support.of(self.taper, points.shape[1]).taper(points, unit)
        embedding = Embedding.of(self.metric, points)
        if self.taper == "adaptive":
            return OverlapTaper(Neighborhoods(embedding, points), self.n_neighbors)
        n_dims = len(embedding.axes)
        cartogram = None
        if self.taper == "warp":
            if n_dims > MAX_WARPED_DIMS:
                raise ValueError(
                    f'taper="warp" takes up to {MAX_WARPED_DIMS} spatial columns, got {n_dims}.'
                )
            cartogram = Cartogram.of(embedding(points), self.n_neighbors)
        support = support_for(_moved(embedding, cartogram, 1.0, points), self.n_neighbors)
        unit = Taper(1.0, _matching_family(kernel, n_dims))
        return EvenTaper(partial(_moved, embedding, cartogram, support), unit, is_cube=False)

    def over(self, kernel: Kernel, points: Floats) -> TaperedPoints:
        """Lay the taper over sites in random order."""
        return TaperedPoints(self._tapering(kernel, points), points)
