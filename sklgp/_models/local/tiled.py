"""Prediction from tiles, where the blend and its calibration are continuous too."""

from functools import cached_property, partial

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows
from sklgp._predictive.posterior import Moments
from sklgp._solvers.tiles import TileKriging
from sklgp._solvers.tiling import NEARBY_WEIGHT, Plan, surroundings

from .calibration import ReplicatedNoise, Surroundings, gaps_and_roughness
from .field import Field
from .local_fit import Kriged, LocalEstimates
from .posterior import Learned, LocalPosterior

# Replicates of this total weight set a variance to about a tenth. The weight of the sites that hold
# them must exceed 1, or a query would see its nearest alone.
_ENOUGH_DEGREES = 100
_LEAST_NOISE_WEIGHT = 2.0


class TiledPosterior(LocalPosterior):
    """A blend of kernels over the leading one's tiles."""

    leader: TileKriging
    _solvers: list[TileKriging]  # type: ignore[assignment]

    @property
    def cost(self) -> float:
        return sum(solver.cost for solver in self._solvers)

    @property
    def tiled_solver(self) -> TileKriging:
        return self.leader

    def neighbors(self, queries: Floats) -> Indices:
        return self.leader.neighbors(queries)

    def _plans(self, queries: Floats, directions: Floats) -> tuple[Plan, Plan, Floats]:
        plan = self.leader.tiling.plan(queries)
        return plan, plan, self.leader.tiling.weight_slopes(plan, queries, directions)

    @cached_property
    def _noise_weight(self) -> float:
        """The sites that set a query's noise. With more replicates, fewer and nearer ones do."""
        assert self.replicates
        wanted = _ENOUGH_DEGREES / max(self.replicates.degrees.mean(), 1)
        return float(np.clip(wanted, _LEAST_NOISE_WEIGHT, NEARBY_WEIGHT))

    def _surroundings(self, queries: Floats, plan: Plan, errors: Floats | None) -> Surroundings:
        """Measure the gaps and, given the errors of the designs' sites, all that sets a spread."""
        around = partial(surroundings, self.leader.search, self.sites.points, queries, plan)
        if errors is None:
            gaps, _ = around(np.empty((*plan.designs.shape, 0)))
            return Surroundings(np.log(gaps + 1e-300))
        gaps, roughness = gaps_and_roughness(self.leader, queries, plan, errors)
        sums = None
        if self.replicates:
            amounts = np.stack([column[plan.designs] for column in self.replicates], axis=2)
            sums = ReplicatedNoise(*self._noise_weight * around(amounts, self._noise_weight)[1].T)
        return Surroundings(np.log(gaps + 1e-300), roughness, sums)

    def _predict(self, rows: Rows, with_spread: bool) -> tuple[Moments, LocalEstimates]:
        queries = rows.points
        plan = self.leader.tiling.plan(queries)
        errors = np.zeros(plan.designs.shape) if with_spread and self.calibration else None
        parts = []
        for solver in self._solvers:
            own_errors = errors if solver is self.leader else None
            mean, field = solver.krige_tiles(queries, plan, with_spread, own_errors)
            parts.append(Kriged(mean, field[:, None], solver.covariance.noise(queries)[:, None]))
        kriged = parts[0]
        factors = np.ones((1, 1))
        if self.calibration and (with_spread or len(parts) > 1):
            around = self._surroundings(queries, plan, errors)
            kriged, factors = self.calibration.apply(parts, around, with_spread)
        return self.with_trend(rows, *kriged), LocalEstimates(np.ones(queries.shape), factors)


def posterior_of(
    learned: Learned, field: Field, earlier: LocalPosterior | None = None
) -> LocalPosterior:
    """Return the posterior that suits the design, given what the trend leaves."""
    kind = TiledPosterior if learned.design.method == "tiles" else LocalPosterior
    return kind(learned, field, earlier)
