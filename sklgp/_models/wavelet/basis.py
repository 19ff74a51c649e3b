"""The wavelet features of one shifted grid, and their values on tiles of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import stop_if_cancelled

from .features import Features
from .filters import tables
from .tiles import TILE_ROWS, tiles

# The levels beyond the finest count as white noise. Each has a quarter of the last one's variance,
# so together they have this share of the finest level's.
TAIL = 1 / 3
# Native calls evaluate about this many features at a time, so that Ctrl-C is not kept waiting.
_VALUES_AT_ONCE = 10**8


@dataclass
class Basis:
    """Every feature that reaches a box from zero to `extents`, whose longest side is 1.

    Level j has cells of side ``2 ** -(j + 1)``, which start `shift` coarsest cells before the box.
    Places have ``n_terms * len(extents)`` columns, and each term has features of its own.
    `Features` describes their order.
    """

    taps: Floats
    extents: Floats
    n_terms: int
    n_levels: int
    shift: Floats

    def __post_init__(self) -> None:
        self.steps = 0.5 ** np.arange(1, self.n_levels + 1)
        self._origin = -self.shift / 2
        first_cells = np.floor(-self._origin / self.steps[:, None]).astype(np.intp)
        last_cells = np.floor((self.extents - self._origin) / self.steps[:, None]).astype(np.intp)
        # A function reaches ``len(taps) - 1`` cells, and each cell starts two: a scaling function
        # at an even position, and a wavelet at the odd one after it.
        self._firsts = first_cells - len(self.taps) + 2
        self.shapes = 2 * (last_cells - self._firsts + 1)
        self.offsets = np.append(0, np.cumsum(self.n_terms * self.shapes.prod(axis=1)))
        self.size = int(self.offsets[-1])

    def _features(self) -> Features:
        windows = tables(tuple(self.taps)).windows
        return Features(
            windows, self._origin, self._firsts, self.shapes, self.offsets, self.n_terms
        )

    def centers(self, level: int, axis: int) -> Floats:
        """Return where the energy of each position along an axis is centred."""
        positions = np.arange(self.shapes[level, axis])
        cells = self._firsts[level, axis] + positions // 2
        within = tables(tuple(self.taps)).centers[positions % 2]
        return self._origin[axis] + self.steps[level] * (cells + within)

    def addresses(self, features: Indices) -> Indices:
        """Return the level, the term and the position on each axis of some features."""
        levels = np.searchsorted(self.offsets, features, side="right") - 1
        out = np.empty((len(features), 2 + len(self.extents)), dtype=np.intp)
        rest = features - self.offsets[levels]
        for axis in reversed(range(len(self.extents))):
            rest, out[:, 2 + axis] = np.divmod(rest, self.shapes[levels, axis])
        out[:, 0] = levels
        out[:, 1] = rest
        return out

    def left_out_shares(self, kept: Indices) -> Floats:
        """Return the multiple of each feature's variance that the kept ones leave unexplained."""
        shares = np.ones(self.size)
        shares[kept] = 0
        first_finest = self.offsets[self.n_levels - 1]
        shares[first_finest:] += TAIL
        return shares

    def energies(self, places: Floats, weights: Floats) -> Floats:
        """Return each feature's sum of squares over the places, plain and weighted."""
        out = np.zeros((2, self.size))
        features = self._features()
        for part in self._parts(len(places)):
            features.add_energies(places[part], weights[part], out)
        return out

    def combine(self, places: Floats, values: Floats, squared: bool = False) -> Floats:
        """Return each level's sum of values times features, with shape (levels, places)."""
        out = np.empty((self.n_levels, len(places)))
        features = self._features()
        for part in self._parts(len(places)):
            sums = np.zeros((self.n_levels, part.stop - part.start))
            features.combine(places[part], values, squared, sums)
            out[:, part] = sums
        return out

    def missing_variance(self, places: Floats, variances: Floats) -> Floats:
        """Return what the features that miss the box would add, were they like their nearest."""
        out = np.zeros(len(places))
        features = self._features()
        for part in self._parts(len(places)):
            features.combine_missing(places[part], variances, out[part])
        return out

    def _parts(self, n_places: int) -> Iterator[slice]:
        per_place = self.n_levels * self.n_terms * (2 * len(self.taps)) ** len(self.extents)
        size = max(1, _VALUES_AT_ONCE // per_place)
        for start in range(0, n_places, size):
            stop_if_cancelled()
            yield slice(start, min(start + size, n_places))

    def blocks(
        self,
        places: Floats,
        addresses: Indices,
        extra: Floats,
        scales: Floats | None = None,
        max_rows: int = TILE_ROWS,
    ) -> Iterator[tuple[Indices, Indices, Floats]]:
        """Yield each tile's rows, the listed features that reach it, and their values there.

        The columns of `extra` count as further features, after the listed ones. Values have
        shape (features, rows), are multiplied by `scales`, and last until the next tile.
        """
        features = self._features()
        n_extra = extra.shape[1]
        scales = np.ones(len(places)) if scales is None else scales
        buffer = np.empty((len(addresses) + n_extra) * min(max_rows, len(places)))
        for rows in tiles(places, max_rows):
            active = np.empty(len(addresses) + n_extra, dtype=np.intp)
            block = buffer[: len(active) * len(rows)].reshape(len(active), len(rows))
            count = features.fill(places[rows], scales[rows], addresses, active, block)
            active[count : count + n_extra] = len(addresses) + np.arange(n_extra)
            block[count : count + n_extra] = extra[rows].T * scales[rows]
            yield rows, active[: count + n_extra], block[: count + n_extra]
