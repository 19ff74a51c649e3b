"""Folds that are made of whole blocks of space."""

import bisect
import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.model_selection import BaseCrossValidator

from sklgp._core.typing import Floats, Indices, Seed
from sklgp._data.labels import first_rows, label_rows
from sklgp._data.places import read_places
from sklgp._data.surfaces import EARTH_RADIUS_KM, SURFACES
from sklgp._utils.validation import (
    as_floats,
    check_count,
    check_number,
    check_option,
    make_generator,
)

# With fewer blocks to a fold, the folds cannot be of about one size. More make the gaps narrow.
_BLOCKS_PER_FOLD = 5
# The default side is found from so many sites. A double cannot tell finer blocks apart.
_N_PILOT_SITES = 20_000
_MOST_ACROSS = 2**52
# In sides of a block. A site on a border, as a raster's are, is not left to rounding.
_NUDGE = 1e-9


def _square_blocks(sites: Floats, sides: Floats) -> Indices:
    return label_rows(np.floor((sites - sites.min(axis=0)) / sides + _NUDGE))


def _globe_blocks(sites: Floats, sides: Floats) -> Indices:
    """Cut the globe into bands of latitude, and each band into as many blocks as fit around it."""
    longitude, latitude = sites.T
    n_bands = np.maximum(np.round(np.pi * EARTH_RADIUS_KM / sides[1]), 1)
    bands = np.minimum(np.floor((latitude + 90) / 180 * n_bands + _NUDGE), n_bands - 1)
    girths = 2 * np.pi * EARTH_RADIUS_KM * np.sin(np.pi * (bands + 0.5) / n_bands)
    n_around = np.maximum(np.round(girths / sides[0]), 1)
    around = np.floor(longitude % 360 / 360 * n_around + _NUDGE) % n_around
    return label_rows(np.column_stack([bands, np.where(np.abs(latitude) == 90, 0, around)]))


def _deal(sizes: Indices, n_folds: int, rng: np.random.Generator) -> Indices:
    """Give each block to the fold with the fewest rows, the large ones first."""
    shuffled = rng.permutation(len(sizes))
    # Blocks within a factor of two keep their random order.
    order = shuffled[np.argsort(-np.floor(np.log2(sizes[shuffled])), kind="stable")]
    folds = np.empty(len(sizes), dtype=np.intp)
    loads = [(0, fold) for fold in range(n_folds)]
    for block in order.tolist():
        load, fold = loads[0]
        folds[block] = fold
        heapq.heapreplace(loads, (load + int(sizes[block]), fold))
    return folds


class SpatialBlockKFold(BaseCrossValidator):
    """K-fold cross-validation that holds out whole blocks of space.

    The blocks are dealt at random into folds of about equal numbers of rows. Each row is tested
    once, and rows at one place stay together.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    block_size : float or array-like of shape (n_spatial_features,), default=None
        The side of a block, in the units of X, or one for each spatial column. Make it as wide as
        the gaps that you will predict. None makes about five square blocks for each fold.
    buffer : float, default=0.0
        Training rows that lie within this distance of a test row are left out of that fold.
    spatial_features : array-like of int, str or bool, or slice, default=None
        The columns that say where a row is. The rest are covariates, which are not read. None
        means the first two. Dates are read as seconds.
    coordinates : {"cartesian", "lonlat"}, default="cartesian"
        "lonlat" reads the two spatial columns as longitude and latitude in degrees. `block_size`
        and `buffer` are then in kilometres, and blocks have about one area at all latitudes.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the deal. None is a fixed seed, so that every model meets the same folds.

    Examples
    --------
    >>> import numpy as np
    >>> from sklgp.model_selection import SpatialBlockKFold
    >>> X = np.indices((20, 20)).reshape(2, -1).T
    >>> [len(test) for _, test in SpatialBlockKFold(4, block_size=5).split(X)]
    [100, 100, 100, 100]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        block_size: ArrayLike | None = None,
        buffer: float = 0.0,
        spatial_features: ArrayLike | slice | None = None,
        coordinates: str = "cartesian",
        random_state: Seed = None,
    ) -> None:
        self.n_splits = n_splits
        self.block_size = block_size
        self.buffer = buffer
        self.spatial_features = spatial_features
        self.coordinates = coordinates
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : object, default=None
            Ignored.

        Returns
        -------
        n_splits : int
            The number of folds.
        """
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Indices, Indices]]:
        """Yield the training and test rows of each fold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows: an array, a frame, or a GeoDataFrame of points.
        y, groups : object, default=None
            Ignored.

        Yields
        ------
        train, test : ndarray of int
            The positions of the rows.
        """
        check_count("n_splits", self.n_splits, 2)
        check_number("buffer", self.buffer, 0)
        check_option("coordinates", self.coordinates, SURFACES)
        places = self._places(X)
        site_of_row = label_rows(places)
        sites = places[first_rows(site_of_row)]
        surface = SURFACES[self.coordinates]
        points = surface.points(sites)
        blocks = self._blocks(sites, self._sides(sites, points))
        if blocks.max() + 1 < self.n_splits:
            raise ValueError(
                f"The rows lie in {blocks.max() + 1} blocks, too few for n_splits={self.n_splits}. "
                "Lower block_size or n_splits."
            )
        rng = make_generator(0 if self.random_state is None else self.random_state)
        folds = _deal(np.bincount(blocks[site_of_row]), self.n_splits, rng)[blocks]
        reach = surface.chords(np.asarray(self.buffer)) * (1 + _NUDGE)
        for fold in range(self.n_splits):
            is_test = folds == fold
            is_train = ~is_test
            if self.buffer:
                gaps, _ = KDTree(points[is_test]).query(
                    points[is_train], distance_upper_bound=reach
                )
                is_train[~is_test] = np.isinf(gaps)
            if not is_train.any():
                raise ValueError(
                    f"buffer={self.buffer:g} leaves a fold with no training rows. Lower it, or "
                    "raise block_size or n_splits."
                )
            yield np.flatnonzero(is_train[site_of_row]), np.flatnonzero(is_test[site_of_row])

    def _places(self, X: Any) -> Floats:
        places = read_places("spatial_features", X, self.spatial_features, self.coordinates)
        if places.mixes_units and (np.asarray(self.block_size).size == 1 or self.buffer):
            raise ValueError(
                "The spatial columns mix dates with other numbers, so they need a block_size each "
                "and can have no buffer. Or choose others with spatial_features."
            )
        return places.values

    def _blocks(self, sites: Floats, sides: Floats) -> Indices:
        return (_globe_blocks if self.coordinates == "lonlat" else _square_blocks)(sites, sides)

    def _sides(self, sites: Floats, points: Floats) -> Floats:
        if self.block_size is None:
            return self._default_sides(sites, float(np.ptp(points, axis=0).max()))
        sides = as_floats("block_size", self.block_size)
        is_duration = np.asarray(self.block_size).dtype.kind == "m"
        if sides.shape not in {(), (sites.shape[1],)} or (sides <= 0).any() or is_duration:
            raise ValueError(
                f"block_size must be a positive number, or one for each of {sites.shape[1]} "
                f"spatial columns, got {self.block_size!r}."
            )
        return np.broadcast_to(sides, sites.shape[1])

    def _default_sides(self, sites: Floats, extent: float) -> Floats:
        """Shrink the blocks until enough of them hold a site, whatever shape the sites make."""
        wanted = min(_BLOCKS_PER_FOLD * self.n_splits, len(sites))
        pilot = sites[:: max(len(sites) // max(_N_PILOT_SITES, wanted), 1)]
        # A hair wider than the sites, so that the last of them opens no block of its own.
        whole = np.full(sites.shape[1], (extent or 1.0) * (1 + 1e-6))

        def is_enough(n_across: int) -> bool:
            return bool(self._blocks(pilot, whole / n_across).max() + 1 >= wanted)

        most = 1
        while most < _MOST_ACROSS and not is_enough(most):
            most *= 2
        return whole / bisect.bisect_left(range(most), True, (most + 1) // 2, key=is_enough)
