"""The search for the kernel: scikit-learn's own for a given one, a wider one for the default."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.amplitude import amplitude_direction
from sklgp._covariance.gibbs_parts import adapt_kernel, has_gibbs
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._data.sites import shuffled_sites
from sklgp._estimator.convergence import warn_of_each_bound, warn_unless_settled
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.gibbs_fit import fit_fields
from sklgp._fitting.gibbs_search import GibbsSearch
from sklgp._fitting.kernel_search import DefaultSearch
from sklgp._fitting.optimize import Objective, Optimizer, Optimum
from sklgp._fitting.wild_values import OutlierSearch
from sklgp._solvers.criteria import ExactLoss
from sklgp._solvers.vecchia import Observations
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import make_generator

from .posterior import Posterior
from .problem import Problem

_TOLERANCE = 1e-7
_FINE_TOLERANCE = 1e-11


def _plain_search(objective: Objective, start: Floats, bounds: Floats) -> Optimum:
    """Run L-BFGS-B as scikit-learn does, so that both end on the same one of several peaks."""
    result = optimize.minimize(objective, start, jac=True, bounds=bounds, method="L-BFGS-B")
    return Optimum(result.x, result.fun, result.status != 1)


@dataclass(frozen=True)
class KernelFitter:
    """Fits one kernel to all of a problem's targets."""

    problem: Problem
    criterion: str
    optimizer: Optimizer
    runner: Runner

    def _loss(self, kernel: Kernel, always_floor: bool = True) -> ExactLoss:
        form = kernel_form(kernel, self.problem.points)
        pins = self.criterion == "loo" and amplitude_direction(kernel) is not None
        return ExactLoss(form, self.problem, self.criterion, always_floor, pins)

    def fit_given(
        self, kernel: Kernel, random_state: np.random.RandomState | np.random.Generator
    ) -> Kernel:
        """Fit a user's kernel, from its own values and from any random starts."""
        kernel = clone(kernel)
        method = self.optimizer.method
        adapted = adapt_kernel(kernel, self.problem.points)
        if method is None or adapted.n_dims == 0:
            return adapted
        if has_gibbs(kernel):
            return self._fit_gibbs(kernel, make_generator(random_state))
        is_loo = self.criterion == "loo"
        loss = self._loss(kernel, always_floor=is_loo)
        bounds = kernel.bounds
        starts = [kernel.theta, *self.optimizer.restarts(bounds, random_state)]
        if callable(method) or self.criterion != "ml":
            best = self.optimizer.best_of(
                loss, starts, bounds, loss.n_rows, _FINE_TOLERANCE, self.runner
            )
        else:
            tasks = [(loss, start, bounds) for start in starts]
            ends = self.runner.map(_plain_search, tasks, "Fitting the kernel")
            best = min(ends, key=lambda end: end.loss)
        kernel.theta = best.theta
        if best.converged:
            warn_of_each_bound(kernel)
        else:
            warn_unless_settled([kernel], converged=False)
        return self._settle_amplitude(kernel) if is_loo else kernel

    def _fit_gibbs(self, kernel: Kernel, rng: np.random.Generator) -> Kernel:
        """Fill in what a kernel leaves open by the fast likelihood, then fit it exactly."""
        problem = self.problem
        points = self.problem.points
        residuals = self.problem.targets
        if problem.terms.size:
            start = Posterior(adapt_kernel(kernel, points), problem.groups()[0], True)
            residuals = start.problem.targets - problem.terms @ start.coefficients
        rows = shuffled_sites(points, rng)
        data = Observations.from_rows(points, rows, residuals, problem.known_noise.mean(axis=1))
        kernel = GibbsSearch(kernel, data, self.optimizer, self.runner).run(rng)
        fit = fit_fields(kernel, points, self._loss(kernel), self.optimizer)
        warn_unless_settled([fit.kernel], fit.converged)
        return self._settle_amplitude(fit.kernel) if self.criterion == "loo" else fit.kernel

    def _settle_amplitude(self, kernel: Kernel) -> Kernel:
        """Take the last small step to standardised leave-one-out errors of unit variance."""
        direction = amplitude_direction(kernel)
        parts = [Posterior(kernel, group, True).leave_one_out() for group in self.problem.groups()]
        misfit = np.log(
            np.mean([errors**2 / variances[:, None] for errors, variances in parts]) + 1e-300
        )
        # A larger one means that a bound, or known noise, holds the amplitude.
        if direction is not None and abs(misfit) < 0.01:
            kernel.theta = kernel.theta + misfit * direction
        return kernel

    def fit_default(self, on_sphere: bool, rng: np.random.Generator) -> tuple[Kernel, Floats]:
        """Choose a family for one target by the fast likelihood, then fit it exactly.

        Also returns the extra noise that outliers get.
        """
        problem = self.problem
        points = self.problem.points

        def search_scaled_to(values: Floats) -> DefaultSearch:
            defaults = DefaultKernels(points, float(np.mean(values**2)), on_sphere, rotate=True)
            return DefaultSearch(defaults, self.optimizer, self.runner, tilt=0.0)

        residuals = problem.targets
        sites = shuffled_sites(points, rng)
        if problem.terms.size:
            rough = Posterior(search_scaled_to(residuals).kernels.rough_kernel(), problem, True)
            residuals = residuals - problem.terms @ rough.coefficients
        known = problem.known_noise[:, 0]
        outliers = OutlierSearch(points, sites, on_sphere, self.optimizer, self.runner)
        extra = outliers.extra_noise(residuals[:, 0], known)
        exact = replace(self, problem=replace(problem, known_noise=(known + extra)[:, None]))

        search = search_scaled_to(residuals[extra == 0])
        defaults = search.kernels
        data = Observations.from_rows(points, sites, residuals, known + extra)
        best = search.candidates(data, search.pilot(data), rng)[0]
        if self.optimizer.method is None:
            return _frozen(defaults.kernel(best, all_columns=True)), extra
        if self.criterion != "ml" or problem.terms.size or not search.is_exact(data):
            narrow = replace(
                exact.problem, points=np.ascontiguousarray(points[:, defaults.columns])
            )
            task = (best, replace(self, problem=narrow)._loss, self.optimizer, _TOLERANCE)
            (best,) = self.runner.map(defaults.fit, [task], "Fitting the kernel")
        if self.criterion == "loo":
            return exact._settle_amplitude(defaults.kernel(best, all_columns=True)), extra
        return defaults.kernel(best.amplified(best.optimism(len(points))), all_columns=True), extra


def _frozen(kernel: Kernel) -> Kernel:
    """Mark every hyperparameter as fixed."""
    return kernel.set_params(**{f"{spec.name}_bounds": "fixed" for spec in kernel.hyperparameters})
