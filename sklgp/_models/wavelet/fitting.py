"""Learn the amplitude and noise fields on one grid after another, then fit every grid."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.lattice import Lattice
from sklgp._core.typing import Floats, Indices
from sklgp._data.training import TrainingData
from sklgp._fitting.feature_variances import NegativeBound
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.noise_field import LOG_LIMITS, NoiseField, Residuals
from sklgp._fitting.optimize import Optimizer
from sklgp._solvers.features import NOISE_FLOOR

from . import sizes
from .calibration import white_inflation
from .grid import GridPosterior
from .learned import Learned, LearnedGrid, SolvedGrid
from .posterior import WaveletPosterior
from .prior import N_GLOBAL, Prior, typical_theta
from .replicates import cluster_side, label_clusters, starting_noise
from .rows import RowNoise, WaveletRows
from .second_stage import SecondStage
from .sums import Batch, split_batches, sum_rows

# The rounds learn the fields from this many rows, which is dozens for each node.
_MAX_SAMPLE = 25000
# Each round chooses features under the last one's variances. A whitened search has settled well
# within these steps, and the final one starts from the rounds' end.
_N_ROUNDS = 3
_ROUND_STEPS = 20
_FINAL_STEPS = 5
# As a share of the target's mean square.
_STARTING_NOISE = 0.1
# The rows that set the error bars, to within a few percent.
_N_PROBES = 2000
# Nodes of the two fields, per root of the number of sites. Every row speaks of the noise, but only
# the kept features of the amplitude.
_AMPLITUDE_NODES = 1.5
_NOISE_NODES = 3.0
# Restarts move each of theta's global entries by up to this much.
_RESTART_REACH = 1.5


@dataclass(frozen=True)
class WaveletOptions:
    """The estimator's parameters, as a fit needs them."""

    kernel: Kernel | None
    taps: Floats
    n_inducing: int | None
    n_levels: int | None
    n_shifts: int
    heteroscedastic: bool
    kriges_detail: bool
    search: KernelSearch


class WaveletFit(NamedTuple):
    """A fitted target, its grids' average bound, and whether a user's kernel converged."""

    learned: Learned
    posterior: WaveletPosterior
    bound: float
    converged: bool


class _FittedGrid(NamedTuple):
    posterior: GridPosterior
    theta: Floats
    bound: float
    degrees: float


def _errors_and_variances(grid: GridPosterior, places: Floats, terms: Floats, y: Floats) -> Floats:
    """Return the rows' errors, the variance left out there, and that of their fitted values."""
    errors = y - grid.predict(places, terms)
    return np.array([errors, grid.left_out_variance(places), grid.kept_variance(places, terms)])


def _posterior_at(prior: Prior, bound: NegativeBound, parameters: Floats) -> GridPosterior:
    variances, solution = bound.solution(parameters)
    return GridPosterior(prior.basis, variances, bound.sums.kept, solution.mean, solution.root)


def _finish(prior: Prior, bound: NegativeBound, theta: Floats, optimizer: Optimizer) -> _FittedGrid:
    """Adapt the variances to one grid and all the rows, under the final noise."""
    end = bound.search(theta, np.zeros(2), optimizer, _FINAL_STEPS).theta
    solution = bound.solution(end)[1]
    return _FittedGrid(_posterior_at(prior, bound, end), end[:-1], solution.bound, solution.degrees)


class WaveletFitter:
    """Fits one target."""

    def __init__(
        self, options: WaveletOptions, data: TrainingData, rng: np.random.Generator
    ) -> None:
        self.options = options
        self.rng = rng
        self.runner = options.search.runner
        self.optimizer = options.search.optimizer
        self.sample = np.sort(rng.permutation(len(data.targets))[:_MAX_SAMPLE])
        self.rows = rows = WaveletRows.measure(data, self.sample)
        frame = rows.frame
        self.n_inducing = options.n_inducing or sizes.default_inducing(
            frame, rows.n_sites, options.kriges_detail
        )
        n_levels = options.n_levels or sizes.default_levels(
            options.taps, frame, rows.n_sites, self.n_inducing
        )
        bases = sizes.shifted_bases(options.taps, frame, n_levels, options.n_shifts, rng)
        sizes.check_memory(bases, self.n_inducing + len(rows.basis.terms))
        root_sites = np.sqrt(min(rows.n_sites, _MAX_SAMPLE))
        self.amplitude = frame.lattice(_AMPLITUDE_NODES * root_sites)
        self.priors = [Prior(basis, self.amplitude) for basis in bases]
        self.theta = typical_theta(self.amplitude)
        self.noise = self._starting_noise(frame.lattice(_NOISE_NODES * root_sites))

    def _starting_noise(self, lattice: Lattice) -> RowNoise:
        rows = self.rows
        variance = _STARTING_NOISE
        common = 0.0
        side = None
        if self.options.kriges_detail:
            side = cluster_side(rows.places[self.sample], rows.site_labels[self.sample])
        if side is not None:
            clusters = label_clusters(rows.places, rows.site_labels, side)
            variance, common = starting_noise(clusters, rows.detrended(), variance)
        field = NoiseField(lattice, np.log(variance), np.zeros(lattice.size))
        return RowNoise(field, common, side or 0.0)

    def _bound(self, prior: Prior, batches: list[Batch]) -> NegativeBound:
        best_features = (prior.variances(self.theta), self.n_inducing)
        sums = sum_rows(prior.basis, batches, self.runner, best_features)
        return NegativeBound(prior, sums, self.noise.field.level)

    def _random_starts(self) -> list[Floats]:
        """Draw the restarts, which go to the user's kernel if there is one."""
        if self.options.kernel is not None:
            return []
        around = self.theta[:N_GLOBAL, None] + [-_RESTART_REACH, _RESTART_REACH]
        return [
            np.append(start, self.theta[N_GLOBAL:])
            for start in self.optimizer.restarts(around, deepcopy(self.rng))
        ]

    def _round(self, prior: Prior, parts: list[Indices], starts: list[Floats]) -> bool:
        """Choose features, fit their variances and the noise's level, then `_refit_noise`."""
        rows = self.rows
        batches = rows.batches(parts, self.noise)
        bound = self._bound(prior, batches)
        typical = np.log(np.median(np.concatenate([1 / batch.precisions for batch in batches])))
        noise_bounds = np.array(
            [min(np.log(NOISE_FLOOR) - typical, 0), max(LOG_LIMITS[1] - typical, 0)]
        )
        tasks: list[tuple] = [
            (start, noise_bounds, self.optimizer, _ROUND_STEPS) for start in starts
        ]
        ends = self.runner.map(bound.search, tasks, "Fitting variances")
        best = min(ends, key=lambda end: end.loss).theta
        self.theta = best[:-1]

        grid = _posterior_at(prior, bound, best)
        tasks = [
            (grid, rows.places[part], rows.table.terms[part], rows.target[part]) for part in parts
        ]
        found = self.runner.map(_errors_and_variances, tasks, "Fitting the noise")
        errors, left_out, fitted = np.hstack(found)
        return self._refit_noise(np.concatenate(parts), errors, left_out, fitted / np.exp(best[-1]))

    def _refit_noise(self, used: Indices, errors: Floats, left_out: Floats, fitted: Floats) -> bool:
        """Refit the noise and its common share. Say whether that share is more than chance."""
        places = self.rows.places[used]
        known = self.rows.table.known_noise[used]
        field = self.noise.field
        shared = self.rows.shared_errors(used, self.noise) if self.noise.common else None
        worth = shared.worth() if shared else 1.0
        degrees = np.clip(1 - fitted / (known + field(places)), 1e-3, 1)
        residuals = Residuals(worth * (errors**2 + left_out), worth * degrees, known)
        field = field.refit(places, residuals, self.options.heteroscedastic)
        if shared is None:
            self.noise = self.noise._replace(field=field)
            return False
        split = shared.split(errors, fitted, field(places))
        field = replace(field, level=field.level + split.log_factor)
        self.noise = self.noise._replace(field=field, common=split.common)
        return not split.is_chance

    def _fit_grids(self) -> list[_FittedGrid]:
        places = self.rows.places
        parts = [self.sample[rows] for rows in split_batches(places[self.sample])]
        for index in range(_N_ROUNDS):
            starts = [self.theta] + (self._random_starts() if index == 0 else [])
            has_common_noise = self._round(self.priors[index % len(self.priors)], parts, starts)
        if not has_common_noise:
            self.noise = RowNoise(self.noise.field)

        batches = self.rows.batches(split_batches(places), self.noise)
        tasks = [
            (prior, self._bound(prior, batches), self.theta, self.optimizer)
            for prior in self.priors
        ]
        return self.runner.map(_finish, tasks, "Fitting grids")

    def _mean_bound(self, grids: list[_FittedGrid]) -> float:
        """Return the grids' average bound, for the target as the caller gave it."""
        n_rows = len(self.rows.table)
        bound = np.mean([grid.bound for grid in grids]) - n_rows * np.log(self.rows.unit)
        if self.noise.common:
            bound += self.rows.shared_errors(np.arange(n_rows), self.noise).log_jacobian()
        return float(bound)

    def _add_detail(
        self, posterior: WaveletPosterior, degrees: float
    ) -> tuple[WaveletPosterior, bool]:
        stage = SecondStage(self.rows, self.options.search)
        if self.options.kernel is not None:
            return stage.fit_given(posterior, degrees, self.options.kernel, self.rng)
        nodes = self.theta[N_GLOBAL:].reshape(self.rows.frame.n_terms, -1)
        amplitudes = np.exp(nodes.mean(axis=1) / 2)
        return stage.fit_default(posterior, degrees, amplitudes, self.noise.common), True

    def _with_error_bars(self, posterior: WaveletPosterior) -> WaveletPosterior:
        probes = self.sample[:: -(-len(self.sample) // _N_PROBES)]
        places = self.rows.places[probes]
        prior = max(posterior.prior_variance(places).sum(axis=0).mean(), 1.0)
        far_variance = float(prior + posterior.noise(places).max())
        error_bars = posterior.error_bars._replace(far_variance=far_variance)
        if self.options.kriges_detail and posterior.detail is None:
            inflation = white_inflation(posterior, self.rows.table.take(probes), places)
            error_bars = error_bars._replace(inflation=inflation)
        return replace(posterior, error_bars=error_bars)

    def _learned(self, posterior: WaveletPosterior, thetas: list[Floats]) -> Learned:
        grids = posterior.grids
        solution_size = sum(grid.root.size / 2 + np.count_nonzero(grid.variances) for grid in grids)
        # A model that has dropped its wavelets has no theta, and next to no solution.
        is_saved_solved = solution_size < self.rows.table.points.size or not len(grids[0].kept)
        detail = posterior.detail.learned if posterior.detail else None
        if is_saved_solved and posterior.detail:
            solver = posterior.detail.solver
            solved = np.array([solver.values[:, 0], solver.noise])
            detail = posterior.detail.learned._replace(solved=solved)
        learned_grids = [
            LearnedGrid(grid.basis.shift, grid.kept, None, SolvedGrid.of(grid))
            if is_saved_solved
            else LearnedGrid(grid.basis.shift, grid.kept, theta, None)
            for grid, theta in zip(grids, thetas, strict=False)
        ]
        return Learned(
            posterior.frame,
            posterior.basis,
            posterior.unit,
            self.options.taps,
            grids[0].basis.n_levels,
            learned_grids,
            self.amplitude,
            self.noise,
            posterior.noise,
            detail,
            posterior.error_bars,
        )

    def fit(self) -> WaveletFit:
        rows = self.rows
        fitted = self._fit_grids()
        grids = [grid.posterior for grid in fitted]
        posterior = WaveletPosterior(rows.frame, rows.basis, rows.unit, grids, self.noise.field)
        converged = True
        if self.options.kriges_detail:
            degrees = float(np.mean([grid.degrees for grid in fitted]))
            posterior, converged = self._add_detail(posterior, degrees)
        posterior = self._with_error_bars(posterior)
        learned = self._learned(posterior, [grid.theta for grid in fitted])
        return WaveletFit(learned, posterior, self._mean_bound(fitted), converged)
