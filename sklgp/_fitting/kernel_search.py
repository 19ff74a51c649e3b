"""The one search for a kernel: a user's own, or the best of some default families.

It maximises a sample of the Vecchia likelihood, whose size a `Budget` sets. The sites must be in
random order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.covariance import NativeCovariance
from sklgp._core.typing import Floats
from sklgp._covariance.gibbs_parts import adapt_kernel, has_gibbs
from sklgp._covariance.kernel_forms import covariance_of_kernel, is_native
from sklgp._covariance.search import MetricSearch, search_for
from sklgp._covariance.term_search import TermSearch, search_by_term
from sklgp._covariance.views import distortion
from sklgp._data.columns import SPHERE_DIMS
from sklgp._data.sites import Sites
from sklgp._predictive.normal import normal_crps
from sklgp._solvers.blocks import Blocks, sampled_blocks
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.vecchia import VecchiaLikelihood
from sklgp._utils.parallel import Runner

from .budgets import GAP_TILT, MAX_SPATIAL_DIMS, Budget
from .candidates import Candidate, best_of
from .default_kernels import SMOOTHNESSES, DefaultKernels, LossOf
from .gibbs_fit import fit_fields
from .gibbs_search import GibbsSearch
from .optimize import Optimizer
from .shrinkage import has_many_columns, shrink

# A pilot only has to find the metric, so it gets this share of the terms, and this tolerance.
_PILOT_SHARE = 0.25
PILOT_TOLERANCE = 1e-4
# A user reads the fitted values of their own kernel, so it is taken to two more digits.
_GIVEN_TOLERANCE_FACTOR = 1e-4
# The fields of a Gibbs kernel need terms all over space.
_FIELD_BUDGET_FACTOR = 5
# With fewer sites, two ranges cannot be told from one.
_MIN_SITES_FOR_TWO_SCALES = 200
# So many sites tell apart two kernels whose errors differ by a tenth.
_N_LEFT_OUT = 300
# The shares of a rough term's variance that may have stood in for noise.
_ROUGH_SHARES = (0.003, 0.03)
# Beside effects, a second term may stretch the metric so much more in one direction than another.
_MOST_DISTORTION = 2.5


class KernelFit(NamedTuple):
    """A user's kernel after its search, and whether that converged."""

    kernel: Kernel
    converged: bool = True


class Families(NamedTuple):
    """The default kernels to choose from.

    `smoothnesses` ascend, and the `required` ones are fitted whether or not they pay. With
    `two_scales`, the sum of a short and a long range is tried too.
    """

    smoothnesses: Sequence[float] = SMOOTHNESSES
    required: Sequence[float] = ()
    two_scales: bool = True

    @property
    def pilot_nu(self) -> float:
        """The second roughest, which suits rough and smooth fields tolerably."""
        return self.smoothnesses[:2][-1]


# For a first look at the data, or for data that could not tell more apart.
PLAIN_FAMILIES = Families(smoothnesses=(0.5, 1.5, 2.5), two_scales=False)


@dataclass(frozen=True)
class KernelSearch:
    """Fits kernels to sites from `Sites.pool_equals`, whose targets have zero mean.

    Without `learns_noise`, the known noise is all there is, and default kernels add next to none.
    With `has_weak_rows`, the targets are pseudo-observations of a log rate or of log odds.
    With `rotates`, the default kernels of a table may get axes of their own.

    With `has_effects`, the targets are what some effects leave. Such rows lie in layers, and a
    metric that strays would take all neighbours from one. So a second term may not change the
    metric much, and any earlier fit, the `guide`, takes the place of a pilot.
    """

    budget: Budget
    optimizer: Optimizer
    runner: Runner
    on_sphere: bool = False
    learns_noise: bool = True
    has_weak_rows: bool = False
    rotates: bool = False
    has_effects: bool = False
    guide: Kernel | None = None

    def _n_dims(self, metric: Floats) -> int:
        is_seen = np.count_nonzero(np.atleast_2d(metric), axis=0) > 0
        return int(is_seen.sum()) - int(self.on_sphere and is_seen[:SPHERE_DIMS].all())

    def blocks(self, points: Floats, metric: Floats, share: float = 1.0) -> list[Blocks]:
        """Sample a share of the budget's terms, with neighbours in this metric."""
        sampling = self.budget.scaled(share).sampling(self._n_dims(metric))
        return sampled_blocks(points, MetricSearch(points, metric), sampling, self.budget.tilt)

    def likelihood(
        self, sites: Sites, kernel: Kernel, share: float = 1.0, by_term: bool = False
    ) -> VecchiaLikelihood:
        """Sample a share of the budget's terms, with the neighbours that suit a kernel."""
        points = sites.points
        covariance = covariance_of_kernel(kernel, points)
        search = (search_by_term if by_term else search_for)(points, covariance)
        budget = self.budget.scaled(share)
        if not is_native(kernel, points):
            sampling = budget.object_kernel
        elif isinstance(search, TermSearch):
            # Each term needs neighbours of its own.
            sampling = budget.high_dimensional
        else:
            sampling = budget.sampling(self._n_dims(covariance.metric()))
        return VecchiaLikelihood(sites, sampled_blocks(points, search, sampling, budget.tilt))

    def fit_given(self, kernel: Kernel, sites: Sites, rng: np.random.Generator) -> KernelFit:
        """Fit a user's kernel, from its own values and from any random starts."""
        adapted = adapt_kernel(kernel, sites.points)
        if self.optimizer.method is None or adapted.n_dims == 0:
            return KernelFit(adapted)
        if has_gibbs(kernel):
            return self._fit_gibbs(kernel, sites, rng)
        starts = [kernel.theta, *self.optimizer.restarts(kernel.bounds, rng)]
        tolerance = _GIVEN_TOLERANCE_FACTOR * self.budget.tolerance
        # The second round has neighbours in the metric that the first one found.
        for _ in range(2):
            likelihood = self.likelihood(sites, kernel, by_term=True)
            loss = likelihood(kernel)
            end = self.optimizer.best_of(
                loss, starts, kernel.bounds, loss.n_rows, tolerance, self.runner
            )
            kernel = kernel.clone_with_theta(end.theta)
            starts = [end.theta]
            if likelihood.is_exact:
                break
        return KernelFit(kernel, end.converged)

    def _fit_gibbs(self, kernel: Kernel, sites: Sites, rng: np.random.Generator) -> KernelFit:
        """Settle what the kernel leaves open on a small sample, then refine it on a larger one."""
        kernel = GibbsSearch(kernel, sites, self.optimizer, self.runner).run(rng)
        tilted = replace(self, budget=self.budget._replace(tilt=GAP_TILT))
        likelihood = tilted.likelihood(sites, kernel, _FIELD_BUDGET_FACTOR)
        fit = fit_fields(kernel, sites.points, likelihood(kernel), self.optimizer)
        return KernelFit(fit.kernel, fit.converged)

    def fit_each(
        self,
        kernels: DefaultKernels,
        starts: Sequence[Candidate],
        loss_of: LossOf,
        tolerance: float | None = None,
    ) -> list[Candidate]:
        """Fit default kernels from each start, in parallel."""
        tolerance = tolerance or self.budget.tolerance
        tasks = [(start, loss_of, self.optimizer, tolerance) for start in starts]
        return self.runner.map(kernels.fit, tasks, "Fitting kernels") if tasks else []

    def restarts(
        self, kernels: DefaultKernels, like: Candidate, rng: np.random.Generator
    ) -> list[Candidate]:
        """Draw the extra starts that the user has asked for."""
        n_restarts = 0 if self.optimizer.method is None else self.optimizer.n_restarts
        return [kernels.random_start(like, rng) for _ in range(n_restarts)]

    def pilot_likelihood(self, kernels: DefaultKernels, sites: Sites) -> VecchiaLikelihood:
        """Sample a few terms, before anything is known of the metric."""
        blocks = self.blocks(sites.points, kernels.metric, _PILOT_SHARE)
        return VecchiaLikelihood(sites, blocks).through(kernels.seen)

    def pilot(self, kernels: DefaultKernels, sites: Sites, nu: float = 1.5) -> Candidate:
        """Find a rough metric, to choose neighbours by."""
        if self.guide is not None:
            guide = covariance_of_kernel(self.guide, sites.points)
            assert isinstance(guide, NativeCovariance)
            return kernels.start_like(guide, nu)
        likelihood = self.pilot_likelihood(kernels, sites)
        starts = kernels.starts(nu, likelihood)
        fitted = best_of(self.fit_each(kernels, starts, likelihood, PILOT_TOLERANCE))
        if self.optimizer.method is not None and has_many_columns(kernels, len(sites)):
            fitted = shrink(kernels, fitted, likelihood, self.optimizer, PILOT_TOLERANCE)
        fitted = self.believed(kernels, [fitted], likelihood, PILOT_TOLERANCE)[0]
        return self.checked(kernels, fitted, likelihood, PILOT_TOLERANCE)

    def refit_pilot(self, kernels: DefaultKernels, start: Candidate, sites: Sites) -> Candidate:
        """Fit a pilot from a start, with neighbours in that start's metric."""
        likelihood = self.likelihood(sites, kernels.kernel(start, all_columns=True), _PILOT_SHARE)
        return kernels.fit(start, likelihood.through(kernels.seen), self.optimizer, PILOT_TOLERANCE)

    def believed(
        self,
        kernels: DefaultKernels,
        fits: list[Candidate],
        loss_of: LossOf,
        tolerance: float | None = None,
    ) -> list[Candidate]:
        """Return the fits that are more than chance, best first.

        A search that has chased noise never saw the weak, broad signal that may lie under it. So
        that is looked for before the data are taken for plain noise.
        """
        kept = kernels.credible(fits, loss_of)
        if any(kept[0] is fit for fit in fits):
            return kept
        start = kernels.isotropic(fits[0].nu, np.sqrt(kernels.n_dims), noise=0.8)
        broad = self.fit_each(kernels, [start.with_term(variance=np.log(0.2))], loss_of, tolerance)
        return kernels.credible(fits + broad, loss_of)

    def checked(
        self,
        kernels: DefaultKernels,
        fitted: Candidate,
        likelihood: VecchiaLikelihood,
        tolerance: float,
    ) -> Candidate:
        """Return a fit of one term, or a better one that sees a signal in what it calls noise.

        One term must then give up one of two scales. The likelihood may hardly care which, but it
        is the fine one that predicts among the rows.
        """
        both = kernels.hidden_in_noise(fitted, likelihood, fitted.nu)
        if both is None:
            return fitted
        start = both.with_parts(both.terms[:1], both.noise).with_term(variance=0.0)
        rivals = [fitted, kernels.fit(start, likelihood, self.optimizer, tolerance)]
        return min(rivals, key=lambda one: _left_out_loss(kernels.kernel(one), likelihood.sites))

    def climb(
        self,
        kernels: DefaultKernels,
        likelihood: VecchiaLikelihood,
        pilot: Candidate,
        families: Families,
        rng: np.random.Generator,
    ) -> list[Candidate]:
        """Fit the pilot's family, and its neighbours for as long as they pay. Best come first."""
        rougher = [nu for nu in families.smoothnesses if nu < pilot.nu][-1:]
        smoother = [nu for nu in families.smoothnesses if nu > pilot.nu]
        beside_pilot = smoother[:1] if self.budget.tries_smoother else rougher
        others = sorted({*beside_pilot, *families.required} - {pilot.nu})
        starts = [pilot, *(_with_smoothness(pilot, nu) for nu in others)]
        found = {one.nu: one for one in self.fit_each(kernels, starts, likelihood)}

        for below, nu in zip([pilot.nu, *smoother], smoother, strict=False):
            if nu not in found and best_of(list(found.values())).nu == below:
                start = _with_smoothness(found[below], nu)
                (found[nu],) = self.fit_each(kernels, [start], likelihood)

        candidates = list(found.values())
        best = best_of(candidates)
        # In space a field that is smooth up close is often rough from afar.
        if best.nu <= pilot.nu or kernels.n_dims <= MAX_SPATIAL_DIMS:
            starts = [_with_smoothness(found[pilot.nu], nu) for nu in rougher if nu not in found]
            if families.two_scales and len(likelihood.sites) >= _MIN_SITES_FOR_TWO_SCALES:
                starts.append(_with_second_scale(best))
            candidates += self.fit_each(kernels, starts, likelihood)
        if families.two_scales:
            candidates += self._finer_scale(kernels, likelihood, best_of(candidates))

        starts = self.restarts(kernels, best_of(candidates), rng)
        if starts:
            candidates.append(best_of(self.fit_each(kernels, starts, likelihood)))
        if self.has_effects:
            metrics = [
                covariance_of_kernel(kernels.kernel(one), likelihood.sites.points).metric()
                for one in (best, *candidates)
            ]
            candidates = [
                one
                for one, metric in zip(candidates, metrics[1:], strict=True)
                if len(one.terms) == 1 or distortion(metric, metrics[0]) < _MOST_DISTORTION
            ]
        return self.believed(kernels, candidates, likelihood)

    def _finer_scale(
        self, kernels: DefaultKernels, likelihood: VecchiaLikelihood, best: Candidate
    ) -> list[Candidate]:
        """Fit a smooth fine term beside a broad one, if a start of that kind beats the best fit."""
        if len(best.terms) == 1:
            start = kernels.hidden_in_noise(best, likelihood, np.inf)
        elif best.nu == np.inf:
            start = None
        else:
            # Alone, the fine term had to be rough enough to pass for the broad one too.
            starts = [_smoothed(best, share) for share in _ROUGH_SHARES]
            start = best_of(kernels.score(starts, likelihood))
            start = start if start.loss < best.loss else None
        return self.fit_each(kernels, [start] if start else [], likelihood)


def _left_out_loss(kernel: Kernel, sites: Sites) -> float:
    """Return the mean CRPS of the last sites, each given its neighbours."""
    covariance = covariance_of_kernel(kernel, sites.points)
    noise = sites.noise(covariance.noise(sites.points))
    last = np.arange(len(sites))[-_N_LEFT_OUT:]
    solver = NeighborKriging(covariance, sites.points, sites.targets, noise)
    means, field = solver.leave_one_out(last)
    std = np.sqrt(field + noise[last])[:, None]
    return float(normal_crps(sites.targets[last] - means, std).mean())


def _with_smoothness(candidate: Candidate, nu: float) -> Candidate:
    """Return a start for another family.

    A smoother kernel may see a weak input that the noise has absorbed, but such an input has no
    gradient. So lengths are cut to 20 times the shortest, and a small noise is lowered twentyfold.
    """
    if nu < candidate.nu:
        return candidate.with_term(nu=nu)
    lengths = candidate.terms[0].lengths
    start = candidate.with_term(nu=nu, lengths=np.minimum(lengths, lengths.min() + np.log(20)))
    is_small = candidate.noise < np.log(1e-3)
    return replace(start, noise=candidate.noise - 3 * is_small)


def _with_second_scale(candidate: Candidate) -> Candidate:
    """Return a start that moves a third of the variance to a rough term of far longer range."""
    term = candidate.terms[0]
    broad = term._replace(nu=0.5, variance=-1.0, lengths=term.lengths + 2, shear=0 * term.shear)
    narrow = term._replace(variance=term.variance - 0.5, lengths=term.lengths - 0.3)
    return candidate.with_parts((narrow, broad), candidate.noise)


def _smoothed(candidate: Candidate, share: float) -> Candidate:
    """Return a start whose first term is Gaussian, and leaves a share of itself to the noise."""
    noise = np.logaddexp(candidate.noise, candidate.terms[0].variance + np.log(share))
    return replace(candidate.with_term(nu=np.inf), noise=float(noise))
