"""The tapers: of one support, of one support after a warp, and of overlapping balls."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.sparse_pairs import Footprints
from sklgp._data.columns import nearest_zero
from sklgp._utils.parallel import batches

# Squares of distances must neither overflow nor vanish.
_FARTHEST = 1e100
# So many sites' neighbours give the support of a given density to about 1%.
_N_SAMPLED = 1000
# A crowded site is counted up to this multiple of the wanted number of neighbours.
_MOST_CROWDING = 10


@dataclass(frozen=True)
class Embedding:
    """A linear map to the space in which a taper is round. Ignored columns get no axis."""

    origin: Floats
    axes: Floats

    @classmethod
    def of(cls, metric: Floats, points: Floats) -> "Embedding":
        """Take a metric that is diagonal or square."""
        axes = np.diag(metric) if metric.ndim == 1 else metric
        is_seen = axes.any(axis=0)
        if not is_seen.any():
            return cls(nearest_zero(points)[0], axes[:1])
        if not is_seen.all():
            seen = np.linalg.qr(axes[:, is_seen], mode="r")
            axes = np.zeros((len(seen), len(metric)))
            axes[:, is_seen] = seen
        return cls(nearest_zero(points)[0], axes)

    def __call__(self, points: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            places = (points - self.origin) @ self.axes.T
        return np.nan_to_num(places, nan=_FARTHEST).clip(-_FARTHEST, _FARTHEST)


def support_for(places: Floats, n_neighbors: int, is_cube: bool = False) -> float:
    """Return the support that links a site to so many on average. Sites are in random order."""
    sample = places[:_N_SAMPLED]
    count = min(len(places), _MOST_CROWDING * n_neighbors)
    tree = KDTree(places)
    order = np.inf if is_cube else 2
    distances = np.concatenate(
        [
            np.linalg.norm(places[tree.query(sample[part], count)] - sample[part, None], order, 2)
            for part in batches(len(sample), 1000 * count)
        ]
    )
    return max(float(np.quantile(distances, min(n_neighbors / count, 1))), 1 / _FARTHEST)


@dataclass(frozen=True)
class EvenTaper:
    """A kernel of unit support, between points that have been moved to their `places`.

    Without a `correlation` it is 1 within that support, for a kernel that ends there itself.
    """

    places: Callable[[Floats], Floats]
    correlation: Kernel | None
    is_cube: bool

    def footprints(self, points: Floats) -> Footprints:
        return Footprints(self.places(points), np.full(len(points), 0.5))

    def __call__(self, first: Footprints, second: Footprints) -> Floats:
        steps = first.places - second.places
        if self.correlation is None or not len(steps):
            return np.ones(len(steps))
        origin = np.zeros((1, steps.shape[1]))
        return covariance_of_kernel(self.correlation, origin).cross(steps, origin)[:, 0]


class Neighborhoods:
    """The distance from any place to its k-th nearest site."""

    def __init__(self, embedding: Embedding, points: Floats) -> None:
        self.embedding = embedding
        self._places = embedding(points)
        self._tree = KDTree(self._places)

    def reach(self, places: Floats, count: int) -> Floats:
        count = min(count, len(self._places))
        cost = 300 * count * 2.0 ** min(places.shape[1], 10)
        last = [self._tree.query(places[part], count)[:, -1] for part in batches(len(places), cost)]
        distances = np.linalg.norm(self._places[np.concatenate(last)] - places, axis=1)
        return np.maximum(distances, 1 / _FARTHEST)


def _cap_shares(heights: Floats, n_dims: int) -> Floats:
    """Return the share of a unit ball that lies beyond a plane at each height above its centre."""
    heights = np.clip(heights, -1, 1)
    shares = (1 - heights) / 2 if n_dims % 2 else np.arccos(heights) / np.pi
    for dims in range(2 + n_dims % 2, n_dims + 1, 2):
        factor = np.exp(gammaln(dims / 2) - gammaln((dims + 1) / 2)) / (2 * np.sqrt(np.pi))
        shares -= factor * heights * (1 - heights**2) ** ((dims - 1) / 2)
    return np.maximum(shares, 0)


@dataclass(frozen=True)
class OverlapTaper:
    """The volume that two balls share, over the root of their own (Bolin and Wallin, 2016).

    That is an inner product, and so valid for any radii. Each ball reaches halfway to the
    `n_neighbors`-th site, so the taper is wide where sites are scarce.
    """

    neighborhoods: Neighborhoods
    n_neighbors: int
    is_cube = False

    def footprints(self, points: Floats) -> Footprints:
        places = self.neighborhoods.embedding(points)
        return Footprints(places, self.neighborhoods.reach(places, self.n_neighbors) / 2)

    def __call__(self, first: Footprints, second: Footprints) -> Floats:
        n_dims = first.places.shape[1]
        steps = first.places - second.places
        larger = np.maximum(first.radii, second.radii)
        ratios = np.minimum(first.radii, second.radii) / larger
        distances = np.clip(np.sqrt(np.einsum("ij,ij->i", steps, steps)) / larger, 1e-100, 2)
        # The two spheres meet in a plane, which lies this far off the midpoint of their centres.
        offsets = (1 - ratios) * (1 + ratios) / (2 * distances)
        whole = np.maximum(ratios ** (n_dims / 2), 1e-300)
        of_smaller = _cap_shares((distances / 2 - offsets) / ratios, n_dims) * whole
        of_larger = _cap_shares(distances / 2 + offsets, n_dims) / whole
        return np.minimum(of_smaller + of_larger, whole)
