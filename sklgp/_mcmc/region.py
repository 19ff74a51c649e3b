"""The model within one region of a partition: a linear trend, a Gaussian process and noise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.scales import Stretches
from sklgp._data.sites import Sites
from sklgp._data.training import DEFAULT_ALPHA
from sklgp._solvers.trend import in_chunks, least_squares

from .grouping import Grouping
from .priors import Priors
from .region_kernel import RegionKernel

# The least noise, relative to a region's variance. A conjugate region cannot hold known noise,
# so this stands in for the default alpha. It lies above the core's floor.
NOISE_FLOOR = DEFAULT_ALPHA
# In ranges of the training data. The clip keeps a linear trend's variance finite.
_FARTHEST = 1e30
# With fewer rows to each term, least squares leaves too little of y.
ROWS_PER_TERM = 10
# The priors and the noise floor suit a trend of up to this many times the std of what it leaves.
_STEEPEST = 100
# Of an exact trend this share stays, or the regions would model rounding errors.
_LEAST_TREND_LEFT = 1e-6


class RegionColumns(NamedTuple):
    """The columns of a region's model. Each is centred, and the trend sees a width of 2.

    The correlation sees it in `length_units`: its occupied range, or one unit if it is isotropic.
    """

    columns: Indices
    centers: Floats
    ranges: Floats
    length_units: Floats
    has_slopes: bool

    @classmethod
    def from_table(
        cls, table: Floats, columns: Indices, isotropic: bool, has_slopes: bool
    ) -> "RegionColumns":
        """Measure some of a table's columns, all of which vary."""
        ranges = np.ptp(table[:, columns], axis=0)
        stretches = [Stretches.of(table[:, column]) for column in columns]
        spans = np.array([one.length for one in stretches])
        units = np.full(len(spans), spans.max(initial=0)) if isotropic else spans
        # The middle of the whole range could be so far off that the rows all round to one place.
        medians = np.quantile(table[:, columns], 0.5, axis=0, method="lower")
        centers = np.array(list(map(Stretches.middle_around, stretches, medians)))
        return cls(columns, centers, ranges, units, has_slopes)

    def _offsets(self, table: Floats) -> Floats:
        limit = _FARTHEST * self.ranges
        return np.clip(table.take(self.columns, axis=1) - self.centers, -limit, limit)

    def points(self, table: Floats) -> Floats:
        """Return the correlation's inputs."""
        return self._offsets(table) / self.length_units

    def basis(self, table: Floats) -> Floats:
        """Return the trend's terms, the constant first."""
        slopes = [2 * self._offsets(table) / self.ranges] if self.has_slopes else []
        return np.column_stack([np.ones(len(table)), *slopes])


def steep_trend(columns: RegionColumns, table: Floats, y: Floats) -> Floats | None:
    """Return as much of the least squares trend as would dwarf all that it leaves."""
    terms = columns.basis(table)
    if not columns.has_slopes or len(y) <= ROWS_PER_TERM * terms.shape[1]:
        return None
    coefficients = least_squares(in_chunks(np.column_stack([y, terms])), 1).coefficients[:, 0]
    trend = terms @ coefficients
    allowed = max(_STEEPEST * (y - trend).std(), _LEAST_TREND_LEFT * trend.std())
    return coefficients * (1 - allowed / trend.std()) if trend.std() > allowed else None


class RegionUnits(NamedTuple):
    """How the rows appear to every region. y is in multiples of `unit`.

    `fixed_noise` is the noise that the user has set in place of a learned one, in those units.
    With `single_index`, the correlation sees one weighted sum of the columns. The regions model
    what is left by any `steep_trend`, which has a coefficient for each of the columns' terms.
    """

    columns: RegionColumns
    unit: float
    fixed_noise: float
    single_index: bool
    steep_trend: Floats | None = None

    def baseline(self, table: Floats) -> Floats:
        """Return the steep trend at some rows, in the target's units."""
        if self.steep_trend is None:
            return np.zeros(len(table))
        return self.columns.basis(table) @ self.steep_trend

    def sites(self, table: Floats, y: Floats, known_noise: Floats) -> Sites:
        """Return training rows in these units. Their known noise includes the fixed one."""
        known = known_noise / self.unit / self.unit + self.fixed_noise
        # A linear region divides by it, and a sampled variance may multiply it by 1e43.
        known = np.clip(known, NOISE_FLOOR / 100, 1e100)
        targets = (y / self.unit)[:, None]
        return Sites.of_rows(self.columns.points(table), targets, known, self.columns.basis(table))


@dataclass(frozen=True, kw_only=True)
class RegionProblem:
    """One target's rows and priors, as `Evidence` reads them. `values` has the terms, then y.

    In a `conjugate` problem each region's noise is a multiple of its variance, which is
    integrated out, and `known_noise` is not read. Otherwise the variance is sampled. A region adds
    the mean of its rows' `squared_misses` to its squared errors.
    """

    points: Floats
    values: Floats
    known_noise: Floats
    squared_misses: Floats
    grouping: Grouping
    max_exact: int
    kernel: RegionKernel
    priors: Priors
    conjugate: bool
    learns_noise: bool
    noise_floor: float = NOISE_FLOOR


class RegionFits(NamedTuple):
    """The posterior of each region, given its parameters.

    `factors` multiply the columns before the correlation sees them. In units of the variance, a
    row's noise is `own_noise` plus `per_known_noise` times its known noise.
    """

    triangles: Floats
    factors: Floats
    counts: Floats
    variances: Floats
    own_noise: Floats
    per_known_noise: Floats
