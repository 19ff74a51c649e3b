"""The steps that turn training rows into a fitted field."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._columns import Rows
from .._default_kernels import DefaultKernels
from .._default_search import DefaultSearch
from .._likelihood import Observations
from .._optimize import Optimizer, Optimum
from .._outliers import outlier_noise
from .._parallel import Runner, batches
from .._sites import shuffled_sites
from .._trend import TrendBasis, least_squares
from .._typing import Floats, Indices
from . import sizes
from .bound import Batch, Objective, Sums, split_batches
from .calibration import calibrated
from .detail import Detail, Leftovers
from .detail_search import DetailSearch
from .field import Field
from .frame import Frame
from .member import Member
from .noise import LOG_LIMITS, NOISE_FLOOR, NoiseField, Residuals
from .pilot import pilot_sides
from .prior import N_GLOBAL, Prior, typical_theta

# The first rounds learn the fields from this many rows.
_MAX_SAMPLE = 25000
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


def _residuals(member: Member, batch: Batch) -> Floats:
    """Return the rows' expected squared errors, and the variance of their fitted values."""
    terms, target = batch.columns[:, :-1], batch.columns[:, -1]
    squares = (target - member.predict(batch.points, terms)) ** 2
    squares += member.left_out_variance(batch.points)
    return np.array([squares, member.kept_variance(batch.points, terms)])


def _ensemble_mean(members: list[Member], points: Floats, terms: Floats) -> Floats:
    return np.mean([member.predict(points, terms) for member in members], axis=0)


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
    basis, kept = objective.prior.basis, objective.sums.kept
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
        self.settings, self.rng, self.runner = settings, rng, settings.runner
        # Sites get a random order that does not depend on the order of the rows.
        sites, self.trend = shuffled_sites(rows.points, rng), TrendBasis.from_rows(rows, None)
        terms, self.n_sites = self.trend(rows), int(sites.max()) + 1
        residuals = target.copy()
        if terms.size:
            residuals -= terms @ least_squares([np.column_stack([target, terms])], 1)[0][:, 0]
        extra = self._outlier_noise(rows.points, sites, residuals, known_noise)
        self.is_outlier, ordinary = extra > 0, target[extra == 0]
        # Outliers have skewed the estimator's own normalisation.
        self.center = float(ordinary.mean()) if settings.is_centered and extra.any() else 0.0
        sizes_of_y = np.abs(ordinary - self.center)
        self.unit = float(np.hypot.reduce(sizes_of_y) / np.sqrt(len(ordinary))) or 1.0

        order = np.argsort(sites, kind="stable")
        self.rows, self.sites = rows.take(order), sites[order]
        self.known_noise = (known_noise + extra)[order] / self.unit / self.unit
        self.columns = np.column_stack([terms, (target - self.center) / self.unit])[order]
        self.sample = np.sort(rng.permutation(len(order))[:_MAX_SAMPLE])
        self.frame = self._frame(residuals[order] / self.unit)
        self.points = self.frame(self.rows.points)
        self.n_inducing = settings.n_inducing or sizes.default_inducing(
            self.frame, self.n_sites, settings.kriges_detail
        )
        n_levels = settings.n_levels or sizes.default_levels(
            settings.taps, self.frame, self.n_sites, self.n_inducing
        )
        bases = sizes.shifted_bases(settings.taps, self.frame, n_levels, settings.n_shifts, rng)
        sizes.check_memory(bases, self.n_inducing + terms.shape[1])
        root = np.sqrt(min(self.n_sites, _MAX_SAMPLE))
        amplitude = self.frame.lattice(_AMPLITUDE_NODES * root)
        noise = self.frame.lattice(_NOISE_NODES * root)
        self.priors = [Prior(basis, amplitude) for basis in bases]
        self.theta = typical_theta(amplitude)
        self.noise = NoiseField(noise, np.log(_STARTING_NOISE), np.zeros(noise.size))

    def _outlier_noise(
        self, points: Floats, sites: Indices, values: Floats, known_noise: Floats
    ) -> Floats:
        if self.settings.kernel is not None:
            return np.zeros(len(values))
        kernels = DefaultKernels(points, float(np.mean(values**2)), False, rotate=True)
        search = DefaultSearch(kernels, self.settings.optimizer, self.runner)
        return outlier_noise(points, sites, values, known_noise, search)

    def _frame(self, residuals: Floats) -> Frame:
        frame, sample = Frame.around(self.rows.points), self.sample
        if len(frame.extents) == 1:
            return frame
        sites = np.unique(self.sites[sample], return_inverse=True)[1]
        points, values = frame(self.rows.points[sample]), residuals[sample, None]
        data = Observations.from_rows(points, sites, values, np.zeros(len(sample)))
        return replace(frame, sides=pilot_sides(data.points, data.values[:, 0]))

    def _batches(self, parts: list[Indices]) -> list[Batch]:
        """Return the rows, weighted by the present noise."""
        return [
            Batch(
                self.points[rows],
                self.columns[rows],
                1 / (self.known_noise[rows] + self.noise(self.points[rows])),
            )
            for rows in parts
        ]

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

    def _round(self, prior: Prior, parts: list[Indices], starts: list[Floats]) -> None:
        """Choose features, fit their variances and the noise's level, then refit the noise."""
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
        self.theta, member = best[:-1], _member(objective, best)

        tasks = [(member, batch) for batch in rows]
        squares, fitted = np.hstack(self.runner.map(_residuals, tasks, "Fitting the noise"))
        precisions = np.concatenate([batch.precisions for batch in rows]) / np.exp(best[-1])
        chosen = np.concatenate(parts)
        residuals = Residuals(
            squares, np.clip(1 - fitted * precisions, 1e-3, 1), self.known_noise[chosen]
        )
        self.noise = self.noise.refit(self.points[chosen], residuals, self.settings.heteroscedastic)

    def _detail(self, members: list[Member]) -> tuple[Detail | None, bool]:
        """Fit the detail, which may flatten the noise. Say whether a user's kernel converged."""
        settings, points = self.settings, self.rows.points
        tasks = [
            (members, self.points[part], self.columns[part, :-1])
            for part in batches(len(points), 2e4 * len(members))
        ]
        mean = np.concatenate(self.runner.map(_ensemble_mean, tasks, "Finding residuals"))
        residuals = self.columns[:, -1] - mean
        data = Observations.from_rows(points, self.sites, residuals[:, None], self.known_noise)
        search = DetailSearch(data, self.frame, self.noise, settings.optimizer, self.runner)
        amplitudes = np.exp(self.theta[N_GLOBAL:].reshape(self.frame.n_terms, -1).mean(axis=1) / 2)
        if settings.kernel is not None:
            (kernel, converged), nugget = search.fit_given(settings.kernel, self.rng), 0.0
        elif found := search.fit_default(len(members[0].kept), amplitudes):
            (kernel, nugget, self.noise), converged = found, True
        else:
            return None, True
        rows = Leftovers(points, self.sites, residuals, self.noise(self.points), self.known_noise)
        return Detail.from_rows(kernel, nugget, rows, self.frame.n_terms > 1), converged

    def fit(self) -> Fit:
        """Learn the fields on one grid after another, then fit every grid and the detail."""
        parts = [self.sample[rows] for rows in split_batches(self.points[self.sample])]
        for index in range(_N_ROUNDS):
            starts = [self.theta] + (self._random_starts() if index == 0 else [])
            self._round(self.priors[index % len(self.priors)], parts, starts)

        rows = self._batches(split_batches(self.points))
        tasks = [
            (self.settings.optimizer, self._objective(prior, rows), self.theta)
            for prior in self.priors
        ]
        members, bounds, degrees = map(
            list, zip(*self.runner.map(_finish, tasks, "Fitting grids"), strict=True)
        )
        kriged, converged = self._detail(members) if self.settings.kriges_detail else (None, True)
        field = Field(self.frame, self.trend, self.center, self.unit, members, self.noise, kriged)
        probes = self.sample[:: -(-len(self.sample) // _N_PROBES)]
        prior = max(field.prior_variance(self.points[probes]).sum(axis=0).mean(), 1.0)
        field = replace(field, far_variance=float(prior + self.noise(self.points[probes]).max()))
        if kriged:
            field = replace(field, inflation=1 / max(1 - np.mean(degrees) / len(self.points), 0.1))
        elif self.settings.kriges_detail:
            rows_probed = (
                self.rows.take(probes),
                self.columns[probes, -1],
                self.known_noise[probes],
            )
            field = calibrated(field, *rows_probed)
        bound = float(np.mean(bounds) - len(self.points) * np.log(self.unit))
        return Fit(field, bound, converged, self.is_outlier)
