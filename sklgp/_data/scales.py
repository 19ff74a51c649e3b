"""The scale of a column, which neither a wild entry nor a gap between clusters may set."""

from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats

# A gap is a void if it is this many times wider than all narrower gaps together. Among values
# that are spread evenly, that has no chance.
_VOID_RATIO = 2
_MAX_VOIDS = 10
# With fewer distinct values to a stretch, the gaps are the column's levels and not voids.
_VALUES_PER_VOID = 20
# The share of the rows at each end that may be wild, however few values the others take.
_WILD_SHARE = 0.02


class Stretches(NamedTuple):
    """The intervals that a column's values occupy, as their lower and upper ends in turn.

    Each void between them leaves a margin on both sides, so that the stretches stay apart.
    """

    ends: Floats

    @classmethod
    def of(cls, column: Floats) -> "Stretches":
        """Find the voids of a column."""
        return cls.of_sorted(np.sort(column))

    @classmethod
    def of_sorted(cls, column: Floats) -> "Stretches":
        """Find the voids of a column that ascends."""
        values = column[np.append(True, column[1:] > column[:-1])]
        gaps = np.diff(values)
        n_widest = min(_MAX_VOIDS, len(gaps) - 1)
        if n_widest > 0:
            n_widest = min(n_widest, max(len(values) // _VALUES_PER_VOID, _n_wild(column, values)))
        if n_widest <= 0:
            return cls(values[[0, -1]])
        narrow, widest = np.split(np.argpartition(gaps, -n_widest), [-n_widest])
        widest = widest[np.argsort(gaps[widest])]
        # Summed upward, because taking a gap of 1e20 off the range would leave only rounding.
        narrower = np.cumsum(np.append(gaps[narrow].sum(), gaps[widest[:-1]]))
        is_void = gaps[widest] > _VOID_RATIO * narrower
        if not is_void.any():
            return cls(values[[0, -1]])
        first = is_void.argmax()
        voids = np.sort(widest[first:])
        margin = narrower[first] / (4 * len(voids))
        inner = np.column_stack([values[voids] + margin, values[voids + 1] - margin])
        return cls(np.r_[values[0], inner.ravel(), values[-1]])

    @property
    def length(self) -> float:
        """The column's range without its voids."""
        return float(np.diff(self.ends)[::2].sum())

    def middle_around(self, value: float) -> float:
        """Return the middle of the stretch that holds one of the column's values."""
        low, high = self.ends.reshape(-1, 2)[self.ends[1::2].searchsorted(value)]
        return float(low + (high - low) / 2)

    def close_up(self, values: Floats) -> Floats:
        """Return the values' places, from 0 to `length`, once the stretches lie end to end."""
        steps = np.diff(self.ends)
        steps[1::2] = 0
        return np.interp(values, self.ends, np.append(0, np.cumsum(steps)))


def _n_wild(column: Floats, values: Floats) -> int:
    """Count the distinct values that lie far outside the range of nearly all the rows."""
    places = np.array([_WILD_SHARE, 1 - _WILD_SHARE]) * (len(column) - 1)
    low, high = column[np.rint(places).astype(np.intp)]
    reach = _VOID_RATIO * (high - low)
    return int(np.sum((values < low - reach) | (values > high + reach))) if high > low else 0


def column_scale(column: Floats) -> float:
    """Return a column's standard deviation without its voids, or less if its tails are heavy.

    A column of two values gets half its step, however rare one of them is.
    """
    column = np.sort(column)
    stretches = Stretches.of_sorted(column)
    if column[0] < column[-1] == column[column.searchsorted(column[0], "right")]:
        return stretches.length / 2
    if len(stretches.ends) > 2:
        column = stretches.close_up(column)
    places, fractions = np.divmod(np.array([0.95, 0.05]) * (len(column) - 1), 1)
    below, above = column.take(places.astype(np.intp) + np.array([[0], [1]]), mode="clip")
    bulk = np.subtract(*(below + fractions * (above - below)))
    return float(min(column.std(), bulk or np.inf))


def column_scales(points: Floats, constant: float = 0.0) -> Floats:
    """Return each column's `column_scale`, or `constant` where it does not vary."""
    return np.array([column_scale(column) or constant for column in points.T])
