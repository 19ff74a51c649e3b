"""A target as the models get it, once its observation model is known."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._predictive.response import Response

from .extremes import center_and_radius, trend_of
from .wild_rows import WildRows

Mask = NDArray[np.bool_]


def scatter(values: NDArray, is_kept: Mask) -> NDArray:
    """Return values for all rows, given those of the kept ones. The others get zero."""
    out = np.zeros(len(is_kept), dtype=values.dtype)
    out[is_kept] = values
    return out


class Observed(NamedTuple):
    """Each row's z, the std of the noise that is added to a pseudo-observation, and its verdict."""

    z: Floats
    added_std: Floats
    is_code: Mask
    wild: WildRows
    response: Response

    @classmethod
    def plain(cls, y: Floats) -> "Observed":
        n_rows = len(y)
        return cls(y, np.zeros(n_rows), np.zeros(n_rows, bool), WildRows.none(n_rows), Response())

    @property
    def is_dropped(self) -> Mask:
        return self.is_code | self.wild.is_fault

    @property
    def is_wild(self) -> Mask:
        return self.is_dropped | self.wild.is_event

    def take(self, rows: Indices) -> "Observed":
        z, added_std, is_code, *wild = (part[rows] for part in (*self[:3], *self.wild))
        return Observed(z, added_std, is_code, WildRows(*wild), self.response)

    def among_codes(self, is_code: Mask) -> "Observed":
        """Return these rows in their places between the rows that hold codes."""
        z, added_std, *wild = (scatter(part, ~is_code) for part in (*self[:2], *self.wild))
        return Observed(z, added_std, is_code, WildRows(*wild), self.response)

    def with_stand_ins(self, terms: Floats) -> "Observed":
        """Give each wild row the trend's value, so that it sets neither a mean nor a scale."""
        is_wild = self.is_wild
        if not is_wild.any():
            return self
        center, radius = center_and_radius(self.z[~is_wild])
        values = np.where(is_wild, 0, self.z - center) / radius
        trend = center + radius * trend_of(values, terms, ~is_wild)
        return self._replace(z=np.where(is_wild, trend, self.z))
