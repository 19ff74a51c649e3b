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

    They model the target over `unit`.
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
        wavelets = sum(1e4 + len(grid.mean) ** 2 / 50 for grid in self.grids)
        return wavelets + (self.detail.solver.cost if self.detail else 0)

    def noise_and_detail(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the learned noise, and the detail's prior variance, at points in the box."""
        noise = self.noise(points)
        if self.detail is None:
            return self.error_bars.inflation * noise, np.zeros(len(points))
        white, rest = split_noise(noise, self.detail.nugget)
        white += self.detail.white * rest
        return (
            self.error_bars.inflation * white,
            self.error_bars.inflation * self.detail.variance * rest,
        )

    def prior_variance(self, points: Floats) -> Floats:
        """Return what each level adds to the prior variance, with shape (levels, points)."""
        inside = np.clip(points, 0, self.frame.sides)
        parts = [one.basis.combine(inside, one.variances, squared=True) for one in self.grids]
        return np.mean(parts, axis=0)

    def krige(self, rows: Rows, points: Floats) -> tuple[Floats, Floats]:
        """Return the detail's mean, and the share of its variance that is left."""
        if self.detail is None:
            return np.zeros(len(points)), np.zeros(len(points))
        mean, variance = self.detail.solver.predict(rows.points)
        scale = np.sqrt(split_noise(self.noise(points), self.detail.nugget)[1])
        return scale * mean[:, 0], variance / max(self.detail.variance, 1e-300)

    def _beyond(self, points: Floats, distance: Floats, inside: Floats) -> Floats:
        """Return the variance that the features leave out, given the variance that they have."""
        out = np.zeros(len(points))
        far = np.flatnonzero(distance > 0)
        for grid in self.grids if len(far) else []:
            out[far] += grid.basis.missing_variance(points[far], grid.variances)
        out /= len(self.grids)
        # A calm edge says nothing of what lies a box's length away.
        return out - np.expm1(-(distance**2)) * np.maximum(
            self.error_bars.far_variance - inside - out, 0
        )

    def predict(self, rows: Rows, with_spread: bool = True) -> tuple[Floats, Spread | None]:
        """Predict a batch of rows, in the field's own units."""
        points, distance = self.frame.locate(rows.points)
        terms = self.basis(rows)
        means = np.column_stack([grid.predict(points, terms) for grid in self.grids])
        mean = means.mean(axis=1)
        correction, left = self.krige(rows, points)
        if not with_spread:
            return mean + correction, None
        wavelets = np.mean(
            [
                one.kept_variance(points, terms) + one.left_out_variance(points)
                for one in self.grids
            ],
            axis=0,
        )
        noise, detail = self.noise_and_detail(points)
        beyond = self._beyond(points, distance, wavelets)
        if self.detail:
            pooled = noise / self.error_bars.n_repeats + 1e-300
            share = (pooled + left * detail) / (pooled + detail)
            slopes = np.hstack([one.slope_loadings(points, terms) for one in self.grids])
            slopes *= np.sqrt(np.maximum(1 - share, 0) / len(self.grids))[:, None]
        else:
            slopes = np.empty((len(points), 0))
            share = faded(
                self.error_bars.inflation, wavelets + beyond, noise / self.error_bars.inflation
            )
        return mean + correction, Spread(
            wavelets,
            (means - mean[:, None]) / np.sqrt(len(self.grids)),
            beyond,
            share,
            left * detail,
            slopes,
            noise,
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
        spread = Spread(*map(np.concatenate, zip(*spreads, strict=True)))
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
