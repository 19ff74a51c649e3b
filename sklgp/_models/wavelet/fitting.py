"""The steps that turn training rows into a fitted field."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows
from sklgp._fitting.noise_field import LOG_LIMITS, NOISE_FLOOR, NoiseField, Residuals
from sklgp._fitting.optimize import Optimizer, Optimum
from sklgp._solvers.features import Batch, Objective, Sums, split_batches
from sklgp._utils.parallel import Runner

from . import sizes
from .calibration import calibrated
from .field import Field
from .member import Member
from .prior import N_GLOBAL, Prior, typical_theta
from .problem import MAX_SAMPLE, Problem
from .replicates import Replicates, replicate_groups, starting_noise
from .second_stage import SecondStage

_N_ROUNDS = 3
_ROUND_STEPS = 20
_FINAL_STEPS = 5
_STARTING_NOISE = 0.1
_N_PROBES = 2000
# Nodes of the two fields, per root of the number of sites.
_AMPLITUDE_NODES = 1.5
_NOISE_NODES = 3.0


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, as a fit needs them."""

    kernel: Kernel | None
    taps: Floats
    n_inducing: int | None
    n_levels: int | None
    n_shifts: int
    heteroscedastic: bool
    kriges_detail: bool
    is_centered: bool
    optimizer: Optimizer
    runner: Runner


class Fit(NamedTuple):
    """A field, its members' average bound, whether a user's kernel converged, and the outliers."""

    field: Field
    bound: float
    converged: bool
    is_outlier: Floats


def _residuals(member: Member, points: Floats, columns: Floats) -> Floats:
    """Return the rows' errors, the variance left out there, and that of their fitted values."""
    terms = columns[:, :-1]
    target = columns[:, -1]
    errors = target - member.predict(points, terms)
    return np.array([errors, member.left_out_variance(points), member.kept_variance(points, terms)])


def _search(
    optimizer: Optimizer, objective: Objective, theta: Floats, noise_range: Floats, n_steps: int
) -> Optimum:
    start = np.append(theta, 0)
    bounds = np.vstack([np.tile([-np.inf, np.inf], (len(theta), 1)), noise_range])
    least_gain = 0.1 + 1e-4 * objective.sums.n_rows
    curvature = objective.curvature(start)
    return optimizer.run_whitened(objective, start, bounds, curvature, least_gain, n_steps)


def _member(objective: Objective, parameters: Floats) -> Member:
    variances, solution = objective.solution(parameters)
    basis = objective.prior.basis
    kept = objective.sums.kept
    return Member(basis, variances, kept, solution.mean, solution.root)


def _finish(
    optimizer: Optimizer, objective: Objective, theta: Floats
) -> tuple[Member, float, float]:
    """Adapt the variances to one grid and all the rows, under the final noise."""
    end = _search(optimizer, objective, theta, np.zeros(2), _FINAL_STEPS).theta
    solution = objective.solution(end)[1]
    return _member(objective, end), solution.bound, solution.degrees


class FieldFitter:
    """Fits one target."""

    def __init__(
        self,
        settings: Settings,
        rows: Rows,
        target: Floats,
        known_noise: Floats,
        rng: np.random.Generator,
    ) -> None:
        self.settings = settings
        self.rng = rng
        self.runner = settings.runner
        outlier_search = (settings.optimizer, self.runner) if settings.kernel is None else None
        self.problem = problem = Problem(
            rows, target, known_noise, settings.is_centered, outlier_search, rng
        )
        frame = problem.frame
        n_sites = problem.n_sites
        self.n_inducing = settings.n_inducing or sizes.default_inducing(
            frame, n_sites, settings.kriges_detail
        )
        n_levels = settings.n_levels or sizes.default_levels(
            settings.taps, frame, n_sites, self.n_inducing
        )
        bases = sizes.shifted_bases(settings.taps, frame, n_levels, settings.n_shifts, rng)
        sizes.check_memory(bases, self.n_inducing + len(problem.trend.terms))
        root = np.sqrt(min(n_sites, MAX_SAMPLE))
        amplitude = frame.lattice(_AMPLITUDE_NODES * root)
        noise = frame.lattice(_NOISE_NODES * root)
        self.priors = [Prior(basis, amplitude) for basis in bases]
        self.theta = typical_theta(amplitude)

        # Replicates have this share of the noise in common.
        self.groups = problem.sites
        self.common = 0.0
        variance = _STARTING_NOISE
        if settings.kriges_detail:
            groups = replicate_groups(problem.points, problem.sites, problem.sample)
            if groups is not None:
                self.groups = groups
                variance, self.common = starting_noise(groups, problem.detrended, variance)
        self.noise = NoiseField(noise, np.log(variance), np.zeros(noise.size))

    def _replicates(self, rows: Indices) -> Replicates:
        known = self.problem.known_noise[rows]
        noise = self.noise(self.problem.points[rows])
        return Replicates(self.groups[rows], known, noise, self.common)

    def _batches(self, parts: list[Indices]) -> list[Batch]:
        """Return the rows, weighted by the present noise."""
        rows = np.concatenate(parts)
        points = self.problem.points[rows]
        columns = self.problem.columns[rows]
        if self.common:
            columns, precisions = self._replicates(rows).decorrelate(columns)
        else:
            precisions = 1 / (self.problem.known_noise[rows] + self.noise(points))
        edges = np.cumsum([len(part) for part in parts])[:-1]
        return list(map(Batch, *(np.split(one, edges) for one in (points, columns, precisions))))

    def _objective(self, prior: Prior, rows: list[Batch]) -> Objective:
        sums = Sums.accumulate(
            prior.basis, prior.variances(self.theta), self.n_inducing, rows, self.runner
        )
        return Objective(prior, sums, self.noise.level)

    def _random_starts(self) -> list[Floats]:
        """Draw the restarts, which go to the user's kernel if there is one."""
        optimizer = self.settings.optimizer
        if self.settings.kernel is not None:
            return []
        around = self.theta[:N_GLOBAL, None] + [-1.5, 1.5]
        return [
            np.append(start, self.theta[N_GLOBAL:])
            for start in optimizer.restarts(around, deepcopy(self.rng))
        ]

    def _round(self, prior: Prior, parts: list[Indices], starts: list[Floats]) -> bool:
        """Choose features, fit their variances and the noise's level, then `_refit_noise`."""
        rows = self._batches(parts)
        objective = self._objective(prior, rows)
        typical = np.log(np.median(np.concatenate([1 / batch.precisions for batch in rows])))
        noise_range = np.clip(
            [np.log(NOISE_FLOOR), LOG_LIMITS[1]] - typical, [-np.inf, 0], [0, np.inf]
        )
        tasks: list[tuple] = [
            (self.settings.optimizer, objective, start, noise_range, _ROUND_STEPS)
            for start in starts
        ]
        ends = self.runner.map(_search, tasks, "Fitting variances")
        best = min(ends, key=lambda end: end.loss).theta
        self.theta = best[:-1]
        member = _member(objective, best)

        tasks = [(member, self.problem.points[part], self.problem.columns[part]) for part in parts]
        errors, left_out, fitted = np.hstack(
            self.runner.map(_residuals, tasks, "Fitting the noise")
        )
        return self._refit_noise(np.concatenate(parts), errors, left_out, fitted / np.exp(best[-1]))

    def _refit_noise(self, rows: Indices, errors: Floats, left_out: Floats, fitted: Floats) -> bool:
        """Refit the noise and its common share. Say whether that share is more than chance."""
        points = self.problem.points[rows]
        known = self.problem.known_noise[rows]
        replicates = self._replicates(rows) if self.common else None
        worth = replicates.worth() if replicates else 1.0
        degrees = np.clip(1 - fitted / (known + self.noise(points)), 1e-3, 1)
        residuals = Residuals(worth * (errors**2 + left_out), worth * degrees, known)
        self.noise = self.noise.refit(points, residuals, self.settings.heteroscedastic)
        if replicates is None:
            return False
        split = replicates.split(errors, fitted, self.noise(points))
        self.noise = replace(self.noise, level=self.noise.level + split.log_factor)
        self.common = split.common
        return not split.is_chance

    def _fit_members(self) -> tuple[list[Member], float, float]:
        """Return the members, their average bound, and their effective number of coefficients."""
        points = self.problem.points
        sample = self.problem.sample
        parts = [sample[rows] for rows in split_batches(points[sample])]
        for index in range(_N_ROUNDS):
            starts = [self.theta] + (self._random_starts() if index == 0 else [])
            has_common_noise = self._round(self.priors[index % len(self.priors)], parts, starts)
        self.common *= has_common_noise

        rows = self._batches(split_batches(points))
        tasks = [
            (self.settings.optimizer, self._objective(prior, rows), self.theta)
            for prior in self.priors
        ]
        members, bounds, degrees = zip(
            *self.runner.map(_finish, tasks, "Fitting grids"), strict=True
        )
        bound = np.mean(bounds) - len(points) * np.log(self.problem.unit)
        if self.common:
            bound += self._replicates(np.arange(len(points))).log_jacobian()
        return list(members), float(bound), float(np.mean(degrees))

    def fit(self) -> Fit:
        """Learn the fields on one grid after another, then fit every grid and the detail."""
        settings = self.settings
        problem = self.problem
        converged = True
        members, bound, degrees = self._fit_members()
        field = Field(
            problem.frame, problem.trend, problem.center, problem.unit, members, self.noise, None
        )
        if settings.kriges_detail:
            stage = SecondStage(problem, settings.optimizer, self.runner)
            if settings.kernel is not None:
                field, converged = stage.fit_given(field, degrees, settings.kernel, self.rng)
            else:
                nodes = self.theta[N_GLOBAL:].reshape(problem.frame.n_terms, -1)
                amplitudes = np.exp(nodes.mean(axis=1) / 2)
                field = stage.fit_default(field, degrees, amplitudes, self.common)
        probes = problem.sample[:: -(-len(problem.sample) // _N_PROBES)]
        points = problem.points[probes]
        prior = max(field.prior_variance(points).sum(axis=0).mean(), 1.0)
        field = replace(field, far_variance=float(prior + field.noise(points).max()))
        if settings.kriges_detail and field.detail is None:
            target = problem.columns[probes, -1]
            known_noise = problem.known_noise[probes]
            field = calibrated(field, problem.rows.take(probes), target, known_noise)
        return Fit(field, bound, converged, problem.is_outlier)
