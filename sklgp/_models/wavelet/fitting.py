"""Learn the amplitude and noise fields on one grid after another, then fit every grid."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.feature_variances import NegativeBound
from sklgp._fitting.kernel_draws import is_few
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.noise_field import LOG_LIMITS
from sklgp._fitting.optimize import Optimizer
from sklgp._fitting.plain_kriging import LearnedStationary, fit_stationary
from sklgp._solvers.features import NOISE_FLOOR

from . import sizes
from .calibration import far_variance, white_inflation
from .clusters import cluster_side
from .conditioning import with_detail
from .contest import wavelets_win
from .grid import GridPosterior
from .learned import Learned
from .posterior import WaveletPosterior
from .prior import N_GLOBAL, Prior, term_amplitudes, typical_theta
from .row_noise import RowErrors, refit_noise, starting_noise
from .rows import RowNoise, WaveletRows
from .saving import to_learned
from .second_stage import SecondStage
from .sums import Batch, sum_energies, sum_rows
from .tiles import split_batches

# The rounds learn the fields from this many rows, which is dozens for each node.
_MAX_SAMPLE = 25000
# Each round chooses features under the last one's variances and noise, from up to so many rows.
_ROUND_ROWS = (5000, 10000, _MAX_SAMPLE)
# Limits on the optimiser's steps. The final search needs few, as it starts from the rounds' end.
_ROUND_STEPS = 20
_FINAL_STEPS = 5
# The rows that set the error bars. So many squared errors give a variance to about 3%.
_N_PROBES = 2000
# Nodes of the two fields, per root of the number of sites. The noise is estimated from every row,
# but the amplitude only from the kept features.
_AMPLITUDE_NODES = 1.5
_NOISE_NODES = 3.0
# The smoothness penalty leaves about this share of the amplitude's nodes free.
_FITTED_SHARE = 0.5
# Restarts move each of theta's global entries by up to this much, half its prior's std or less.
_RESTART_REACH = 1.5


@dataclass(frozen=True)
class WaveletOptions:
    """The estimator's parameters, as a fit needs them."""

    kernel: Kernel | None
    trend: str | None
    stationary_basis: TrendBasis
    taps: Floats
    n_inducing: int | None
    n_levels: int | None
    n_shifts: int
    heteroscedastic: bool
    kriges_detail: bool
    search: KernelSearch

    @property
    def may_join_detail(self) -> bool:
        """Whether to try one model. Beside a continuous detail, Haar's steps would all vanish."""
        return self.kernel is None and len(self.taps) > 2

    @property
    def may_drop_wavelets(self) -> bool:
        """Whether the user has left it open how many there are."""
        return self.kriges_detail and self.n_inducing is None and self.n_levels is None


class WaveletFit(NamedTuple):
    """A fitted target, its grids' average bound, and whether a user's kernel converged.

    `errors` are standardised, at any sites that were left out.
    """

    learned: Learned
    posterior: WaveletPosterior
    bound: float
    converged: bool
    errors: Floats | None


class _FittedGrid(NamedTuple):
    posterior: GridPosterior
    theta: Floats
    bound: float
    degrees: float


def _errors_and_variances(grid: GridPosterior, places: Floats, terms: Floats, y: Floats) -> Floats:
    """Return the rows' errors, the variance left out there, and that of their fitted values."""
    errors = y - grid.predict(places, terms)
    return np.array([errors, grid.left_out_variance(places), grid.kept_variance(places, terms)])


def _grid_at(prior: Prior, bound: NegativeBound, parameters: Floats) -> _FittedGrid:
    """Return the grid at theta and then the log of a factor on the noise."""
    variances, solution = bound.solution(parameters)
    posterior = GridPosterior(prior.basis, variances, bound.sums.kept, solution.mean, solution.root)
    return _FittedGrid(posterior, parameters[:-1], solution.bound, solution.degrees)


def _finish(prior: Prior, bound: NegativeBound, theta: Floats, optimizer: Optimizer) -> _FittedGrid:
    """Adapt the variances to one grid and all the rows, under the final noise."""
    fixed_noise = np.zeros(2)
    end = bound.search(theta, fixed_noise, optimizer, _FINAL_STEPS)
    return _grid_at(prior, bound, end.theta)


def _log_factor_bounds(batches: list[Batch]) -> Floats:
    """Return the limits on a factor that keep the typical row's noise sound. They allow 1."""
    variances = np.concatenate([1 / batch.precisions for batch in batches])
    log_typical = np.log(np.median(variances))
    lowest = min(np.log(NOISE_FLOOR) - log_typical, 0)
    highest = max(LOG_LIMITS[1] - log_typical, 0)
    return np.array([lowest, highest])


class WaveletFitter:
    """Fits one target. `theta` and `noise` hold the present estimates of the two fields."""

    def __init__(
        self, options: WaveletOptions, data: TrainingData, rng: np.random.Generator
    ) -> None:
        self.options = options
        self.data = data
        self.rng = rng
        self.runner = options.search.runner
        self.optimizer = options.search.optimizer
        self.sample = np.sort(rng.permutation(len(data.targets))[:_MAX_SAMPLE])
        rows = WaveletRows.measure(data, options.trend, self.sample)
        self.rows = rows
        frame = rows.frame
        self.n_inducing = options.n_inducing or sizes.default_inducing(
            frame, rows.n_sites, options.kriges_detail
        )
        n_levels = options.n_levels or sizes.default_levels(
            options.taps, frame, rows.n_sites, self.n_inducing
        )
        bases = sizes.shifted_bases(options.taps, frame, n_levels, options.n_shifts, rng)
        most_kept = options.n_inducing or max(self.n_inducing, sizes.MOST_BY_DEFAULT)
        sizes.check_memory(bases, most_kept + len(rows.basis.terms))
        root_sites = np.sqrt(min(rows.n_sites, _MAX_SAMPLE))
        self.amplitude = frame.lattice(_AMPLITUDE_NODES * root_sites)
        self.priors = [Prior(basis, self.amplitude) for basis in bases]
        self.theta = typical_theta(self.amplitude)
        side = None
        # Only the detail can take over the error that replicates have in common.
        if options.kriges_detail:
            side = cluster_side(rows.places[self.sample], rows.site_labels[self.sample])
        self.noise = starting_noise(rows, frame.lattice(_NOISE_NODES * root_sites), side)

    def _bound(self, prior: Prior, batches: list[Batch], may_grow: bool = False) -> NegativeBound:
        """Return the bound of the features that are best under the present theta."""
        energies = sum_energies(prior.basis, batches, self.runner)
        variances = prior.variances(self.theta)
        kept = energies.best_features(variances, self.n_inducing)
        if may_grow:
            kept = np.union1d(kept, sizes.faint_features(variances, energies, kept))
        sums = sum_rows(prior.basis, batches, energies, kept, self.runner)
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
        """Update theta and then the noise. Say whether its common share is more than chance."""
        rows = self.rows
        batches = rows.batches(parts, self.noise)
        bound = self._bound(prior, batches)
        factor_bounds = _log_factor_bounds(batches)
        searches = [(start, factor_bounds, self.optimizer, _ROUND_STEPS) for start in starts]
        ends = self.runner.map(bound.search, searches, "Fitting variances")
        parameters = min(ends, key=lambda end: end.loss).theta
        grid = _grid_at(prior, bound, parameters)
        self.theta = grid.theta

        tasks = [
            (grid.posterior, rows.places[part], rows.table.terms[part], rows.target[part])
            for part in parts
        ]
        by_part = self.runner.map(_errors_and_variances, tasks, "Fitting the noise")
        errors, left_out, fitted = np.hstack(by_part)
        # Leverages are taken against the noise before this round's factor on it.
        noise_factor = np.exp(parameters[-1])
        found = RowErrors(np.concatenate(parts), errors, left_out, fitted / noise_factor)
        self.noise, is_common = refit_noise(self.noise, rows, found, self.options.heteroscedastic)
        return is_common

    def _learn_fields(self) -> None:
        """Learn theta and the noise from the sample, on another grid in each round."""
        for index, n_rows in enumerate(_ROUND_ROWS):
            sample = self.sample[:n_rows]
            parts = [sample[part] for part in split_batches(self.rows.places[sample])]
            restarts = self._random_starts() if index == 0 else []
            prior = self.priors[index % len(self.priors)]
            is_common = self._round(prior, parts, [self.theta, *restarts])
        if not is_common:
            self.noise = RowNoise(self.noise.field)

    def _fit_grids(self) -> list[_FittedGrid]:
        batches = self.rows.batches(split_batches(self.rows.places), self.noise)
        tasks = [
            (
                prior,
                self._bound(prior, batches, self.options.n_inducing is None),
                self.theta,
                self.optimizer,
            )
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
        """Return the posterior with its detail, and whether a user's kernel converged."""
        stage = SecondStage(self.rows, self.options.search)
        if self.options.kernel is not None:
            return stage.fit_given(posterior, degrees, self.options.kernel, self.rng)
        relevance = term_amplitudes(self.theta, self.rows.frame.n_terms)
        return stage.fit_default(posterior, degrees, relevance, self.noise.common), True

    def _with_error_bars(self, posterior: WaveletPosterior) -> WaveletPosterior:
        step = math.ceil(len(self.sample) / _N_PROBES)
        probes = self.sample[::step]
        places = self.rows.places[probes]
        error_bars = posterior.error_bars._replace(far_variance=far_variance(posterior, places))
        if self.options.kriges_detail and posterior.detail is None:
            inflation = white_inflation(posterior, self.rows.table.take(probes), places)
            error_bars = error_bars._replace(inflation=inflation)
        roughness = 0.0 if self.options.search.learns_noise else 1.0
        return replace(posterior, error_bars=error_bars._replace(roughness=roughness))

    def _with_stationary(
        self, posterior: WaveletPosterior, learned: LearnedStationary
    ) -> tuple[WaveletPosterior, Floats | None]:
        """Add plain kriging, and let it stand alone unless the wavelets predict better."""
        stationary = learned.condition(self.data)
        keeps_wavelets = not self.options.may_drop_wavelets
        errors = None
        if not (keeps_wavelets or is_few(self.data)):
            n_fitted = _FITTED_SHARE * self.amplitude.size
            keeps_wavelets, errors = wavelets_win(
                posterior, stationary, self.rows, self.noise.common, n_fitted
            )
        if not keeps_wavelets:
            posterior = replace(posterior, grids=[posterior.grids[0].emptied()], detail=None)
        return replace(posterior, stationary=stationary), errors

    def fit(self) -> WaveletFit:
        rows = self.rows
        options = self.options
        self._learn_fields()
        fitted = self._fit_grids()
        grids = [grid.posterior for grid in fitted]
        posterior = WaveletPosterior(rows.frame, rows.basis, rows.unit, grids, self.noise.field)
        converged = True
        if self.options.kriges_detail:
            degrees = float(np.mean([grid.degrees for grid in fitted]))
            posterior, converged = self._add_detail(posterior, degrees)
        posterior = self._with_error_bars(posterior)
        stationary = errors = None
        if options.kriges_detail:
            stationary, plain_converged = fit_stationary(
                options.kernel, self.data, options.stationary_basis, options.search, self.rng
            )
            posterior, errors = self._with_stationary(posterior, stationary)
            converged = plain_converged if posterior.stand_in else converged
        if posterior.detail and posterior.detail.outweighs_noise and options.may_join_detail:
            detail = posterior.detail.learned._replace(is_one_model=True)
            posterior = with_detail(replace(posterior, grids=grids), detail, rows, self.runner)
        thetas = [grid.theta for grid in fitted]
        learned = to_learned(posterior, rows, thetas, self.amplitude, self.noise)
        learned = learned._replace(stationary=stationary)
        return WaveletFit(learned, posterior, self._mean_bound(fitted), converged, errors)
