"""A fitted exact GP: a kernel and a posterior for each group of targets."""

from dataclasses import dataclass

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._data.columns import Rows
from sklgp._predictive.joint import ScaledJoint, SideBySide
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.sequential import error_correlation
from sklgp._solvers.criteria import ExactLoss
from sklgp._solvers.trend import TrendBasis
from sklgp._utils.parallel import Runner, batches

from .posterior import Posterior
from .problem import Problem


@dataclass
class Model:
    """`positions` gives, for each of the caller's rows, the problem's row that stands for it."""

    kernels: list[Kernel]
    problem: Problem
    basis: TrendBasis
    positions: Indices
    criterion: str
    always_floor: bool

    def __post_init__(self) -> None:
        pairs = zip(self.kernels, self.problem.groups(), strict=True)
        self.posteriors = [Posterior(kernel, group, self.always_floor) for kernel, group in pairs]

    @classmethod
    def prior(cls, kernel: Kernel, rows: Rows, n_targets: int) -> "Model":
        """Return the prior, as the posterior given one row of overwhelming noise."""
        no_terms = np.empty((1, 0))
        problem = Problem(
            rows.points[:1], np.zeros((1, n_targets)), no_terms, np.full((1, 1), 1e200)
        )
        basis = TrendBasis.from_rows(Rows(problem.points, no_terms), None)
        return cls([kernel], problem, basis, np.arange(1), "ml", always_floor=True)

    def batches(self, n_rows: int) -> list[slice]:
        """Split queries so that a batch keeps BLAS busy and takes little memory."""
        per_point = 400 * len(self.posteriors) + self.problem.targets.shape[1] / 10
        return batches(n_rows, per_point * len(self.problem.points))

    def likelihood_loss(self, kernel: Kernel, problem: Problem) -> ExactLoss:
        """Return the negative log likelihood: the restricted one if that was the criterion."""
        criterion = "reml" if self.criterion == "reml" else "ml"
        return ExactLoss(kernel_form(kernel, problem.points), problem, criterion, self.always_floor)

    def log_likelihood(self) -> float:
        """Return the fitted value, summed over the targets."""
        return -sum(
            self.likelihood_loss(kernel, posterior.problem).given_factor(posterior.dense.factor)
            for kernel, posterior in zip(self.kernels, self.posteriors, strict=True)
        )

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        """Return the distributions of one batch."""
        means = []
        stds = []
        for posterior in self.posteriors:
            mean, signal, noise, loadings = posterior.predict(rows, self.basis, with_spread)
            std = np.sqrt(signal + noise * include_noise + (loadings**2).sum(axis=1))
            means.append(mean)
            stds.append(np.broadcast_to(std[:, None], mean.shape))
        return Marginals(np.hstack(means)[None], np.hstack(stds)[None])

    def joint(self, rows: Rows, include_noise: bool, as_matrix: bool, runner: Runner) -> SideBySide:
        """Return the joint distribution of the rows."""
        tasks = [(rows.take(part), self.basis, True) for part in self.batches(len(rows.points))]
        groups = []
        for posterior in self.posteriors:
            parts = runner.map(posterior.predict, tasks, "Predicting")
            mean, signal, noise, loadings = map(np.concatenate, zip(*parts, strict=True))
            sites, correlation = error_correlation(
                posterior.covariance,
                self.problem.points,
                posterior.noise,
                rows.points,
                posterior.dense,
                as_matrix,
                runner,
            )
            field_std, noise_std = (
                np.broadcast_to(np.sqrt(variance)[:, None], mean.shape)
                for variance in (signal, noise * include_noise)
            )
            groups.append(ScaledJoint(mean, field_std, noise_std, loadings, sites, correlation))
        return SideBySide(groups)

    def leave_one_out(self, include_noise: bool) -> tuple[Floats, Floats]:
        """Return the means and standard deviations at the caller's rows, as (rows, targets)."""
        means = []
        stds = []
        for posterior in self.posteriors:
            targets = posterior.problem.targets
            known = posterior.problem.known_noise[:, 0]
            errors, variances = posterior.leave_one_out()
            learned = (posterior.noise - known) * include_noise
            std = np.sqrt(np.maximum(variances - posterior.dense.noise, 0) + learned)
            means.append(targets - errors)
            stds.append(np.broadcast_to(std[:, None], targets.shape))
        return np.hstack(means)[self.positions], np.hstack(stds)[self.positions]
