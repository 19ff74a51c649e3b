"""Universal kriging: any solver's field, plus a trend whose coefficients have a flat prior."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows, Tangents
from sklgp._data.sites import Sites
from sklgp._data.trend_basis import TrendBasis
from sklgp._predictive.joint import JointSum
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.posterior import Moments, Slopes
from sklgp._utils.parallel import Runner, batches

from .dense import DenseKriging
from .slopes import dense_slopes
from .solver import Solver
from .trend import Trend, fit_trend


@dataclass
class UniversalKriging:
    """The posterior of targets that share a solver, whose values are residuals and then terms.

    With k the kriging weights of a query, f its terms and F those of the sites, the mean is
    k' (y - F b) + f' b. The doubt about b enters through f - F' k (Cressie, 1993, section 3.4).
    """

    solver: Solver
    basis: TrendBasis
    trend: Trend

    @classmethod
    def condition(cls, solver: Solver, sites: Sites, basis: TrendBasis, runner: Runner) -> Self:
        """Fit the trend, and take it off a solver whose values are those of the sites."""
        trend = fit_trend(solver, sites, runner, basis.intercept_std)
        solver.subtract_trend(trend.coefficients)
        return cls(solver, basis, trend)

    @property
    def n_targets(self) -> int:
        return int(self.trend.coefficients.shape[1])

    @property
    def cost(self) -> float:
        return self.solver.cost

    @property
    def degrees(self) -> float:
        """The degrees of freedom of the predictive distribution."""
        return np.inf

    def with_trend(self, rows: Rows, kriged: Floats, field: Floats, noise: Floats) -> Moments:
        """Return the moments at some rows, given the kriged residuals and terms there."""
        terms = self.basis(rows)
        mean = kriged[:, : self.n_targets] + terms @ self.trend.coefficients
        loadings = (terms - kriged[:, self.n_targets :]) @ self.trend.root
        return Moments(mean, field, noise, loadings)

    def moments(self, rows: Rows, with_spread: bool = True) -> Moments:
        """Predict a batch of rows. Without spread, only the mean is meaningful."""
        kriged, field = self.solver.predict(rows.points, with_spread)
        noise = self.solver.covariance.noise(rows.points) if with_spread else field
        return self.with_trend(rows, kriged, field[:, None], noise[:, None])

    def slopes_with_trend(
        self, rows: Rows, tangents: Tangents, kriged: Floats, variances: Floats
    ) -> Slopes:
        """Do as `with_trend`, given the slopes of the kriged residuals and terms."""
        terms = self.basis.slopes(rows, tangents)
        mean = kriged[..., : self.n_targets] + terms @ self.trend.coefficients
        loadings = (terms - kriged[..., self.n_targets :]) @ self.trend.root
        variances = variances[..., : self.n_targets] + (loadings**2).sum(axis=2, keepdims=True)
        return Slopes(mean[None], np.broadcast_to(variances, mean.shape))

    def slopes(self, rows: Rows, tangents: Tangents) -> Slopes:
        """Differentiate the prediction at a batch of rows."""
        assert isinstance(self.solver, DenseKriging)
        _, *kriged = dense_slopes(self.solver, rows.points, tangents.points)
        return self.slopes_with_trend(rows, tangents, *kriged)

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        moments = self.moments(rows, with_spread)
        return Marginals(moments.mean[None], moments.std(include_noise)[None], self.degrees)

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointSum:
        tasks = [(rows.take(part),) for part in batches(len(rows.points), self.cost)]
        moments = Moments(*runner.concatenate(self.moments, tasks, "Predicting"))
        correlation = self.solver.error_correlation(rows.points, runner)
        return JointSum(moments.mean, [moments.errors(correlation, include_noise, self.degrees)])
