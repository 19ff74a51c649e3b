"""The runs that a search has been told of."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats
from sklgp._data.labels import label_rows

# A gap in the values is a penalty's if it is this many times the rest of their range.
_PENALTY_GAP = 100


class Runs(NamedTuple):
    """Rows of a space's table with their results, in order. A constraint holds up to zero.

    A run that is not `is_inside` the space informs the surrogates, but cannot be the answer.
    """

    table: Floats
    values: Floats
    constraints: Floats
    is_inside: NDArray[np.bool_]

    @classmethod
    def none(cls, n_entries: int) -> "Runs":
        """Return the record before the first run."""
        return cls(np.empty((0, n_entries)), np.empty(0), np.empty((0, 0)), np.empty(0, dtype=bool))

    def plus(self, more: "Runs") -> "Runs":
        """Return a longer copy, so that Ctrl-C cannot leave the arrays out of step."""
        if not len(self.values):
            return more
        count = more.constraints.shape[1]
        earlier = self.constraints.shape[1]
        if count != earlier:
            raise ValueError(f"constraints gave {count} numbers, and {earlier} before.")
        return Runs(*map(np.concatenate, zip(self, more, strict=True)))

    @property
    def has_failed(self) -> NDArray[np.bool_]:
        """Which runs lack their value or one of their constraints."""
        return ~(np.isfinite(self.values) & np.isfinite(self.constraints).all(axis=1))

    @property
    def violation(self) -> Floats:
        """How far each is from feasible, or infinity if it failed or lies outside."""
        total = np.maximum(self.constraints, 0).sum(axis=1)
        return np.where(self.is_inside & ~self.has_failed, total, np.inf)

    @property
    def is_feasible(self) -> NDArray[np.bool_]:
        """Which runs may be the answer."""
        return self.violation == 0

    def without_penalties(self, least_kept: int) -> "Runs":
        """Count runs as failed if their values are so huge that they would hide all the others.

        The best feasible run stays, and so do `least_kept` distinct values.
        """
        best = self.values[self.is_feasible].min(initial=np.inf)
        kept = np.unique(self.values[np.isfinite(self.values)])
        while len(kept) > least_kept:
            # Halves, as the largest float is a common penalty.
            gaps = np.diff(kept / 2)
            last = gaps.argmax()
            is_wide = gaps[last] / _PENALTY_GAP > np.delete(gaps, last).sum()
            if not is_wide or last + 1 < least_kept or kept[last] < best < np.inf:
                break
            kept = kept[: last + 1]
        is_penalty = self.values > kept.max(initial=-np.inf)
        return self._replace(values=np.where(is_penalty, np.nan, self.values))

    def best(self, values: Floats) -> int:
        """Return the feasible run that is lowest in these values, or the nearest to feasible."""
        return int(np.lexsort([values, self.violation])[0])

    def repeats_differ(self) -> bool | None:
        """Say whether any point gave two different values, or None if none was run twice."""
        rows = np.column_stack([self.table, self.values])[np.isfinite(self.values)]
        n_points = label_rows(rows[:, :-1]).max() + 1 if len(rows) else 0
        return bool(label_rows(rows).max() + 1 > n_points) if n_points < len(rows) else None
