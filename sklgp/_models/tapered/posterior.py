"""What a tapered fit has learned, and the posterior that follows from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import noise_floor
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.columns import Rows
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.calibration import VarianceModel
from sklgp._fitting.plain_kriging import pooled_sites
from sklgp._predictive.posterior import Moments
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.sparse import SparseKriging
from sklgp._solvers.trend import replicate_contrasts
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.parallel import Runner

from .layout import TaperLayout
from .tapers import Embedding, Neighborhoods

# A query's gap is its distance to this nearest site. That to the very nearest is too erratic.
GAP_COUNT = 5


@dataclass
class TaperedPosterior(UniversalKriging):
    """A taper overstates the variance among the sites. Any `calibration` puts that right."""

    neighborhoods: Neighborhoods | None = None
    calibration: VarianceModel | None = None

    def moments(self, rows: Rows, with_spread: bool = True) -> Moments:
        moments = super().moments(rows, with_spread)
        if not (with_spread and self.calibration and self.neighborhoods):
            return moments
        gaps = self.neighborhoods.reach(self.neighborhoods.embedding(rows.points), GAP_COUNT)
        return moments._replace(field=moments.field * self.calibration(np.log(gaps), 0.0)[:, None])


class Learned(NamedTuple):
    """A kernel, its taper, and the sites that are `inducing` points.

    Without a `layout` nothing is tapered, and the model is the exact GP.
    """

    kernel: Kernel
    basis: TrendBasis
    layout: TaperLayout | None
    inducing: Indices
    calibration: VarianceModel | None = None

    def condition(self, data: TrainingData, runner: Runner) -> TaperedPosterior:
        sites = pooled_sites(self.kernel, self.basis, data)
        points = sites.points
        covariance = covariance_of_kernel(self.kernel, points)
        noise = sites.noise(covariance.noise(points))
        if self.layout is None:
            dense = DenseKriging(covariance, points, sites.values, noise)
            return TaperedPosterior.condition(dense, sites, self.basis, runner)
        tapered = self.layout.over(self.kernel, points)
        solver = SparseKriging(covariance, tapered, sites.values, noise, points[self.inducing])
        posterior = TaperedPosterior.condition(solver, sites, self.basis, runner)
        posterior.neighborhoods = Neighborhoods(Embedding.of(self.layout.metric, points), points)
        posterior.calibration = self.calibration
        return posterior


def log_likelihood(posterior: TaperedPosterior, sites: Sites) -> float:
    """Return the log density of the rows that these sites pool, at the trend's estimate."""
    solver = posterior.solver
    assert isinstance(solver, DenseKriging | SparseKriging)
    total = solver.values[:, 0] @ solver.dual[:, 0] + solver.log_determinant
    total += len(sites) * np.log(2 * np.pi)
    if sites.replicates:
        covariance = solver.covariance
        residuals = sites.less_trend(posterior.trend.coefficients)
        total += sum((rows[:, 0] ** 2).sum() for rows in replicate_contrasts(covariance, residuals))
        own = sites.replicates.sites
        noise: Floats = sites.replicates.known_noise + covariance.noise(sites.points)[own]
        noise = np.maximum(noise, noise_floor(covariance.variance(sites.points))[own])
        total += np.log(2 * np.pi * noise).sum()
        total -= np.log(2 * np.pi * solver.noise[np.unique(own)]).sum()
    return float(-total / 2)
