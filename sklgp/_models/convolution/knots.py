"""Lattices of knots, each twice as fine as the last, and the bump that each knot carries.

The bump is a product of B-splines, which is nearly Gaussian. A coarse one is an exact sum of finer
ones, so the rows are summed only once, on the finest lattice.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import interpolate, sparse, special

from sklgp._core.typing import Floats, Indices


def _outer(parts: list[np.ndarray], combine: np.ufunc) -> np.ndarray:
    """Combine each row's entries for one axis with those for every other."""
    return reduce(lambda a, b: combine(a[:, :, None], b[:, None]).reshape(len(a), -1), parts)


@dataclass(frozen=True)
class Knots:
    """Level l has cells of side 2^-l over a box with these `sides`, which are powers of two.

    Along an axis, knot k's bump covers the cells from k - degree to k. The knots of all the levels
    are numbered in the order in which their bumps end along the first axis, the longest.
    """

    sides: Floats
    n_levels: int

    @property
    def degree(self) -> int:
        """In three dimensions, quintic bumps would each overlap 1,330 others of their level."""
        return 5 if len(self.sides) < 3 else 3

    def cells(self, level: int) -> Indices:
        return np.ceil(self.sides * 2**level).astype(np.intp)

    def shape(self, level: int) -> Indices:
        return self.cells(level) + self.degree

    @cached_property
    def _table(self) -> tuple[Indices, Indices]:
        """Each knot's level, and its index along each axis, level after level."""
        shapes = [tuple(self.shape(level)) for level in self.levels]
        indices = [np.indices(shape).reshape(len(shape), -1) for shape in shapes]
        return np.repeat(self.levels, [one.shape[1] for one in indices]), np.hstack(indices)

    @property
    def levels(self) -> range:
        return range(self.n_levels)

    @cached_property
    def _order(self) -> Indices:
        levels, indices = self._table
        return np.lexsort([-levels, (indices[0] + 1) / 2.0**levels])

    @cached_property
    def numbers(self) -> list[Indices]:
        """The number of each level's knots, row by row."""
        return np.split(np.argsort(self._order), np.cumsum(np.bincount(self._table[0]))[:-1])

    @cached_property
    def knot_levels(self) -> Indices:
        return self._table[0][self._order]

    @cached_property
    def nodes(self) -> Indices:
        """The nearest node of the finest lattice to each knot, with shape (axes, knots)."""
        levels, indices = self._table
        nodes = (indices - self.degree // 2) * 2 ** (self.n_levels - 1 - levels)
        return np.clip(nodes, 0, self.cells(self.n_levels - 1)[:, None])[:, self._order]

    def __len__(self) -> int:
        return len(self._order)

    @cached_property
    def _polynomials(self) -> Floats:
        """The powers' coefficients in each of the pieces that cover one cell."""
        steps = np.linspace(0, 1, self.degree + 1)
        bump = interpolate.BSpline.basis_element(np.arange(self.degree + 2))
        values = bump(steps[:, None] + np.arange(self.degree, -1, -1))
        return np.linalg.solve(np.vander(steps), values)

    def bumps(self, places: Floats, level: int) -> tuple[list[Indices], Floats]:
        """Return the indices along each axis of the knots that reach some places, and their bumps.

        The lattice goes on beyond the box, where indices fall outside its shape.
        """
        indices = []
        values = []
        for column, side, n_cells in zip(places.T, self.sides, self.cells(level), strict=True):
            scaled = column * 2**level
            cell = np.where(column <= side, np.minimum(scaled, n_cells - 1), scaled) // 1
            indices.append(cell.astype(np.intp)[:, None] + np.arange(self.degree + 1))
            values.append(np.vander(scaled - cell, self.degree + 1) @ self._polynomials)
        return indices, _outer(values, np.multiply)

    def flat(self, indices: list[Indices], level: int) -> tuple[Indices, np.ndarray]:
        """Return the place in its level of each such knot, or of the nearest, and if it is one."""
        shape = self.shape(level)
        strides = np.cumprod([1, *shape[:0:-1]])[::-1]
        clipped = [np.clip(own, 0, size - 1) for own, size in zip(indices, shape, strict=True)]
        places = _outer([own * step for own, step in zip(clipped, strides, strict=True)], np.add)
        return places, _outer(list(map(np.equal, clipped, indices)), np.logical_and)

    def addresses(self, indices: list[Indices]) -> Indices:
        """Return one number for each such knot, which is its own even far beyond the box."""
        return _outer([own << 20 * axis for axis, own in enumerate(indices)], np.add)

    def refinement(self, level: int) -> sparse.csr_array:
        """Return a level's bumps as sums of the next one's, with shape (finer, coarser)."""
        taps = np.arange(self.degree + 2)
        weights = special.comb(self.degree + 1, taps) / 2**self.degree
        factors = []
        for n_coarse, n_fine in zip(self.shape(level), self.shape(level + 1), strict=True):
            coarse, tap = np.indices((n_coarse, len(taps))).reshape(2, -1)
            fine = 2 * coarse - self.degree + tap
            used = (fine >= 0) & (fine < n_fine)
            entries = (weights[tap[used]], (fine[used], coarse[used]))
            factors.append(sparse.csr_array(entries, shape=(n_fine, n_coarse)))
        return reduce(lambda a, b: sparse.kron(a, b, "csr"), factors)

    def overlaps(self, level: int) -> sparse.csr_array:
        """Return a 1 for each pair of a level's knots whose bumps meet."""
        offsets = range(-self.degree, self.degree + 1)
        bands = [
            sparse.diags_array([1.0] * len(offsets), offsets=offsets, shape=(size, size))
            for size in self.shape(level)
        ]
        return sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, "csr"), bands))
