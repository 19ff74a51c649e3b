"""From the user's columns to the box that the wavelets cover."""

from dataclasses import dataclass

import numpy as np

from .._columns import varying_columns
from .._core.lattice import MAX_JOINT_COLUMNS, Lattice, lattice_shape
from .._typing import Floats, Indices

# No feature reaches this far from the box.
_FAR = 1000.0


@dataclass(frozen=True)
class Frame:
    """Maps the varying `columns` from `low` and `low + width` to zero and `sides`.

    With no varying column, every point goes to one place on one axis.
    """

    columns: Indices
    low: Floats
    width: Floats
    sides: Floats

    @classmethod
    def around(cls, points: Floats) -> "Frame":
        """Return the map to the unit cube."""
        columns = np.flatnonzero(varying_columns(points))
        low, width = points.min(axis=0)[columns], np.ptp(points, axis=0)[columns]
        return cls(columns, low, width, np.ones(max(len(columns), 1)))

    @property
    def n_terms(self) -> int:
        """The number of functions that are added: one, or one per column."""
        return len(self.sides) if len(self.sides) > MAX_JOINT_COLUMNS else 1

    @property
    def extents(self) -> Floats:
        """The sides of each term's box."""
        return self.sides[: len(self.sides) // self.n_terms]

    def __call__(self, points: Floats) -> Floats:
        """Return the points in the box's coordinates."""
        if not len(self.columns):
            return np.zeros((len(points), 1))
        reach = _FAR * self.width / self.sides
        offsets = np.clip(points[:, self.columns] - self.low, -reach, reach)
        return np.ascontiguousarray(offsets / self.width * self.sides)

    def distance(self, mapped: Floats) -> Floats:
        """Return how far mapped points lie outside the box."""
        return np.linalg.norm(mapped - np.clip(mapped, 0, self.sides), axis=1)

    def lattice(self, n_nodes: float) -> Lattice:
        """Return a lattice over the box."""
        return Lattice(np.zeros(len(self.sides)), self.sides, lattice_shape(self.sides, n_nodes))
