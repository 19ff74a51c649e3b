"""Choose the kernels and the trend, then validate the design, the blend and its variance."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.gibbs_parts import leaves
from sklgp._covariance.kernel_forms import covariance_of_kernel, is_native
from sklgp._covariance.term_search import TermSearch, search_by_term
from sklgp._data.labels import first_rows
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._estimator.base import Choice
from sklgp._fitting.calibration import constant_factor, optimism
from sklgp._fitting.gibbs_gaps import gap_optimism
from sklgp._fitting.kernel_choice import KernelChoice, KernelChooser
from sklgp._fitting.kernel_search import PLAIN_FAMILIES, KernelSearch
from sklgp._solvers.neighbors import NeighborKriging
from sklgp.kernels import Gibbs

from .backing import backed_design
from .calibration import Calibration
from .designs import Design
from .field import Field
from .local_fit import LocalFit
from .posterior import Learned
from .tiled import posterior_of
from .validation import Trials

# With fewer sites, held-out errors say less than the likelihood has.
_MIN_SITES_TO_VALIDATE = 20
# Trials of single sites, and as many in gaps. They set the variance at a knot to about 5%. A
# quarter of them is enough to choose a design, and all that local refits can afford.
_N_TRIALS = 2000
_N_FEW_TRIALS = 500
# The exact GP solves for a whole ball in each gap, so it gets fewer gaps by this factor.
_EXACT_GAP_COST = 5
# The kernel is fitted again once the pools are this many times fewer than the last search's. Their
# size grows by at most about the neighbours of one of its terms.
_LEAST_POOLING = 2.5
_POOL_GROWTH = 32
# So many sites show whether the terms of a kernel disagree on their neighbours.
_N_SITES_FOR_TERMS = 5000


@dataclass(frozen=True)
class LocalFitter:
    """The estimator's choices, as a fit needs them. The first of the `designs` is the safe one.

    If the choice is left open, `untiled` are the designs for a kernel that no one metric serves.
    With `may_back`, they may get a base of shared sites.
    Labels and counts say too little to tell kernels apart in held-out trials, or to find two
    scales. So they get one plain kernel and the safe design.
    """

    kernel: Kernel | None
    designs: list[Design]
    untiled: list[Design] | None
    may_back: bool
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
        return self._for_kernel(choice.kernel, data)._validate(chooser, choice, data, rng)

    @property
    def _is_calibrated(self) -> bool:
        """Whether the user has left the kernel's form to the data, and so its error bars too.

        A Gibbs kernel's fields follow the differences between neighbours, which say little of gaps.
        """
        if self.kernel is None:
            return True
        parts = (leaf for leaf, _ in leaves(self.kernel) if isinstance(leaf, Gibbs))
        is_open = any(part.stiffness is None for part in parts)
        return is_open and self.search.optimizer.method is not None

    def _for_kernel(self, kernel: Kernel, data: TrainingData) -> "LocalFitter":
        """Return the fitter whose designs follow the kernel term by term, if they must."""
        # The default kernels of a map differ in their range far more than in their shape.
        designs = self.untiled if self.untiled and self.kernel is not None else self.designs
        if designs[0].method in ("all", "tiles"):
            return self
        points = data.rows.points[first_rows(data.site_labels)[:_N_SITES_FOR_TERMS]]
        if not isinstance(search_by_term(points, covariance_of_kernel(kernel, points)), TermSearch):
            return self
        return replace(self, designs=[design._replace(by_term=True) for design in designs])

    def _validate(
        self,
        chooser: KernelChooser,
        choice: KernelChoice,
        data: TrainingData,
        rng: np.random.Generator,
    ) -> tuple[Choice, bool]:
        rows = data.table(self.basis)
        design = self.designs[0]
        if design.method == "tiles":
            choice = chooser.for_gaps(choice)
        choice, field = self._refine(chooser, choice, rows, rng)
        defaults = choice.defaults
        kernels = [choice.kernel]
        if defaults and not self.local_fit:
            rivals = defaults.candidates[1:]
            kernels += [defaults.kernels.kernel(rival, all_columns=True) for rival in rivals]

        trend = field.trend(choice.kernel, design, self.basis, self.search.runner)
        field = field.less_trend(trend)
        solvers = field.solvers(kernels, design)
        backed = (
            backed_design(solvers[0], design) if self.may_back and design.method == "nn" else None
        )
        trials = None if backed else self._draw_trials(choice.kernel, solvers[0], field.sites, rng)
        if backed:
            design = backed[0]
        if trials and len(self.designs) > 1:
            design = trials.best_design(solvers[0], self.designs)
        local_fit = self._plan_local_fit(solvers[0], design, data)

        calibration = errors = None
        if self._is_calibrated:
            chosen, calibration, errors = _calibrate(trials, solvers, design, local_fit)
            kernels = [kernels[index] for index in chosen]
            # The hidden sites also tuned the hyperparameters, so their errors are too small.
            factor = optimism(defaults.candidates[0].n_fitted, len(rows)) if defaults else 1.0
            factor *= constant_factor(backed[1]) if backed else 1
            variance = calibration.variance.times(factor)
            if trials and not defaults:
                knots = variance.knots[:-1]
                raised = gap_optimism(choice.kernel, field.sites, knots, self.search.optimizer)
                variance = variance._replace(shifts=variance.shifts + np.append(raised, 0))
            calibration = replace(calibration, variance=variance)
            # The mean of a pool has lighter tails than its rows have.
            errors = None if field.has_pools else errors
        learned = Learned(
            kernels, self.basis, trend, design, local_fit, calibration, field.most_pooled
        )
        posterior = posterior_of(learned, field)
        is_exact = design.method == "all"
        return Choice(learned, posterior, errors, kernels[0], is_exact), choice.converged

    def _refine(
        self, chooser: KernelChooser, choice: KernelChoice, rows: Sites, rng: np.random.Generator
    ) -> tuple[KernelChoice, Field]:
        """Pool the sites, and search again on ever larger pools for as long as they grow.

        A search sees a signal only within its terms' neighbours. Pools that were far larger than
        those would average away one that it has taken for noise.
        """
        field_of = partial(Field.of_rows, rows=rows, labels=chooser.labels, design=self.designs[0])
        is_searched = self.kernel is None and self.search.optimizer.method is not None
        if not is_searched or self.search.has_weak_rows:
            return choice, field_of(choice.kernel)
        n_searched = chooser.labels.max() + 1
        most_pooled = _POOL_GROWTH
        while True:
            field = field_of(choice.kernel, most_pooled=most_pooled)
            if _LEAST_POOLING * len(field.sites) > n_searched:
                break
            # Any mean that was not asked for is the last term, and stays in the targets.
            padding = ((0, rows.terms.shape[1] - len(choice.coefficients)), (0, 0))
            pools = field.sites.less_trend(np.pad(choice.coefficients, padding))
            del field
            choice = chooser.refine(choice, pools, rng)
            n_searched = len(pools)
            most_pooled *= _POOL_GROWTH
            del pools
        return choice, field

    def _draw_trials(
        self, kernel: Kernel, leader: NeighborKriging, sites: Sites, rng: np.random.Generator
    ) -> Trials | None:
        is_needed = (self._is_calibrated or len(self.designs) > 1) and not self.search.has_weak_rows
        if not (
            is_needed and len(sites) >= _MIN_SITES_TO_VALIDATE and is_native(kernel, sites.points)
        ):
            return None
        n_single = _N_TRIALS if self._is_calibrated and not self.local_fit else _N_FEW_TRIALS
        n_gaps = n_single // _EXACT_GAP_COST if self.designs[0].method == "all" else n_single
        return Trials.draw(leader, sites, n_single, n_gaps, self.designs, rng, self.search.runner)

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
    roughness = (
        np.zeros(len(trials.log_gaps)) if local_fit else trials.roughness(solvers[0], design)
    )
    errors = trials.errors(solvers, design, local_fit)
    is_tiled = design.method == "tiles"
    return Calibration.learn(errors, trials.log_gaps, trials.balls.n_single, roughness, is_tiled)
