"""How rows appear to the clusters, and what a fit learns about one target."""

from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import SPHERE_DIMS, Rows
from sklgp._data.frame import Frame
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._estimator.blending import Blend
from sklgp._solvers.trend import residual_trend

from .problem import ClusterProblem, ClusterState

# In standard deviations. The clip keeps a regression's variance finite.
_FARTHEST = 1e30
# A row with more noise than this counts for nothing.
_LARGEST_NOISE = 1e100


class ClusterOptions(NamedTuple):
    """An estimator's checked parameters, named as in `ProductPartitionRegressor`."""

    cohesion: str
    concentration: float
    cohesion_scale: float
    joint: bool
    learns_noise: bool


class ClusterView(NamedTuple):
    """Places are those in a `frame`, less `centers` and over `scales`.

    The clusters model what the least squares `coefficients` leave, in multiples of `unit`.
    """

    frame: Frame
    centers: Floats
    scales: Floats
    basis: TrendBasis
    coefficients: Floats
    unit: float
    options: ClusterOptions

    @classmethod
    def of(cls, data: TrainingData, basis: TrendBasis, options: ClusterOptions) -> "ClusterView":
        """Measure one target's ordinary rows."""
        data = data.take(np.flatnonzero(~data.is_wild[:, 0]))
        frame = Frame.around(data.rows.points)
        places = frame(data.rows.points)
        scales = places.std(axis=0) if len(frame.columns) else np.ones(1)
        if data.on_sphere and (on_sphere := np.flatnonzero(frame.columns < SPHERE_DIMS)).size:
            # The sphere's three columns hold two directions, in one unit.
            units = frame.units[on_sphere]
            scales[on_sphere] = np.linalg.norm(scales[on_sphere] * units) / np.sqrt(2) / units
        coefficients, unit = residual_trend(data.table(basis))
        scales *= options.cohesion_scale
        return cls(frame, places.mean(axis=0), scales, basis, coefficients, unit, options)

    def terms(self, rows: Rows) -> Floats:
        return np.clip(self.basis(rows), -_FARTHEST, _FARTHEST, order="C")

    def features(self, rows: Rows, terms: Floats) -> Floats:
        """Return the standardised places and, in the joint model, covariates."""
        places = (self.frame(rows.points) - self.centers) / self.scales
        if not self.options.joint:
            return places
        first_covariate = len(self.basis.centers) - rows.covariates.shape[1]
        return np.column_stack([places, terms[:, self.basis.terms[:, 1] > first_covariate]]).copy()

    def problem(self, data: TrainingData, order: Indices) -> ClusterProblem:
        """Return the problem of some of the rows."""
        rows = data.rows.take(order)
        terms = self.terms(rows)
        return ClusterProblem(
            features=self.features(rows, terms),
            n_spatial=len(self.centers),
            terms=terms,
            y=(data.targets[order, 0] - terms @ self.coefficients) / self.unit,
            known_noise=np.minimum(data.known_noise[order, 0] / self.unit**2, _LARGEST_NOISE),
            cohesion=self.options.cohesion,
            concentration=self.options.concentration,
            learns_noise=self.options.learns_noise,
        )


class ClusterDraws(NamedTuple):
    """One target's kept draws, whose labels are those of its ordinary rows, and the `typical` one.

    The clusters raise the mean leave-one-out log density by `gain`.
    """

    view: ClusterView
    draws: list[ClusterState]
    typical: int
    gain: float
    blend: Blend | None = None
