"""A model's variogram, measured by moving rows in the user's own columns.

That serves any kernel, on a plane or a sphere, behind any pipeline.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._adapters.field import KernelField
from sklgp._core.typing import Floats
from sklgp._data.surfaces import Plane

# The practical range is where the variogram has risen by this share of the way to its sill.
_PRACTICAL_SHARE = 0.95
# A range is sought within this factor of the largest lag, by so many halvings of its logarithm.
_WIDEST_FACTOR = 1e6
_N_HALVINGS = 36
# The directions that are averaged in each sector, and those to which an ellipse is fitted.
_N_IN_SECTOR = 9
_N_AROUND = 12
# Ranges that differ by less than this share have no longest direction.
_ROUND = 1e-3


class Shape(NamedTuple):
    """What geostatisticians report of a variogram. NaN stands for what it does not have."""

    nugget: float
    sill: float
    range: float
    minor_range: float
    azimuth: float


@dataclass(frozen=True)
class FittedVariogram:
    """The mean over some `starts`, as a kernel may change over space. Their `columns` move."""

    field: KernelField
    starts: NDArray
    columns: list[int]
    surface: Plane
    max_distance: float

    def _ends(self, distances: Floats, azimuths: Floats) -> tuple[Floats, Floats]:
        """Return the kernel's points at both ends of each lag, from each start in turn."""
        table = np.tile(self.starts, (len(distances), 1))
        places = table[:, self.columns].astype(np.float64)
        journeys = np.repeat([distances, azimuths], len(self.starts), axis=1)
        table[:, self.columns] = self.surface.moved(places, *journeys)
        origins = self.field.rows(self.starts).points
        return np.tile(origins, (len(distances), 1)), self.field.rows(table).points

    def _rise(self, distances: Floats, azimuths: Floats) -> Floats:
        """Return the variogram less its nugget."""
        distances, azimuths = np.broadcast_arrays(distances, azimuths)
        values = self.field.semivariances(*self._ends(distances.ravel(), azimuths.ravel()))
        return values.reshape(*distances.shape, -1).mean(axis=-1)

    def _loss(self, distances: Floats, azimuths: Floats) -> Floats:
        """Return the covariance that is lost. It is the rise, unless the variance changes."""
        first, second = self._ends(distances, azimuths)
        lost = self.field.covariances(first, first) - self.field.covariances(first, second)
        return lost.reshape(len(distances), -1).mean(axis=-1)

    @property
    def nugget(self) -> float:
        """The variogram's limit at short range."""
        return self.field.nugget(self.field.rows(self.starts).points)

    def curves(self, distances: Floats, azimuths: Floats) -> Floats:
        """Return the variogram in each of the sectors that make up half a turn."""
        offsets = ((np.arange(_N_IN_SECTOR) + 0.5) / _N_IN_SECTOR - 0.5) * 180 / len(azimuths)
        directions = azimuths[:, None, None] + offsets
        return self.nugget + self._rise(distances[:, None], directions).mean(axis=-1)

    def _partial_sill(self) -> float:
        """Return the covariance that is lost far away, or NaN if that never settles."""
        first, second = self._ends(np.array([self.max_distance]), np.array([45.0]))
        own = self.field.covariances(first, first)
        # Moved among the kernel's own points, which may leave the sphere.
        far, farther = (
            own - self.field.covariances(first, first + factor * (second - first))
            for factor in (_WIDEST_FACTOR**2, np.pi * _WIDEST_FACTOR**2)
        )
        return float(far.mean()) if np.allclose(far, farther, 1e-3, 0) else np.nan

    def _ranges(self, azimuths: Floats, height: float) -> Floats:
        """Return where so much covariance is lost, or infinity if it never is."""
        low = np.full(len(azimuths), self.max_distance / _WIDEST_FACTOR)
        high = np.full(len(azimuths), self.max_distance * _WIDEST_FACTOR)
        is_reached = self._loss(high, azimuths) >= height
        for _ in range(_N_HALVINGS):
            middle = np.sqrt(low) * np.sqrt(high)
            is_short = self._loss(middle, azimuths) < height
            low = np.where(is_short, middle, low)
            high = np.where(is_short, high, middle)
        return np.where(is_reached, high, np.inf)

    def shape(self) -> Shape:
        """Find the sill, and the ranges along and across the direction that has the longest."""
        nugget = self.nugget
        partial_sill = self._partial_sill()
        if not partial_sill > 0:
            return Shape(nugget, nugget + partial_sill, np.nan, np.nan, np.nan)
        height = _PRACTICAL_SHARE * partial_sill
        azimuths = np.linspace(0, 180, _N_AROUND, endpoint=False)
        # Around an ellipse, the inverse square of the radius is a wave in twice the angle.
        inverse_squares = (self.max_distance / self._ranges(azimuths, height)) ** 2
        wave = np.mean(inverse_squares * np.exp(2j * np.radians(azimuths)))
        azimuth = float(np.round(np.angle(-wave, deg=True) / 2, 6) % 180)
        major, minor = self._ranges(np.array([azimuth, azimuth + 90]), height).tolist()
        if minor >= (1 - _ROUND) * major:
            azimuth = np.nan
        return Shape(nugget, nugget + partial_sill, major, minor, azimuth)
