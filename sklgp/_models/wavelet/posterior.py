"""The fitted model of one target."""

from dataclasses import dataclass, field

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.noise_field import NoiseField
from sklgp._predictive.joint import Independent, JointSum
from sklgp._predictive.marginals import Marginals
from sklgp._utils.parallel import Runner, batches

from .detail import Detail, split_noise
from .frame import Frame
from .grid import GridPosterior
from .joint import error_parts
from .learned import ErrorBars
from .spread import Spread, faded


@dataclass(frozen=True)
class WaveletPosterior:
    """An ensemble of shifted grids, a noise field, and perhaps a kriged detail.

    They model the target in multiples of `unit`. `places` are points in the box of the `frame`.
    """

    frame: Frame
    basis: TrendBasis
    unit: float
    grids: list[GridPosterior]
    noise: NoiseField
    detail: Detail | None = None
    error_bars: ErrorBars = field(default_factory=ErrorBars)

    @property
    def cost(self) -> float:
        """A rough count of the multiply-adds for one query."""
        wavelets = sum(1e4 + len(grid.mean) ** 2 / 50 for grid in self.grids)
        return wavelets + (self.detail.solver.cost if self.detail else 0)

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

    def krige(self, rows: Rows, places: Floats) -> tuple[Floats, Floats]:
        """Return the detail's mean, and the share of its variance that is left."""
        if self.detail is None:
            return np.zeros(len(places)), np.zeros(len(places))
        mean, variance = self.detail.solver.predict(rows.points)
        _, scaling = split_noise(self.noise(places), self.detail.nugget)
        return np.sqrt(scaling) * mean[:, 0], variance / max(self.detail.variance, 1e-300)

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
        places, distance = self.frame.locate(rows.points)
        terms = self.basis(rows)
        n_grids = len(self.grids)
        means = np.column_stack([grid.predict(places, terms) for grid in self.grids])
        mean = means.mean(axis=1)
        detail_mean, unexplained = self.krige(rows, places)
        if not with_spread:
            return mean + detail_mean, None

        by_grid = [
            grid.kept_variance(places, terms) + grid.left_out_variance(places)
            for grid in self.grids
        ]
        wavelets = np.mean(by_grid, axis=0)
        beyond = self._variance_beyond(places, distance, wavelets)
        noise, detail = self.noise_and_detail(places)
        if self.detail:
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
            noise=noise,
        )

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        mean, spread = self.predict(rows, with_spread)
        std = np.zeros(len(mean))
        if spread:
            std = np.sqrt(spread.signal() + include_noise * spread.noise)
        return Marginals(self.unit * mean[None, :, None], self.unit * std[None, :, None])

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointSum:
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
        noise = Independent(self.unit * np.sqrt(include_noise * spread.noise)[:, None])
        return JointSum(self.unit * np.concatenate(means)[:, None], [*errors, noise])
