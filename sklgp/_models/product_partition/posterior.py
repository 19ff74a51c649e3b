"""Predictions from the kept partitions. Each new row joins a cluster on its own.

The noise-free function is the mean of y at a row: the clusters' lines, weighed by the chance of
joining each. Which one a measurement comes from is part of its noise.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._data.training import TrainingData
from sklgp._estimator.reporting import Estimates
from sklgp._predictive.joint import (
    Independent,
    JointMixture,
    JointSum,
    LowRank,
    Total,
    draw_batches,
)
from sklgp._predictive.marginals import Marginals
from sklgp._utils.parallel import TASK_COST, Runner

from .clusters import Clusters
from .problem import NOISE_FLOOR, ClusterProblem, ClusterState
from .view import ClusterDraws, ClusterView

# A batch holds so many components in all, or visits so many pairs of rows.
_BATCH_COMPONENTS = 200_000
_BATCH_PAIRS = 2e7


class Lines(NamedTuple):
    """Each cluster's regression in the target's units, and last that of a new cluster."""

    coefficients: Floats
    roots: Floats
    noises: Floats

    def moments(self, terms: Floats) -> tuple[Floats, Floats]:
        """Return each line's mean and variance, with shape (clusters, rows)."""
        loadings = terms @ self.roots
        return self.coefficients @ terms.T, np.einsum("kij,kij->ki", loadings, loadings)


@dataclass(frozen=True)
class _Measurements:
    """The errors of new measurements under one partition, about their `mean`."""

    lines: Lines
    terms: Floats
    chances: Floats
    mean: Floats
    function: LowRank

    def add_covariance(self, total: Total) -> None:
        means, variances = self.lines.moments(self.terms)
        squares = (means - self.mean) ** 2 + variances + self.lines.noises[:, None]
        own = (self.chances * squares).sum(axis=0) - (self.function.loadings**2).sum(axis=1)
        self.function.add_covariance(total)
        Independent(np.sqrt(np.maximum(own, 0))[:, None]).add_covariance(total)

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        coefficients, roots, noises = self.lines
        n_samples = out.shape[2]
        drawn = coefficients[..., None] + roots @ rng.standard_normal(
            (*coefficients.shape, n_samples)
        )
        ends = np.cumsum(self.chances, axis=0)
        for part in draw_batches(out):
            uniforms = rng.random(out[part, 0].shape)
            values = np.empty(uniforms.shape)
            errors = rng.standard_normal(uniforms.shape)
            for cluster in reversed(range(len(noises))):
                joins = uniforms < ends[cluster, part, None] if cluster < len(noises) - 1 else ...
                line = self.terms[part] @ drawn[cluster]
                values[joins] = (line + np.sqrt(noises[cluster]) * errors)[joins]
            out[part, 0] += values - self.mean[part, None]


@dataclass(frozen=True)
class ClusterPosterior:
    """An equal mixture over the draws, each of which is a mixture over its clusters."""

    view: ClusterView
    problem: ClusterProblem
    draws: list[ClusterState]

    @classmethod
    def condition(cls, data: TrainingData, learned: ClusterDraws) -> "ClusterPosterior":
        problem = learned.view.problem(data, np.flatnonzero(~data.is_wild[:, 0]))
        return cls(learned.view, problem, learned.draws)

    @cached_property
    def _clusters(self) -> list[Clusters]:
        return [Clusters(self.problem, draw, len(draw.log_noises) + 1) for draw in self.draws]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_clusters"}

    @cached_property
    def lines(self) -> list[Lines]:
        found = []
        unit = self.view.unit
        for clusters, draw in zip(self._clusters, self.draws, strict=True):
            coefficients, roots, noises = clusters.regressions()
            # A new cluster has the prior's mean, but no more noise than all the rows together.
            noises[-1] = np.exp(min(draw.noise_center + np.exp(2 * draw.log_noise_spread) / 2, 0))
            noises *= self.problem.learns_noise
            found.append(
                Lines(self.view.coefficients + unit * coefficients, unit * roots, unit**2 * noises)
            )
        return found

    @property
    def cost(self) -> float:
        n_components = sum(len(draw.log_noises) + 1 for draw in self.draws)
        visits_rows = self.problem.cohesion in ("centroid", "diameter")
        n_pairs = visits_rows * len(self.draws) * len(self.problem.y)
        width = 1 + self.problem.terms.shape[1] / 4
        return TASK_COST * (width * n_components / _BATCH_COMPONENTS + n_pairs / _BATCH_PAIRS)

    def chances(self, draw: int, features: Floats) -> Floats:
        """Return the rows' chances to join a draw's clusters, with shape (clusters, rows)."""
        return special.softmax(self._clusters[draw].log_odds(features), axis=1).T

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        terms = self.view.terms(rows)
        features = self.view.features(rows, terms)
        components = []
        for draw, lines in enumerate(self.lines):
            chances = self.chances(draw, features)
            means, variances = lines.moments(terms)
            if include_noise and with_spread:
                components.append([means, variances + lines.noises[:, None], chances])
            else:
                mean = (chances * means).sum(axis=0, keepdims=True)
                variance = (chances**2 * variances).sum(axis=0, keepdims=True)
                components.append([mean, variance, np.ones(mean.shape)])
        means, variances, chances = np.concatenate(components, axis=1)[..., None]
        return Marginals(means, np.sqrt(variances), weights=chances / len(self.draws))

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointMixture:
        terms = self.view.terms(rows)
        features = self.view.features(rows, terms)

        def under(draw: int) -> JointSum:
            lines = self.lines[draw]
            chances = self.chances(draw, features)
            mean = (chances * (lines.coefficients @ terms.T)).sum(axis=0)
            function = LowRank(np.hstack(chances[..., None] * (terms @ lines.roots)))
            if include_noise:
                return JointSum(
                    mean[:, None], [_Measurements(lines, terms, chances, mean, function)]
                )
            return JointSum(mean[:, None], [function])

        return JointMixture((len(terms), 1), np.full(len(self.draws), 1 / len(self.draws)), under)

    def line_estimates(self, shares: list[Floats], n_covariates: int) -> Estimates:
        """Return an average of the clusters' lines and noises, given each draw's shares."""
        to_raw = self.view.basis.to_raw_covariates(n_covariates)
        floor = np.array([NOISE_FLOOR * self.view.unit**2])
        parts = []
        for lines, share in zip(self.lines, shares, strict=True):
            variances = share**2 @ ((to_raw @ lines.roots[:-1]) ** 2).sum(axis=2)
            coefficients = to_raw @ (share @ lines.coefficients[:-1])
            noise = share @ lines.noises[:-1, None]
            parts.append(Estimates(noise, floor, coefficients[None], np.sqrt(variances)[None]))
        return Estimates.mixture(parts)

    def estimates(self, n_covariates: int) -> Estimates:
        """Return the means over the training rows."""
        shares = [np.bincount(draw.labels) / len(draw.labels) for draw in self.draws]
        return self.line_estimates(shares, n_covariates)
