"""Fit a kernel by an exact criterion. The engine's search finds where to start."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.amplitude import amplitude_direction
from sklgp._covariance.gibbs_parts import adapt_kernel, has_gibbs
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._data.sites import Sites
from sklgp._data.trend_basis import TrendBasis
from sklgp._estimator.convergence import warn_of_each_bound, warn_unless_settled
from sklgp._fitting.gibbs_fit import fit_fields
from sklgp._fitting.gibbs_search import GibbsSearch
from sklgp._fitting.kernel_choice import KernelChooser
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.optimize import Objective, Optimum
from sklgp._solvers.criteria import ExactLoss
from sklgp._utils.validation import make_generator

from .posterior import ExactPosterior

# In loss per row. Each is a digit finer than the search's, since an exact loss has no sampling
# error to hide behind.
_DEFAULT_TOLERANCE = 1e-7
_GIVEN_TOLERANCE = 1e-11
# In the log amplitude. A larger misfit means that a bound, or known noise, holds the amplitude.
_LARGEST_LAST_STEP = 0.01


def _plain_search(objective: Objective, start: Floats, bounds: Floats) -> Optimum:
    """Run L-BFGS-B as scikit-learn does, so that both end on the same one of several peaks."""
    result = optimize.minimize(objective, start, jac=True, bounds=bounds, method="L-BFGS-B")
    return Optimum(result.x, result.fun, result.status != 1)


@dataclass(frozen=True)
class ExactFitter:
    """Fits one kernel to groups of targets, which have the same rows but their own known noise."""

    groups: list[Sites]
    site_labels: Indices
    basis: TrendBasis
    criterion: str
    search: KernelSearch

    def _loss(self, kernel: Kernel, always_floor: bool = True) -> ExactLoss:
        form = kernel_form(kernel, self.groups[0].points)
        pins_amplitude = self.criterion == "loo" and amplitude_direction(kernel) is not None
        return ExactLoss(form, self.groups, self.criterion, always_floor, pins_amplitude)

    def fit_given(
        self, kernel: Kernel, random_state: np.random.RandomState | np.random.Generator
    ) -> Kernel:
        """Fit a user's kernel, from its own values and from any random starts."""
        kernel = clone(kernel)
        optimizer = self.search.optimizer
        runner = self.search.runner
        adapted = adapt_kernel(kernel, self.groups[0].points)
        if optimizer.method is None or adapted.n_dims == 0:
            return adapted
        if has_gibbs(kernel):
            return self._fit_gibbs(kernel, make_generator(random_state))
        loss = self._loss(kernel, always_floor=self.criterion == "loo")
        bounds = kernel.bounds
        starts = [kernel.theta, *optimizer.restarts(bounds, random_state)]
        if callable(optimizer.method) or self.criterion != "ml":
            best = optimizer.best_of(loss, starts, bounds, loss.n_rows, _GIVEN_TOLERANCE, runner)
        else:
            tasks = [(loss, start, bounds) for start in starts]
            ends = runner.map(_plain_search, tasks, "Fitting the kernel")
            best = min(ends, key=lambda end: end.loss)
        kernel.theta = best.theta
        if best.converged:
            warn_of_each_bound(kernel)
        else:
            warn_unless_settled([kernel], converged=False)
        return self._settle_amplitude(kernel)

    def _fit_gibbs(self, kernel: Kernel, rng: np.random.Generator) -> Kernel:
        """Fill in what a kernel leaves open by the fast likelihood, then fit it exactly."""
        rows = self.groups[0]
        optimizer = self.search.optimizer
        chooser = KernelChooser(rows, self.site_labels, self.search)
        sites = chooser.residuals(chooser.trend(adapt_kernel(kernel, rows.points)).coefficients)
        kernel = GibbsSearch(kernel, sites, optimizer, self.search.runner).run(rng)
        fit = fit_fields(kernel, rows.points, self._loss(kernel), optimizer)
        warn_unless_settled([fit.kernel], fit.converged)
        return self._settle_amplitude(fit.kernel)

    def _settle_amplitude(self, kernel: Kernel) -> Kernel:
        """For "loo", take the last small step to standardised errors of unit variance."""
        direction = amplitude_direction(kernel)
        if self.criterion != "loo" or direction is None:
            return kernel
        squares = []
        for rows in self.groups:
            if self.basis.as_asked() is not self.basis:
                rows = replace(rows, terms=np.ones((len(rows), 1)))
            errors, variances = ExactPosterior.of_rows(kernel, rows, self.basis).leave_one_out()
            squares.append(errors**2 / variances[:, None])
        misfit = np.log(np.mean(squares) + 1e-300)
        if abs(misfit) < _LARGEST_LAST_STEP:
            kernel.theta = kernel.theta + misfit * direction
        return kernel

    def fit_default(self, rng: np.random.Generator) -> Kernel:
        """Choose a family for one target by the fast likelihood, then fit it exactly."""
        (rows,) = self.groups
        choice = KernelChooser(rows, self.site_labels, self.search).choose(None, rng)
        if self.search.optimizer.method is None:
            return _frozen(choice.kernel)
        assert choice.defaults
        kernels, (best, *_), likelihood, _ = choice.defaults
        if self.criterion != "ml" or rows.terms.size or not likelihood.is_exact:
            narrow = replace(rows, points=kernels.seen(rows.points))
            loss_of = replace(self, groups=[narrow])._loss
            (best,) = self.search.fit_each(kernels, [best], loss_of, _DEFAULT_TOLERANCE)
        if self.criterion != "loo":
            best = best.amplified(choice.defaults.inflation(best, len(rows)))
        return self._settle_amplitude(kernels.kernel(best, all_columns=True))


def _frozen(kernel: Kernel) -> Kernel:
    """Mark every hyperparameter as fixed."""
    return kernel.set_params(**{f"{spec.name}_bounds": "fixed" for spec in kernel.hyperparameters})
