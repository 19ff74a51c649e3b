"""Choose a kernel for rows that have a trend, by fitting each in turn under the other."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.gibbs_parts import adapt_kernel
from sklgp._covariance.kernel_forms import covariance_of_kernel, is_plain_sum
from sklgp._data.labels import first_rows
from sklgp._data.sites import Sites
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.kernel_loss import KernelLoss
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.trend import Trend, fit_trend
from sklgp._solvers.vecchia import VecchiaLikelihood

from .budgets import MAX_SPATIAL_DIMS
from .calibration import optimism
from .candidates import Candidate
from .default_kernels import DefaultKernels
from .kernel_search import Families, KernelSearch
from .optimize import Optimizer
from .rotation import rotate

# The trend has settled when it moves by less than this many standard errors, which costs the
# likelihood under a twentieth of a nat each. That seldom takes more than two rounds.
_SETTLED = 0.3
_MAX_ROUNDS = 6
# With the budget's own tilt, this comes most of the way to equal weight on every scale.
_EXTRA_TILT = 0.35


class DefaultFits(NamedTuple):
    """Fitted default kernels, the best first, and the likelihood that ranked them.

    Each target's variance is its entry of `target_shares` times the kernel's.
    """

    kernels: DefaultKernels
    candidates: list[Candidate]
    likelihood: VecchiaLikelihood
    target_shares: Floats

    def inflation(self, fitted: Candidate, n_rows: int) -> float:
        """Return the factor by which a fit understates the variance of its errors at new rows.

        The rows have chosen it. And a family that is too smooth can have the best likelihood, yet
        miss the rows that it leaves out by more than it expects to.
        """
        factor = optimism(fitted.n_fitted, n_rows)
        if not self.likelihood.is_exact:
            return factor
        sites = self.likelihood.sites
        covariance = covariance_of_kernel(self.kernels.kernel(fitted), sites.points)
        noise = sites.noise(covariance.noise(sites.points))
        solver = DenseKriging(covariance, sites.points, sites.targets, noise)
        squares = solver.dual**2 / solver.precision_diagonal()[:, None]
        return factor * max(float(squares.mean()), 1.0)


class KernelChoice(NamedTuple):
    """The best kernel, and the coefficients that it was fitted under.

    `defaults` holds its rivals, unless the user gave it.
    """

    kernel: Kernel
    coefficients: Floats
    converged: bool = True
    defaults: DefaultFits | None = None

    def with_candidate(self, candidate: Candidate) -> "KernelChoice":
        """Return the choice of this one default kernel."""
        assert self.defaults
        kernel = self.defaults.kernels.kernel(candidate, all_columns=True)
        return self._replace(kernel=kernel, defaults=self.defaults._replace(candidates=[candidate]))

    def moved_by(self, loss: KernelLoss, optimizer: Optimizer, tolerance: float) -> "KernelChoice":
        """Return the choice of a user's kernel, at the nearest optimum of another loss."""
        kernel = self.kernel
        end = optimizer.run(loss, kernel.theta, kernel.bounds, loss.n_rows, tolerance)
        return self._replace(kernel=kernel.clone_with_theta(end.theta), converged=end.converged)


@dataclass(frozen=True)
class KernelChooser:
    """Single rows, the site of each as in `TrainingData`, and the search to run on them."""

    rows: Sites
    labels: Indices
    search: KernelSearch

    @property
    def _rough(self) -> "KernelChooser":
        return self._first_sites or self

    @cached_property
    def _first_sites(self) -> "KernelChooser | None":
        """The same for the first sites alone, which are enough for a metric and a trend."""
        n_sites = self.search.budget.n_rough_sites
        if n_sites is None or self.labels.max() < n_sites:
            return None
        first = np.flatnonzero(self.labels < n_sites)
        return KernelChooser(self.rows.take(first), self.labels[first], self.search)

    @cached_property
    def default_kernels(self) -> DefaultKernels:
        """The default kernels for these sites, scaled to the targets with their trend."""
        points = self.rows.points[first_rows(self.labels)]
        variance = float(self.rows.targets.var(axis=0).mean())
        search = self.search
        return DefaultKernels(
            points, variance, search.on_sphere, rotate=True, learns_noise=search.learns_noise
        )

    def trend(self, kernel: Kernel) -> Trend:
        """Return generalised least squares estimates under a kernel."""
        if not self.rows.terms.size:
            return Trend.none(self.rows.n_targets)
        rows = self._rough.rows
        covariance = covariance_of_kernel(kernel, rows.points)
        sites = rows.pool(self._rough.labels, covariance.noise(rows.points))
        noise = sites.noise(covariance.noise(sites.points))
        solver = NeighborKriging(covariance, sites.points, sites.values, noise)
        return fit_trend(solver, sites, self.search.runner)

    def residuals(self, coefficients: Floats, target_shares: Floats | float = 1.0) -> Sites:
        """Return what a trend leaves, as the likelihood of a native kernel takes it."""
        residuals = self.rows.less_trend(coefficients).targets
        if np.any(np.not_equal(target_shares, 1)):
            residuals = residuals / np.sqrt(target_shares)
        rows = Sites.of_rows(self.rows.points, residuals, self.rows.known_noise)
        return rows.pool_equals(self.labels)

    def residuals_for(self, kernel: Kernel, coefficients: Floats) -> Sites:
        """Return what a trend leaves, as the likelihood of this kernel takes it."""
        if is_plain_sum(kernel, self.rows.points):
            return self.residuals(coefficients)
        return self.rows.less_trend(coefficients).take(np.argsort(self.labels, kind="stable"))

    def residual_variances(self, coefficients: Floats) -> tuple[float, Floats]:
        """Return the mean square of what a trend leaves, and each target's multiple of that."""
        residuals = self.rows.less_trend(coefficients).targets
        squares = np.mean(residuals**2, axis=0)
        if self.search.has_weak_rows:
            # Their scatter is mostly their known noise, and a log has a unit of its own.
            noise = self.rows.known_noise[:, None]
            signal = np.average(residuals**2 - noise, axis=0, weights=(1 + noise[:, 0]) ** -2)
            squares = np.maximum(signal, 1)
        variance = float(squares.mean())
        if variance == 0:
            return variance, np.ones(len(squares))
        # A constant target must not be divided by zero.
        return variance, np.maximum(squares / variance, 1e-12)

    def choose(
        self, kernel: Kernel | None, rng: np.random.Generator, families: Families | None = None
    ) -> KernelChoice:
        """Fit a user's kernel or, without one, the families."""
        if kernel is None:
            return self._choose_default(families or Families(), rng)
        return self._fit_given(clone(kernel), rng)

    def _fit_given(self, kernel: Kernel, rng: np.random.Generator) -> KernelChoice:
        search = self.search
        trend = self.trend(adapt_kernel(kernel, self.rows.points))
        for _ in range(_MAX_ROUNDS):
            sites = self.residuals_for(kernel, trend.coefficients)
            kernel, converged = search.fit_given(kernel, sites, rng)
            if search.optimizer.method is None:
                break
            trend, is_settled = self._refit(trend, kernel)
            if is_settled:
                break
            search = replace(search, optimizer=replace(search.optimizer, n_restarts=0))
        return KernelChoice(kernel, trend.coefficients, converged)

    def _refit(self, trend: Trend, kernel: Kernel) -> tuple[Trend, bool]:
        """Return the trend under another kernel, and whether it has hardly moved."""
        refitted = self.trend(kernel)
        errors = np.linalg.norm(refitted.root, axis=1, keepdims=True)
        change = np.abs(refitted.coefficients - trend.coefficients)
        return refitted, bool((change <= _SETTLED * errors).all())

    def _choose_default(self, families: Families, rng: np.random.Generator) -> KernelChoice:
        trend = self.trend(self.default_kernels.rough_kernel())
        variance, shares = self.residual_variances(trend.coefficients)
        kernels = self.default_kernels.with_variance(variance)
        for _ in range(_MAX_ROUNDS // 2):
            rough_sites = self._rough.residuals(trend.coefficients, shares)
            pilot = self.search.pilot(kernels, rough_sites, families.pilot_nu)
            pilot_kernel = kernels.kernel(pilot, all_columns=True)
            trend, is_settled = self._refit(trend, pilot_kernel)
            # A shift of the mean alone cannot change the metric, which is all that a pilot is for.
            if is_settled or len(trend.coefficients) == 1:
                break
        is_same = self._rough is self and not trend.coefficients.size
        sites = rough_sites if is_same else self.residuals(trend.coefficients, shares)
        search = self.search
        if search.rotates and search.optimizer.method is not None:
            kernels, pilot = rotate(kernels, pilot, sites, search.refit_pilot)
            pilot_kernel = kernels.kernel(pilot, all_columns=True)
        if pilot.noise > pilot.terms[0].variance:
            search = replace(search, budget=search.budget.for_heavy_noise())
        likelihood = search.likelihood(sites, pilot_kernel).through(kernels.seen)
        candidates = self.search.climb(kernels, likelihood, pilot, families, rng)
        return KernelChoice(
            kernels.kernel(candidates[0], all_columns=True),
            trend.coefficients,
            defaults=DefaultFits(kernels, candidates, likelihood, shares),
        )

    def refine(self, choice: KernelChoice, pools: Sites, rng: np.random.Generator) -> KernelChoice:
        """Choose among the default kernels again, on pools of what the trend leaves.

        Under heavy noise a term's few neighbours see little of the field. Pools see far more.
        """
        assert choice.defaults
        kernels, candidates, *_ = choice.defaults
        families = Families()
        search = replace(self.search, budget=self.search.budget.for_heavy_noise())
        likelihood = search.likelihood(pools, choice.kernel).through(kernels.seen)
        single = next((one for one in candidates if len(one.terms) == 1), candidates[0])
        start = single.with_parts(single.terms[:1], single.noise).with_term(nu=families.pilot_nu)
        found = search.climb(kernels, likelihood, start, families, rng)
        if len(candidates[0].terms) > 1:
            # A fine term that the rows have shown may be out of the pools' sight.
            found += search.fit_each(kernels, candidates[:1], likelihood)
        candidates = kernels.credible(found, likelihood)
        return choice._replace(
            kernel=kernels.kernel(candidates[0], all_columns=True),
            defaults=choice.defaults._replace(candidates=candidates, likelihood=likelihood),
        )

    def for_gaps(self, choice: KernelChoice) -> KernelChoice:
        """Refit a best kernel of two scales, with nearly equal weight on all distances.

        Real fields have more scales than two, and the likelihood would spend both on the shortest.
        """
        if choice.defaults is None or not self.search.budget.tilt:
            return choice
        kernels, (best, *rivals), likelihood, _ = choice.defaults
        if len(best.terms) == 1 or likelihood.is_exact or kernels.n_dims > MAX_SPATIAL_DIMS:
            return choice
        tolerance = 10 * self.search.budget.tolerance
        (best,) = self.search.fit_each(kernels, [best], likelihood.tilted(_EXTRA_TILT), tolerance)
        return choice._replace(
            kernel=kernels.kernel(best, all_columns=True),
            defaults=choice.defaults._replace(candidates=[best, *rivals]),
        )
