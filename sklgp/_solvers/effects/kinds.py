"""The kinds of effect, as a fit learns them. Their fields are part of the saved format."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows
from sklgp._data.tracks import Tracks
from sklgp._data.trend_basis import TrendBasis

# In standard deviations of the training rows. Further out, a drift or a slope holds its last value.
_REACH = 10.0


class Axis(NamedTuple):
    """One column, counted through the points and then the covariates, and its standard units."""

    column: int
    center: float
    scale: float

    @classmethod
    def of(cls, rows: Rows, column: int) -> "Axis":
        values = cls(column, 0.0, 1.0).offsets(rows)
        return cls(column, float(values.mean()), float(values.std()))

    def offsets(self, rows: Rows) -> Floats:
        """Return each row's standardised value, however far out it is."""
        place = self.column - rows.points.shape[1]
        values = rows.points[:, self.column] if place < 0 else rows.covariates[:, place]
        return (values - self.center) / self.scale

    def __call__(self, rows: Rows) -> Floats:
        return np.clip(self.offsets(rows), -_REACH, _REACH)


class Levels(NamedTuple):
    """A coefficient for each distinct row of some `columns` of the points, or for each track.

    The `kernel` is their prior covariance, and its noise is the part that each has to itself. With
    a `slope`, they multiply that column.
    """

    columns: Indices
    kernel: Kernel
    slope: Axis | None = None
    tracks: Tracks | None = None

    def keys(self, rows: Rows) -> Floats:
        """Return what identifies each row's level. A row that is on no track gets -1."""
        points = np.ascontiguousarray(rows.points[:, self.columns])
        return self.tracks.labels_of(points)[:, None].astype(np.float64) if self.tracks else points

    def factors(self, rows: Rows) -> Floats:
        return self.slope(rows) if self.slope else np.ones(len(rows.points))


class Cycle(NamedTuple):
    """Harmonics of one frequency, the same times the column, and a quadratic drift in it.

    The second kind let the cycle grow, and carry the doubt about its frequency. `frequency` is in
    cycles per standard deviation of the column. Each coefficient has its entry of `variances`.
    """

    axis: Axis
    frequency: float
    variances: Floats

    @property
    def n_harmonics(self) -> int:
        return (len(self.variances) - 2) // 4

    @property
    def period(self) -> float:
        return self.axis.scale / self.frequency

    def features(self, rows: Rows) -> Floats:
        """Return a column for each coefficient."""
        turns = self.frequency * self.axis.offsets(rows) % 1
        angles = 2 * np.pi * np.outer(turns, np.arange(1, self.n_harmonics + 1))
        waves = np.hstack([np.cos(angles), np.sin(angles)])
        places = self.axis(rows)[:, None]
        return np.hstack([waves, places * waves, places, places**2 - 1])


class Effects(NamedTuple):
    """One target's effects, beside a field of this `kernel` and a trend.

    With `is_exact`, that field's precision is the dense one.
    """

    levels: list[Levels]
    cycles: list[Cycle]
    kernel: Kernel
    basis: TrendBasis
    is_exact: bool = False
