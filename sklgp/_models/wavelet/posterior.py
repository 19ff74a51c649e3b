"""The fitted model of one target."""

from dataclasses import dataclass, field

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._data.frame import Frame
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.noise_field import NoiseField
from sklgp._predictive.joint import Correlated, Independent, JointSum, OnRows
from sklgp._predictive.marginals import Marginals
from sklgp._solvers.tiles import TileKriging
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.parallel import Runner, batches

from .detail import Detail, split_noise
from .grid import GridPosterior
from .joint import error_parts
from .learned import ErrorBars
from .spread import Spread, faded

# A solver's means and variances.
Kriged = tuple[Floats, Floats]


@dataclass(frozen=True)
class WaveletPosterior:
    """An ensemble of shifted grids, a noise field, and perhaps a kriged detail.

    They model the target in multiples of `unit`. `places` are points in the box of the `frame`.
    `stationary` kriging takes over beyond the data, or everywhere if no wavelets were kept.
    """

    frame: Frame
    basis: TrendBasis
    unit: float
    grids: list[GridPosterior]
    noise: NoiseField
    detail: Detail | None = None
    error_bars: ErrorBars = field(default_factory=ErrorBars)
    stationary: UniversalKriging | None = None

    @property
    def stand_in(self) -> UniversalKriging | None:
        """The stationary model, if it is all that is left."""
        return None if len(self.grids[0].kept) else self.stationary

    @property
    def tiled_solver(self) -> TileKriging | None:
        solver = self.stand_in.solver if self.stand_in else self.detail and self.detail.predictor
        return solver if isinstance(solver, TileKriging) else None

    def stationary_weights(self, distance: Floats) -> Floats:
        """Return how far kriging has taken over: mostly, by the kept features' spacing outside."""
        if self.stationary is None:
            return np.zeros(len(distance))
        sides = self.frame.extents
        n_kept = len(self.grids[0].kept) / self.frame.n_terms
        return -np.expm1(-(distance**2) * (n_kept / sides.prod()) ** (2 / len(sides)))

    @property
    def cost(self) -> float:
        """A rough count of the multiply-adds for one query."""
        if self.stand_in:
            return self.stand_in.cost
        wavelets = sum(1e4 + len(grid.mean) ** 2 / 50 for grid in self.grids)
        return wavelets + (self.detail.predictor.cost if self.detail else 0)

    def noise_and_detail(self, places: Floats) -> tuple[Floats, Floats]:
        """Return the learned noise, and the detail's prior variance."""
        noise = self.noise(places)
        inflation = self.error_bars.inflation
        if self.detail is None:
            return inflation * noise, np.zeros(len(places))
        white, scaling = split_noise(noise, self.detail.nugget)
        white += self.detail.white * scaling
        return inflation * white, inflation * self.detail.variance * scaling

    def prior_variance(self, places: Floats) -> Floats:
        """Return what each level adds to the prior variance, with shape (levels, places)."""
        inside = np.clip(places, 0, self.frame.sides)
        by_grid = [grid.basis.combine(inside, grid.variances, squared=True) for grid in self.grids]
        return np.mean(by_grid, axis=0)

    def detail_mean(self, places: Floats, kriged: Kriged | None) -> Floats:
        """Return the detail's mean, given what its solver has predicted."""
        if self.detail is None or kriged is None:
            return np.zeros(len(places))
        _, scaling = split_noise(self.noise(places), self.detail.nugget)
        return np.sqrt(scaling) * kriged[0][:, 0]

    def _variance_beyond(self, places: Floats, distance: Floats, wavelets: Floats) -> Floats:
        """Return the variance to add at a `distance` from the data, where the features run out."""
        missing = np.zeros(len(places))
        outside = np.flatnonzero(distance > 0)
        if len(outside) == 0:
            return missing
        for grid in self.grids:
            missing[outside] += grid.basis.missing_variance(places[outside], grid.variances)
        missing /= len(self.grids)
        # A calm edge says nothing of what lies a box's length away.
        shortfall = np.maximum(self.error_bars.far_variance - wavelets - missing, 0)
        remoteness = -np.expm1(-(distance**2))
        return missing + remoteness * shortfall

    def predict(self, rows: Rows, with_spread: bool = True) -> tuple[Floats, Spread | None]:
        """Predict a batch of rows, in multiples of `unit`."""
        kriged = self.detail.predictor.predict(rows.points, with_spread) if self.detail else None
        mean, spread = self.among_wavelets(rows.points, self.basis(rows), kriged, with_spread)
        if self.stationary is None:
            return mean, spread
        weights = self.stationary_weights(self.frame.locate(rows.points)[1])
        outside = np.flatnonzero(weights)
        variance = np.zeros(len(mean))
        loadings = np.zeros((len(mean), self.stationary.trend.root.shape[1]))
        for part in batches(len(outside), self.stationary.cost) if len(outside) else []:
            own = outside[part]
            moments = self.stationary.moments(rows.take(own), with_spread)
            mean[own] = (1 - weights[own]) * mean[own]
            mean[own] += weights[own] * moments.mean[:, 0] / self.unit
            variance[own] = moments.field[:, 0] / self.unit / self.unit
            loadings[own] = moments.loadings / self.unit
        return mean, spread and spread.handed_over(weights, variance, loadings)

    def among_wavelets(
        self, points: Floats, terms: Floats, kriged: Kriged | None, with_spread: bool
    ) -> tuple[Floats, Spread | None]:
        """Predict without the stationary model, given what the detail's solver has predicted."""
        places, distance = self.frame.locate(points)
        n_grids = len(self.grids)
        means = np.column_stack([grid.predict(places, terms) for grid in self.grids])
        mean = means.mean(axis=1)
        detail_mean = self.detail_mean(places, kriged)
        if not with_spread:
            return mean + detail_mean, None

        by_grid = [
            grid.kept_variance(places, terms) + grid.left_out_variance(places)
            for grid in self.grids
        ]
        wavelets = np.mean(by_grid, axis=0)
        beyond = self._variance_beyond(places, distance, wavelets)
        noise, detail = self.noise_and_detail(places)
        unexplained = np.zeros(len(places))
        if self.detail and kriged:
            unexplained = kriged[1] / max(self.detail.variance, 1e-300)
            # The wavelets' errors are in the residuals too, so kriging takes out the same share of
            # them as of a site's residual.
            site_noise = noise / self.error_bars.n_repeats + 1e-300
            share = (site_noise + unexplained * detail) / (site_noise + detail)
            slopes = np.hstack([grid.slope_loadings(places, terms) for grid in self.grids])
            slopes *= np.sqrt(np.maximum(1 - share, 0) / n_grids)[:, None]
        else:
            inflation = self.error_bars.inflation
            share = faded(inflation, wavelets + beyond, noise / inflation)
            slopes = np.empty((len(places), 0))
        return mean + detail_mean, Spread(
            wavelets=wavelets,
            disagreement=(means - mean[:, None]) / np.sqrt(n_grids),
            beyond=beyond,
            share=share,
            detail=unexplained * detail,
            slopes=slopes,
            rough=self.error_bars.roughness * noise,
            stationary=np.zeros(len(places)),
            noise=(1 - self.error_bars.roughness) * noise,
        )

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        if self.stand_in:
            return self.stand_in.marginals(rows, include_noise, with_spread)
        mean, spread = self.predict(rows, with_spread)
        std = np.zeros(len(mean))
        if spread:
            std = np.sqrt(spread.signal() + include_noise * spread.noise)
        return Marginals(self.unit * mean[None, :, None], self.unit * std[None, :, None])

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointSum:
        if self.stand_in:
            return self.stand_in.joint(rows, include_noise, runner)
        tasks = [(rows.take(part),) for part in batches(len(rows.points), self.cost)]
        means, spreads = zip(*runner.stream(self.predict, tasks, "Predicting"), strict=True)
        spread = Spread.join(spreads)
        errors = error_parts(
            self.grids,
            self.detail,
            self.frame,
            rows.points,
            self.basis(rows),
            spread,
            self.unit,
            runner,
        )
        if self.stationary and len(outside := np.flatnonzero(spread.stationary)):
            correlation = self.stationary.solver.error_correlation(rows.points[outside], runner)
            std = self.unit * np.sqrt(spread.stationary[outside, None])
            errors.append(OnRows(outside, Correlated(std, correlation)))
        noise = Independent(self.unit * np.sqrt(include_noise * spread.noise)[:, None])
        return JointSum(self.unit * np.concatenate(means)[:, None], [*errors, noise])
