"""What a Fourier fit has learned, and the posterior that follows from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.columns import Rows
from sklgp._data.labels import label_rows
from sklgp._data.training import TrainingData
from sklgp._estimator.reporting import Estimates
from sklgp._fitting.plain_kriging import LearnedStationary
from sklgp._predictive.correlation import SameWithinSites
from sklgp._predictive.joint import Correlated, Independent, JointSum, LowRank, OnRows, Part
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.posterior import Moments
from sklgp._solvers.features import NOISE_FLOOR
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.parallel import Runner, batches

from .bound import WaveSums
from .errors import WaveErrors
from .spectrum import feature_variances
from .waves import Waves


class Learned(NamedTuple):
    """Plain kriging, and any waves that stand for its kernel among the data.

    What they leave out `is_noise` as in `WaveSums`.
    """

    stationary: LearnedStationary
    waves: Waves | None
    is_noise: bool = False

    def condition(
        self, data: TrainingData, runner: Runner
    ) -> "FourierPosterior | UniversalKriging":
        if self.waves is None:
            return self.stationary.condition(data)
        rows = data.table(self.stationary.basis)
        white = covariance_of_kernel(self.stationary.kernel, rows.points).noise(rows.points[:1])[0]
        sums = replace(WaveSums.of(self.waves, rows, white, runner), is_noise=self.is_noise)
        return FourierPosterior(self.stationary, sums, data)


@dataclass(frozen=True)
class _Prediction:
    """Each row's mean and noise, and the independent parts of its error.

    Those are the variances of the `waves`, of what they leave out and of `kriging`, and the
    trends' `loadings`.
    """

    mean: Floats
    noise: Floats
    waves: Floats
    left_out: Floats
    kriging: Floats
    loadings: Floats


class FourierPosterior:
    """The waves within the data's box. They repeat beyond it, so kriging takes over there."""

    def __init__(self, stationary: LearnedStationary, sums: WaveSums, data: TrainingData) -> None:
        self.stationary = stationary
        self._data = data
        self.waves = waves = sums.waves
        points = data.rows.points
        covariance = covariance_of_kernel(stationary.kernel, points)
        assert isinstance(covariance, NativeCovariance)
        self.covariance = covariance
        self._box = np.array([[column.min(), column.max()] for column in points.T]).T
        self.unit = sums.unit
        self.sums = sums
        solution = sums.solve(sums.log_parameters(covariance, waves))
        self.left_out = float(feature_variances(covariance, waves)[-1])
        # The root is upper triangular. So the field's own errors come first, and then the trend's.
        size = waves.size
        self._root = sums.unit * solution.root[:size, :size]
        columns = sums.unit * np.column_stack([solution.mean, solution.root[:, size:]])
        self._of_terms = columns[size:]
        self._of_waves = waves.linear_form(columns[:size])
        self._variance = waves.quadratic_form(self._root @ self._root.T)

    def bound(self) -> float:
        sums = replace(self.sums, is_noise=False)
        return sums.solve(sums.log_parameters(self.covariance, self.waves)).bound

    @cached_property
    def kriging(self) -> UniversalKriging:
        return self.stationary.condition(self._data)

    @property
    def cost(self) -> float:
        return 2000 + self._variance.size + self._of_waves.size

    def estimates(self, n_covariates: int) -> Estimates:
        raw = self.stationary.basis.to_raw_covariates(n_covariates) @ self._of_terms
        noise, floor = np.array([[self.covariance.white], [NOISE_FLOOR * self.unit * self.unit]])
        return Estimates(noise, floor, raw[None, :, 0], np.linalg.norm(raw[None, :, 1:], axis=2))

    def moments(self, rows: Rows, with_spread: bool = True) -> Moments:
        """Predict from the waves alone, without the variance that they leave out."""
        phases = self.waves.phases(np.clip(rows.points, *self._reach))
        count = len(self._of_waves) if with_spread else 1
        columns = self.waves.table.evaluate(phases, self._of_waves[:count])
        columns += self.stationary.basis(rows) @ self._of_terms[:, :count]
        field = np.zeros((len(phases), 1))
        if with_spread:
            field = np.maximum(self.waves.wide_table.evaluate(phases, self._variance), 1e-300)
        return Moments(
            columns[:, :1], field, self.covariance.noise(phases)[:, None], columns[:, 1:]
        )

    @cached_property
    def _reach(self) -> Floats:
        """Corners beyond which the waves count for nothing, and might overflow."""
        reach = self._box.copy()
        reach[:, self.waves.columns] += np.outer([-1, 1], self.waves.periods)
        return reach

    def _kriging_weights(self, points: Floats) -> Floats:
        """Return how far kriging has taken over: wholly, one length scale from the box."""
        metric = self.covariance.metric()
        with np.errstate(over="ignore", invalid="ignore"):
            beyond = points - np.clip(points, *self._box)
            steps = beyond * metric if metric.ndim == 1 else beyond @ metric.T
            distances = np.fmin(np.linalg.norm(steps, axis=1), 1)
        return distances**2 * (3 - 2 * distances)

    def _predict(self, rows: Rows, with_spread: bool = True) -> _Prediction:
        mean, field, noise, loadings = self.moments(rows, with_spread)
        weights = self._kriging_weights(rows.points)[:, None]
        own = 1 - weights
        mean = own * mean
        kriging = np.zeros(mean.shape)
        kriged_loadings = np.zeros((len(mean), self.stationary.trend.root.shape[1]))
        outside = np.flatnonzero(weights)
        for part in batches(len(outside), self.kriging.cost) if len(outside) else []:
            beyond = outside[part]
            found = self.kriging.moments(rows.take(beyond), with_spread)
            mean[beyond] += weights[beyond] * found.mean
            kriging[beyond] = weights[beyond] * found.field
            kriged_loadings[beyond] = np.sqrt(weights[beyond]) * found.loadings
        loadings = np.hstack([np.sqrt(own) * loadings, kriged_loadings])
        return _Prediction(mean, noise, own * field, own * self.left_out, kriging, loadings)

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        found = self._predict(rows, with_spread)
        field = found.waves + found.left_out + found.kriging
        std = Moments(found.mean, field, found.noise, found.loadings).std(include_noise)
        return Marginals(found.mean[None], std[None])

    def _joint_columns(self, rows: Rows) -> list[Floats]:
        return [*vars(self._predict(rows)).values(), self.moments(rows).field]

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointSum:
        tasks = [(rows.take(part),) for part in batches(len(rows.points), self.cost)]
        *columns, field = runner.concatenate(self._joint_columns, tasks, "Predicting")
        found = _Prediction(*columns)
        points = np.clip(rows.points, *self._reach)
        errors = WaveErrors(self.waves, self._root, points, np.sqrt(field[:, 0]))
        parts: list[Part] = [
            Correlated(np.sqrt(found.waves), errors),
            Correlated(np.sqrt(found.left_out), SameWithinSites(label_rows(rows.points))),
            LowRank(found.loadings),
        ]
        if len(outside := np.flatnonzero(found.kriging)):
            correlation = self.kriging.solver.error_correlation(rows.points[outside], runner)
            parts.append(OnRows(outside, Correlated(np.sqrt(found.kriging[outside]), correlation)))
        return JointSum(found.mean, [*parts, Independent(np.sqrt(include_noise * found.noise))])
