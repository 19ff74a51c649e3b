"""Fit one target: its kernel, then its taper and inducing points, then its error bars."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, WhiteKernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.calibration import HeldOutErrors, VarianceModel
from sklgp._fitting.kernel_choice import KernelChoice, KernelChooser
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.optimize import Optimizer
from sklgp._fitting.plain_kriging import inflated_kernel, pooled_sites
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.low_rank import informative_points
from sklgp._solvers.sparse import SparseKriging
from sklgp.kernels import Taper

from .criteria import Pattern, TaperedLoss
from .layout import TaperLayout
from .posterior import GAP_COUNT, Learned, TaperedPosterior
from .tapers import Embedding, support_for

# By default the inducing points cost this many multiply-adds, about as much as the sparse factor
# of 30,000 sites. Their number stays within these limits.
_INDUCING_COST = 2e9
_INDUCING_LIMITS = (64, 1000)
# They are chosen among this many times as many sites.
_CHOICES_PER_INDUCING = 16
# The knots of the variance model lie at these quantiles of the sites' gaps.
_KNOT_QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.9, 0.98)
# Wider gaps were never tried, so the model's own variance is back at this multiple of the widest.
_FADED_BY = 3.0
# So many left-out errors set each knot's factor to a few percent.
_N_CALIBRATING = 20000
# The default compact kernel may shorten a support, or change a variance, by this factor.
_COMPACT_RANGE = 1e4


class TaperedFit(NamedTuple):
    """A fitted target, its standardised left-out errors, and whether its search converged."""

    learned: Learned
    posterior: TaperedPosterior
    errors: Floats
    converged: bool


@dataclass(frozen=True)
class TaperedFitter:
    """The estimator's parameters, as a fit needs them."""

    kernel: Kernel | None
    taper: str | Kernel | None
    n_neighbors: int
    n_inducing: int | None
    criterion: str
    basis: TrendBasis
    search: KernelSearch

    def _most_inducing(self, n_sites: int) -> int:
        if self.n_inducing is not None:
            return self.n_inducing
        if self.taper != "adaptive" or self.criterion != "vecchia":
            return 0
        return int(np.clip(np.sqrt(_INDUCING_COST / n_sites), *_INDUCING_LIMITS))

    def _compact_kernel(self, kernel: Kernel, points: Floats) -> Kernel:
        """Return a compact kernel like this one, whose supports can link `n_neighbors` at most."""
        covariance = covariance_of_kernel(kernel, points)
        metric = np.linalg.norm(Embedding.of(covariance.metric(), points).axes, axis=0)
        metric = np.maximum(metric, 1e-100)
        places = Embedding.of(metric, points)(points)
        widest = support_for(places, self.n_neighbors, is_cube=True) / metric
        compact = Taper(widest, "bohman", np.outer(widest, [1 / _COMPACT_RANGE, 1]))
        variance = covariance.variance(points[:1])[0]
        noise = covariance.noise(points[:1])[0]
        spread = np.array([1 / _COMPACT_RANGE, _COMPACT_RANGE])
        noise_bounds = tuple(noise * spread) if self.search.learns_noise else "fixed"
        signal = ConstantKernel(variance, tuple(variance * spread)) * compact
        return signal + WhiteKernel(noise, noise_bounds)

    def _pattern_of(self, layout: TaperLayout, kernel: Kernel, points: Floats) -> Callable:
        if self.taper is None:
            return lambda moved: Pattern(layout.over(moved, points))
        pattern = Pattern(layout.over(kernel, points))
        return lambda _: pattern

    def _refit(
        self, chooser: KernelChooser, choice: KernelChoice, layout: TaperLayout
    ) -> KernelChoice:
        """Move from the Vecchia fit to the optimum of a tapered likelihood."""
        sites = chooser.residuals_for(choice.kernel, choice.coefficients)
        pattern_of = self._pattern_of(layout, choice.kernel, sites.points)
        optimizer = self.search.optimizer
        tolerance = self.search.budget.tolerance
        if choice.defaults:
            kernels, (best, *_), *_ = choice.defaults
            seen = replace(sites, points=kernels.seen(sites.points))
            loss_of = partial(TaperedLoss, seen, pattern_of, self.criterion)
            return choice.with_candidate(kernels.fit(best, loss_of, optimizer, tolerance))
        loss = TaperedLoss(sites, pattern_of, self.criterion, choice.kernel)
        return choice.moved_by(loss, optimizer, tolerance / 1000)

    def _choose_kernel(
        self, data: TrainingData, rng: np.random.Generator
    ) -> tuple[Kernel, TaperLayout, bool]:
        rows = data.table(self.basis.as_asked())
        chooser = KernelChooser(rows, data.site_labels, self.search)
        choice = chooser.choose(self.kernel, rng)
        if self.taper is None and self.kernel is None:
            points = pooled_sites(choice.kernel, self.basis, data).points
            once = replace(self.search, optimizer=Optimizer(self.search.optimizer.method))
            compact = self._compact_kernel(choice.kernel, points)
            choice = replace(chooser, search=once).choose(compact, rng)
        layout = TaperLayout.of(self.taper, self.n_neighbors, choice.kernel, rows.points)
        is_free = self.search.optimizer.method is not None and choice.kernel.n_dims > 0
        if self.criterion == "vecchia" or not is_free:
            return inflated_kernel(choice, len(rows)), layout, choice.converged
        choice = self._refit(chooser, choice, layout)
        return choice.kernel, layout, choice.converged

    def _inducing(self, kernel: Kernel, sites: Sites, count: int) -> Indices:
        first = sites.points[: _CHOICES_PER_INDUCING * count]
        covariance = covariance_of_kernel(kernel, sites.points)
        return informative_points(covariance, first, count) if count else np.empty(0, np.intp)

    def fit(self, data: TrainingData, rng: np.random.Generator) -> TaperedFit:
        kernel, layout, converged = self._choose_kernel(data, rng)
        sites = pooled_sites(kernel, self.basis, data)
        count = self._most_inducing(len(sites))
        links_all = isinstance(self.taper, str) and self.n_neighbors >= len(sites)
        if links_all or count >= len(sites):
            learned = Learned(kernel, self.basis, None, np.empty(0, np.intp))
        else:
            learned = Learned(kernel, self.basis, layout, self._inducing(kernel, sites, count))
        posterior = learned.condition(data, self.search.runner)
        if self.search.optimizer.method is None or not kernel.n_dims:
            return TaperedFit(learned, posterior, np.empty(0), converged)

        errors = _left_out(posterior)
        factors: Floats | float = 1.0
        if posterior.neighborhoods:
            near = posterior.neighborhoods
            # A site that is left out is not among its own neighbours.
            places = near.embedding(sites.points[:_N_CALIBRATING])
            log_gaps = np.log(near.reach(places, GAP_COUNT + 1))
            posterior.calibration = _calibration(errors, log_gaps)
            learned = learned._replace(calibration=posterior.calibration)
            factors = posterior.calibration(log_gaps, 0.0)
        std = np.sqrt(factors * errors.variance + errors.other_variance)
        return TaperedFit(learned, posterior, errors.errors / std, converged)


def _left_out(posterior: TaperedPosterior) -> HeldOutErrors:
    """Return the errors of the first sites, each given all the others."""
    solver = posterior.solver
    assert isinstance(solver, DenseKriging | SparseKriging)
    precisions = solver.precision_diagonal()[:_N_CALIBRATING]
    noise = solver.noise[:_N_CALIBRATING]
    errors = solver.dual[:_N_CALIBRATING, 0] / precisions
    return HeldOutErrors(errors, np.maximum(1 / precisions - noise, 0), noise, np.ones(len(noise)))


def _calibration(errors: HeldOutErrors, log_gaps: Floats) -> VarianceModel:
    lowest, *others = np.quantile(log_gaps, _KNOT_QUANTILES)
    # On a grid many gaps tie, and knots must stay apart.
    spacing = 0.05 * np.arange(len(_KNOT_QUANTILES))
    knots = np.maximum.accumulate([lowest, *others] - spacing) + spacing
    model = VarianceModel.fit(errors, knots, log_gaps, np.zeros(len(log_gaps)), (0, 0))
    return model.fading_by(knots[-1] + np.log(_FADED_BY))
