"""How rows appear to the lattices, and what a fit learns about one target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.columns import Rows
from sklgp._data.frame import Frame
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._estimator.blending import Blend
from sklgp._fitting.plain_kriging import LearnedStationary
from sklgp._mcmc.trees.rules import Rules
from sklgp._solvers.features import NOISE_FLOOR, TREND_VARIANCE
from sklgp._solvers.trend import residual_trend

from .knots import Knots
from .products import upper_products

MAX_COLUMNS = 3
# A column gets fewer cells if y changes more slowly along it, down to this many halvings. One
# that is slower still by far gets none.
_MOST_HALVINGS = 3
_IDLE_HALVINGS = 7
# The finest lattice has up to this many cells for each root of a row, and in all by the dimension.
_CELLS_PER_ROOT = 20
MAX_CELLS = (2**14, 2**14, 2**12)
# In standard deviations. The clip keeps the trend's variance finite.
_FARTHEST = 1e30
# Known noise below this share of the learned one may as well be scaled with it.
_NEGLIGIBLE = 0.01


def _frame(points: Floats, metric: Floats) -> Frame:
    """Lay out the columns along which a kernel of this metric changes most, the fastest first."""
    whole = Frame.around(points)
    if not len(whole.columns):
        return whole
    speeds = np.linalg.norm(np.atleast_2d(metric), axis=0)[whole.columns] * whole.units + 1e-300
    halvings = np.floor(np.log2(speeds.max() / speeds))
    order = np.argsort(halvings, kind="stable")[:MAX_COLUMNS]
    order = order[halvings[order] < _IDLE_HALVINGS]
    sides = 0.5 ** np.minimum(halvings[order], _MOST_HALVINGS)
    return replace(Frame.around(points, whole.columns[order]), sides=sides)


def _n_levels(sides: Floats, n_sites: int, wanted: int | None) -> int:
    most = MAX_CELLS[len(sides) - 1]
    allowed = most if wanted else min(_CELLS_PER_ROOT * np.sqrt(n_sites), most)
    n_levels = 1
    while np.prod(np.ceil(sides * 2**n_levels)) <= allowed:
        n_levels += 1
    if wanted and wanted > n_levels:
        raise ValueError(
            f"n_levels={wanted} is above the limit of {n_levels} for these columns, as the finest "
            f"lattice may have {most:,} cells."
        )
    return wanted or n_levels


class Layout(NamedTuple):
    """The lattices model what the least squares `coefficients` leave, in multiples of `unit`.

    A row's noise is `noise` plus its known noise, in that unit squared. With `learns_noise` there
    is none known, and that level is only a first guess.
    """

    frame: Frame
    n_levels: int
    basis: TrendBasis
    coefficients: Floats
    unit: float
    noise: float
    learns_noise: bool

    @classmethod
    def of(
        cls,
        data: TrainingData,
        stationary: LearnedStationary,
        n_levels: int | None,
        learns_noise: bool,
    ) -> "Layout":
        """Choose the columns and the levels, and guess the noise, from a stationary fit."""
        points = data.rows.points
        covariance = covariance_of_kernel(stationary.kernel, points)
        frame = _frame(points, covariance.metric())
        coefficients, unit = residual_trend(data.table(stationary.basis))
        noise = float(covariance.noise(points[:1])[0]) / unit / unit + NOISE_FLOOR
        return cls(
            frame,
            _n_levels(frame.sides, data.site_labels.max() + 1, n_levels),
            stationary.basis,
            coefficients,
            unit,
            noise,
            learns_noise and data.known_noise.max() <= _NEGLIGIBLE * noise * unit * unit,
        )

    @property
    def knots(self) -> Knots:
        return Knots(self.frame.sides, self.n_levels)

    @property
    def term_precisions(self) -> Floats:
        return np.full(len(self.basis.terms), 1 / TREND_VARIANCE)

    def terms(self, rows: Rows) -> Floats:
        return np.clip(self.basis(rows), -_FARTHEST, _FARTHEST)

    def row_noise(self, data: TrainingData) -> Floats:
        return self.noise + data.known_noise[:, 0] / self.unit / self.unit

    def products(self, data: TrainingData, knots: Knots) -> sparse.csr_array:
        """Return the sums over one target's ordinary rows, each weighed by its noise."""
        terms = self.terms(data.rows)
        residuals = (data.targets[:, 0] - terms @ self.coefficients) / self.unit
        precisions = ~data.is_wild[:, 0] / self.row_noise(data)
        values = np.column_stack([terms, residuals])
        return upper_products(knots, self.frame(data.rows.points), values, precisions)


class KnotDraw(NamedTuple):
    """A tree over the finest lattice's nodes, and each leaf's variance for each level's weights.

    Those and the noise of a row are both multiplied by `scale`.
    """

    rules: Rules
    variances: Floats
    scale: float


class KnotDraws(NamedTuple):
    """One target's kept draws, of which the `best` is the most probable."""

    layout: Layout
    draws: list[KnotDraw]
    best: int
    blend: Blend | None = None
