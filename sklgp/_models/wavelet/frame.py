"""From the user's columns to the box that the wavelets cover."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.lattice import MAX_JOINT_COLUMNS, Lattice, lattice_shape
from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import varying_columns

# No feature reaches this far from the box.
_FAR = 1000.0
_MAX_CUTS = 10
_VALUES_PER_CUT = 20
_WILD_SHARE = 0.02


def _stretches(column: Floats) -> Floats:
    """Return the ends of the stretches of a column that get room in the box, in order.

    A gap that is wider than all the data together would leave them in a few cells. One wild
    entry makes such a gap, and so do distant clusters. Its middle is cut out.
    """
    values = np.unique(column)
    # Among few values a wide gap may be chance, unless nearly all the rows are on one side.
    low, high = np.quantile(column, [_WILD_SHARE, 1 - _WILD_SHARE], method="nearest")
    n_wild = np.sum(np.abs(values - np.clip(values, low, high)) > 2 * (high - low)) * (high > low)
    gaps = np.diff(values)
    n_most = min(_MAX_CUTS, max(len(values) // _VALUES_PER_CUT, n_wild))
    order = np.argsort(gaps)
    rests = np.cumsum(gaps[order])
    for count in range(n_most, 0, -1):
        if gaps[order[-count]] > 2 * rests[-count - 1]:
            cuts = np.sort(order[-count:])
            margin = rests[-count - 1] / (4 * count)
            inner = np.column_stack([values[cuts] + margin, values[cuts + 1] - margin])
            return np.r_[values[0], inner.ravel(), values[-1]]
    return values[[0, -1]]


@dataclass(frozen=True)
class Frame:
    """Lays the `stretches` of each varying column end to end, from zero to its entry of `sides`.

    With no varying column, every point goes to one place on one axis.
    """

    columns: Indices
    stretches: list[Floats]
    sides: Floats

    @classmethod
    def around(cls, points: Floats) -> "Frame":
        """Return the map to the unit cube."""
        columns = np.flatnonzero(varying_columns(points))
        stretches = [_stretches(points[:, column]) for column in columns]
        return cls(columns, stretches, np.ones(max(len(columns), 1)))

    @property
    def n_terms(self) -> int:
        """The number of functions that are added: one, or one per column."""
        return len(self.sides) if len(self.sides) > MAX_JOINT_COLUMNS else 1

    @property
    def extents(self) -> Floats:
        """The sides of each term's box."""
        return self.sides[: len(self.sides) // self.n_terms]

    @property
    def units(self) -> Floats:
        """What one unit of the box is in each varying column."""
        return np.array([np.diff(ends)[::2].sum() for ends in self.stretches]) / self.sides

    def locate(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the points in the box's coordinates, and their distance from the stretches."""
        mapped = np.zeros((len(points), len(self.sides)))
        squares = np.zeros(len(points))
        for axis, (column, ends) in enumerate(zip(self.columns, self.stretches, strict=True)):
            lengths = np.diff(ends)
            values = points[:, column]
            lengths[1::2] = 0
            unit = lengths.sum() / self.sides[axis]
            values = np.clip(values, ends[0] - _FAR * unit, ends[-1] + _FAR * unit)
            beyond = (values - np.clip(values, ends[0], ends[-1])) / unit
            places = np.minimum(np.append(0, np.cumsum(lengths)) / unit, self.sides[axis])
            mapped[:, axis] = np.interp(values, ends, places) + beyond
            squares += beyond**2
            for start, stop in ends[1:-1].reshape(-1, 2):
                depth = np.minimum(values - start, stop - values)
                squares += (np.clip(depth, 0, _FAR * unit) / unit) ** 2
        return mapped, np.sqrt(squares)

    def __call__(self, points: Floats) -> Floats:
        """Return the points in the box's coordinates."""
        return self.locate(points)[0]

    def lattice(self, n_nodes: float) -> Lattice:
        """Return a lattice over the box."""
        return Lattice(np.zeros(len(self.sides)), self.sides, lattice_shape(self.sides, n_nodes))
