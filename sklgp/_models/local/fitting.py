"""Choose the kernels and the trend, then validate the design, the blend and its variance."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import is_native
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._estimator.base import Choice
from sklgp._fitting.calibration import optimism
from sklgp._fitting.kernel_choice import KernelChooser
from sklgp._fitting.kernel_search import PLAIN_FAMILIES, KernelSearch
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.trend import Trend, fit_trend

from .calibration import N_NEARBY, Calibration, ReplicatedNoise, local_roughness
from .designs import Design
from .local_fit import LocalFit
from .posterior import Learned, dense_twin, neighbor_solvers, pool_under
from .validation import Trials

# With fewer sites, held-out errors say less than the likelihood has.
_MIN_SITES_TO_VALIDATE = 20
# Trials of single sites, and as many in gaps. They set the variance at a knot to about 5%. A
# quarter of them is enough to choose a design, and all that local refits can afford.
_N_TRIALS = 2000
_N_FEW_TRIALS = 500
# The exact GP solves for a whole ball in each gap, so it gets fewer gaps by this factor.
_EXACT_GAP_COST = 5
# So many sites set the mean to a hundredth of their spread, or as well as their field lets any do.
_N_SITES_FOR_MEAN = 10_000


@dataclass(frozen=True)
class LocalFitter:
    """The estimator's choices, as a fit needs them. The first of the `designs` is the safe one.

    Labels and counts say too little to tell kernels apart in held-out trials, or to find two
    scales. So they get one plain kernel and the safe design.
    """

    kernel: Kernel | None
    designs: list[Design]
    local_fit: str | None
    refits_each_column: bool
    basis: TrendBasis
    search: KernelSearch

    def fit(self, data: TrainingData, rng: np.random.Generator) -> tuple[Choice, bool]:
        """Return the choice, and whether the search for a user's kernel converged."""
        chooser = KernelChooser(data.table(self.basis.as_asked()), data.site_labels, self.search)
        choice = chooser.choose(
            self.kernel, rng, PLAIN_FAMILIES if self.search.has_weak_rows else None
        )
        rows = data.table(self.basis)
        defaults = choice.defaults
        kernels = [choice.kernel]
        if defaults and not self.local_fit:
            rivals = defaults.candidates[1:]
            kernels += [defaults.kernels.kernel(rival, all_columns=True) for rival in rivals]

        sites = pool_under(choice.kernel, rows, data.site_labels)
        trend = self._fit_trend(choice.kernel, sites)
        sites = sites.less_trend(trend.coefficients)
        solvers = neighbor_solvers(kernels, sites)
        trials = self._draw_trials(choice.kernel, solvers[0], sites, rng)
        design = self.designs[0]
        if trials and len(self.designs) > 1:
            design = trials.best_design(solvers[0], self.designs)
        local_fit = self._plan_local_fit(solvers[0], design, data)

        calibration = errors = None
        if defaults:
            chosen, calibration, errors = _calibrate(trials, solvers, design, local_fit)
            kernels = [kernels[index] for index in chosen]
            # The hidden sites also tuned the hyperparameters, so their errors are too small.
            factor = optimism(defaults.candidates[0].n_fitted, len(rows))
            calibration = replace(calibration, variance=calibration.variance.times(factor))
            if sites.replicates:
                white = solvers[0].covariance.noise(sites.points[:1])[0]
                calibration = replace(calibration, replicates=ReplicatedNoise.measure(sites, white))
        learned = Learned(kernels, self.basis, trend, design, local_fit, calibration)
        return Choice(learned, errors=errors), choice.converged

    def _fit_trend(self, kernel: Kernel, sites: Sites) -> Trend:
        if not sites.terms.size:
            return Trend.none(sites.n_targets)
        if not len(self.basis.as_asked().terms):
            sites = sites.take(np.arange(min(len(sites), _N_SITES_FOR_MEAN)))
        (nearby,) = neighbor_solvers([kernel], sites)
        solver = dense_twin(nearby) if self.designs[0].method == "all" else nearby
        return fit_trend(solver, sites, self.search.runner, self.basis.intercept_std)

    def _draw_trials(
        self, kernel: Kernel, leader: NeighborKriging, sites: Sites, rng: np.random.Generator
    ) -> Trials | None:
        is_needed = (self.kernel is None or len(self.designs) > 1) and not self.search.has_weak_rows
        if not (
            is_needed and len(sites) >= _MIN_SITES_TO_VALIDATE and is_native(kernel, sites.points)
        ):
            return None
        n_single = _N_TRIALS if self.kernel is None and not self.local_fit else _N_FEW_TRIALS
        if self.designs[0].method == "all":
            n_gaps = n_single // _EXACT_GAP_COST
            n_candidates = 1
        else:
            n_gaps = n_single
            n_candidates = max(design.n_candidates for design in self.designs)
        return Trials.draw(leader, sites, n_single, n_gaps, n_candidates, rng, self.search.runner)

    def _plan_local_fit(
        self, leader: NeighborKriging, design: Design, data: TrainingData
    ) -> LocalFit | None:
        if self.local_fit is None:
            return None
        return LocalFit.plan(
            leader,
            self.local_fit,
            self.refits_each_column,
            data.on_sphere,
            design.n_neighbors,
            data.has_noise_variance,
        )


def _calibrate(
    trials: Trials | None,
    solvers: list[NeighborKriging],
    design: Design,
    local_fit: LocalFit | None,
) -> tuple[list[int], Calibration, Floats]:
    """Return which solvers to blend, how, and the standardised errors of single sites."""
    if trials is None:
        return [0], Calibration.neutral(), np.empty(0)
    # A refit has already scaled the variance to its neighbourhood.
    roughness = np.zeros(len(trials.log_gaps))
    if not local_fit:
        nearest = trials.candidates[:, :N_NEARBY]
        roughness = local_roughness(solvers[0], trials.balls.points, nearest)
    errors = trials.errors(solvers, design, local_fit)
    return Calibration.learn(errors, trials.log_gaps, trials.balls.n_single, roughness)
