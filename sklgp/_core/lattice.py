"""Smooth fields over a box, given by their values on a lattice."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .splines import Splines
from .typing import Floats, Indices

# Beyond this many columns a field is a sum of one function per column.
MAX_JOINT_COLUMNS = 3
# One cell of a quadratic spline has three nodes.
LEAST_NODES = 3
# Cells whose log widths agree to this many decimals tie, so that rounding picks no axis.
_TIE_DECIMALS = 6
# Ties a field's mean to zero, and is too weak to flatten it.
_RIDGE = 0.01


def lattice_shape(extents: Floats, n_nodes: float) -> tuple[int, ...]:
    """Share about `n_nodes` among the axes of a box, in cells that are nearly cubes."""
    if len(extents) > MAX_JOINT_COLUMNS:
        return (max(LEAST_NODES, int(n_nodes / len(extents))),)
    shape = np.full(len(extents), LEAST_NODES)
    while len(shape):
        cell_widths = extents / (shape - 2)
        widest = np.argmax(np.round(np.log(cell_widths), _TIE_DECIMALS))
        if shape.prod() / shape[widest] * (shape[widest] + 1) > n_nodes:
            break
        shape[widest] += 1
    return tuple(shape.tolist())


@dataclass(frozen=True)
class Lattice:
    """Quadratic B-splines from `low` to `high`. Columns in which those are equal are left out.

    `shape` counts the nodes along each column. If the field is a sum over the columns, it has
    one entry for them all.
    """

    low: Floats
    high: Floats
    shape: tuple[int, ...]

    @property
    def columns(self) -> Indices:
        """The columns of each term of the field, with shape (terms, axes)."""
        varying = np.flatnonzero(self.high > self.low)
        return varying.reshape(-1, max(len(self.shape), 1))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.columns) * int(np.prod(self.shape))

    def splines(self) -> Splines:
        return Splines(self.columns, np.array(self.shape, dtype=np.intp), self.low, self.high)

    def evaluate(self, points: Floats, field: Floats) -> Floats:
        """Return a field's values at the points."""
        out = np.empty(len(points))
        self.splines().evaluate(np.ascontiguousarray(points), field, out)
        return out

    def matrix(self, points: Floats) -> sparse.csr_array:
        """Return the map from a field to its values at the points."""
        splines = self.splines()
        weights = np.empty((len(points), splines.n_weights))
        nodes = np.empty(weights.shape, dtype=np.intp)
        splines.tabulate(np.ascontiguousarray(points), nodes, weights)
        starts = np.arange(len(points) + 1) * splines.n_weights
        return sparse.csr_array((weights.ravel(), nodes.ravel(), starts), (len(points), self.size))

    def precision(self) -> Floats:
        """Return the precision of a prior under which neighbouring nodes differ by about one."""
        out = np.zeros((self.size, self.size))
        nodes = np.arange(self.size).reshape(-1, *self.shape)
        for axis in range(1, nodes.ndim):
            along = np.moveaxis(nodes, axis, 0)
            out[along[1:], along[:-1]] = -1
            out[along[:-1], along[1:]] = -1
        np.fill_diagonal(out, _RIDGE - out.sum(axis=1))
        return out
