"""From the user's columns to a box, which features cover or cells divide."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.lattice import MAX_JOINT_COLUMNS, Lattice, lattice_shape
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import varying_columns
from sklgp._data.scales import Stretches

# In sides of the box. No feature reaches this far, so points beyond it are all alike.
_FAR = 1000.0


@dataclass(frozen=True)
class Frame:
    """Lays the `stretches` of each varying column end to end, from zero to its entry of `sides`.

    A void would leave the data in a few cells, so its middle gets no room.
    With no varying column, every point goes to one place on one axis.
    """

    columns: Indices
    stretches: list[Stretches]
    sides: Floats

    @classmethod
    def around(cls, points: Floats, among: Indices | None = None) -> "Frame":
        """Return the map to the unit cube, from all the columns or from those `among` some."""
        columns = np.flatnonzero(varying_columns(points))
        columns = columns if among is None else among[np.isin(among, columns)]
        stretches = [Stretches.of(points[:, column]) for column in columns]
        return cls(columns, stretches, np.ones(max(len(columns), 1)))

    @property
    def is_additive(self) -> bool:
        """Whether the model is a sum of one function per column."""
        return len(self.sides) > MAX_JOINT_COLUMNS

    @property
    def n_terms(self) -> int:
        """The number of functions that are added: one, or one per column."""
        return len(self.sides) if self.is_additive else 1

    @property
    def extents(self) -> Floats:
        """The sides of each term's box."""
        return self.sides[:1] if self.is_additive else self.sides

    @property
    def units(self) -> Floats:
        """What one unit of the box is in each varying column."""
        return np.array([one.length for one in self.stretches]) / self.sides

    def locate(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the points in the box's coordinates, and their distance from the stretches."""
        places = np.zeros((len(points), len(self.sides)))
        squares = np.zeros(len(points))
        for axis, (column, stretches) in enumerate(zip(self.columns, self.stretches, strict=True)):
            ends = stretches.ends
            unit = stretches.length / self.sides[axis]
            values = np.clip(points[:, column], ends[0] - _FAR * unit, ends[-1] + _FAR * unit)
            beyond = (values - np.clip(values, ends[0], ends[-1])) / unit
            inside = np.minimum(stretches.close_up(values) / unit, self.sides[axis])
            places[:, axis] = inside + beyond
            squares += beyond**2
            voids = ends[1:-1].reshape(-1, 2)
            for start, stop in voids:
                depth = np.minimum(values - start, stop - values)
                squares += (np.clip(depth, 0, _FAR * unit) / unit) ** 2
        return places, np.sqrt(squares)

    def __call__(self, points: Floats) -> Floats:
        """Return the points in the box's coordinates."""
        return self.locate(points)[0]

    def restore(self, places: Floats) -> Floats:
        """Return the values of the varying columns at some places."""
        values = np.empty((len(places), len(self.columns)))
        for axis, (stretches, unit) in enumerate(zip(self.stretches, self.units, strict=True)):
            inside = np.clip(places[:, axis], 0, self.sides[axis])
            ends = stretches.ends
            values[:, axis] = np.interp(inside * unit, stretches.close_up(ends), ends)
            values[:, axis] += (places[:, axis] - inside) * unit
        return values

    def lattice(self, n_nodes: float) -> Lattice:
        """Return a lattice over the box."""
        return Lattice(np.zeros(len(self.sides)), self.sides, lattice_shape(self.sides, n_nodes))
