"""Predictions from few rows: an average over kernels, in the place of a model's single best."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklgp._data.columns import Rows, Tangents
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.kernel_choice import KernelChooser
from sklgp._fitting.kernel_draws import KernelDraws, draw_kernels
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._predictive.joint import JointMixture
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.posterior import Slopes
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.slopes import average_of_smooth
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.parallel import Runner

from .reporting import Estimates

# Every member that gets a draw factorises a matrix over the queries, so this limit is lower.
_MAX_EXACT_DRAWS = 1500


class LearnedAverage(NamedTuple):
    """One target's kernels, and the terms of its trend."""

    draws: KernelDraws
    basis: TrendBasis

    @classmethod
    def fit(
        cls, data: TrainingData, basis: TrendBasis, search: KernelSearch, rng: np.random.Generator
    ) -> "LearnedAverage":
        # The rows' own spread is no bound on the mean here, as a few may be alike by chance.
        basis = replace(basis, intercept_std=np.inf)
        rows = data.table(basis)
        space = KernelChooser(rows, data.site_labels, search).default_kernels.space()
        return cls(draw_kernels(rows, data.site_labels, space, rng), basis)

    def condition(self, data: TrainingData) -> "AveragedKriging":
        sites = data.table(self.basis).pool_equals(data.site_labels)
        members = []
        for covariance in self.draws.covariances():
            noise = sites.noise(covariance.white)
            solver = DenseKriging(covariance, sites.points, sites.values, noise)
            solver.max_exact_draws = _MAX_EXACT_DRAWS
            members.append(UniversalKriging.condition(solver, sites, self.basis, Runner()))
        return AveragedKriging(members)


@dataclass(frozen=True)
class AveragedKriging:
    """An equal mixture of exact posteriors."""

    members: list[UniversalKriging]

    @property
    def cost(self) -> float:
        return sum(member.cost for member in self.members)

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        moments = [member.moments(rows, with_spread) for member in self.members]
        means = np.array([one.mean for one in moments])
        stds = np.array([one.std(include_noise) for one in moments])
        return Marginals(means, stds, weights=1 / len(moments))

    def slopes(self, rows: Rows, tangents: Tangents) -> Slopes:
        means, variances = zip(
            *(member.slopes(rows, tangents) for member in self.members), strict=True
        )
        each = np.concatenate(means)
        spread = average_of_smooth(np.ones(1), each, np.array(variances), each.mean(axis=0))
        return Slopes(each, spread)

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointMixture:
        members = self.members
        return JointMixture(
            (len(rows.points), members[0].n_targets),
            np.full(len(members), 1 / len(members)),
            lambda index: members[index].joint(rows, include_noise, runner),
        )

    def estimates(self, n_covariates: int) -> Estimates:
        """Return the noise and the trend, with the members' disagreement in its errors."""
        return Estimates.mixture([Estimates.of_kriging(one, n_covariates) for one in self.members])
