"""The joint distribution of a forest's predictions: a mixture of independent leaves."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from sklgp._core.dense import add_lower
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import first_rows, label_sites
from sklgp._mcmc.region_posterior import RegionPosterior
from sklgp._predictive.joint import Correlation, ScaledJoint, to_correlation
from sklgp._predictive.sequential import SequentialCorrelation
from sklgp._utils.parallel import Runner, batches

from .forest import Forest

# Up to here a dense Cholesky factorisation takes about a tenth of a second.
_MAX_DENSE_DRAWS = 2000


@dataclass(frozen=True)
class _PivotedCorrelation:
    """The correlation of a covariance matrix that may be singular to rounding."""

    covariance: Floats

    def matrix(self) -> Floats:
        return to_correlation(self.covariance.copy())

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        factor, pivots, rank, _ = linalg.lapack.dpstrf(self.covariance, lower=True)
        root = np.tril(factor)[np.argsort(pivots), :rank]
        root /= np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1e-300)
        out = np.empty((len(root), n_samples))
        for part in batches(n_samples, root.size / 10 + 100 * rank):
            out[:, part] = root @ rng.standard_normal((rank, part.stop - part.start))
        return out


def _field_correlation(
    leaf: RegionPosterior, points: Floats, variances: Floats, runner: Runner
) -> tuple[Indices, Correlation]:
    """Return each query's site, and the correlation of the kriging errors at the sites."""
    if not leaf.is_curved:
        return np.zeros(len(points), dtype=np.intp), _PivotedCorrelation(np.ones((1, 1)))
    queries = leaf.embed(points)
    if leaf.is_exact and len(points) <= _MAX_DENSE_DRAWS:
        return np.arange(len(points)), _PivotedCorrelation(leaf.dense.joint_covariance(queries))
    sites = label_sites(queries)
    sites = np.random.default_rng(0).permutation(sites.max() + 1)[sites]
    queries = queries[first_rows(sites)]
    relative = variances[first_rows(sites)] / leaf.variance
    designs = np.vstack([leaf.neighbors(queries[part]) for part in batches(len(queries), 1e5)])
    return sites, SequentialCorrelation.from_designs(
        leaf.correlation, leaf.points, leaf.row_noise, queries, designs, relative, runner
    )


class ForestJoint:
    """One target's distribution at some rows."""

    def __init__(
        self, forest: Forest, table: Floats, include_noise: bool, n_jobs: int | None
    ) -> None:
        self.forest = forest
        self.table = table
        self.include_noise = include_noise
        self.points = forest.columns.points(table)
        self.basis = forest.columns.basis(table)
        self.runner = Runner(n_jobs)

    def _within(self, leaf: RegionPosterior, rows: Indices) -> ScaledJoint:
        mean, field, loadings = leaf.predict(self.points[rows], self.basis[rows])
        return ScaledJoint(
            mean[:, None],
            np.sqrt(field)[:, None],
            np.full((len(rows), 1), np.sqrt(self.include_noise * leaf.noise)),
            loadings,
            *_field_correlation(leaf, self.points[rows], field, self.runner),
            leaf.degrees,
        )

    def _add_leaf(self, out: Floats, leaf: RegionPosterior, rows: Indices) -> Floats:
        """Add a leaf's covariance to the lower triangle, and return its means."""
        if leaf.is_curved and not leaf.is_exact:
            joint = self._within(leaf, rows)
            add_lower(out, rows, 0, joint.covariance()[..., 0], np.ones(len(rows)))
            return joint.mean[:, 0]
        mean, field, loadings = leaf.predict(self.points[rows], self.basis[rows])
        diagonal = out[rows, rows] + field + np.einsum("ij,ij->i", loadings, loadings)
        loadings /= np.sqrt(leaf.variance)
        whitened = np.empty((len(rows), len(leaf.points) if leaf.is_curved else 0))
        parts = batches(len(rows), whitened.size / 20, 128)
        if leaf.is_curved:
            queries = leaf.embed(self.points[rows])
            for part in parts:
                cross = leaf.correlation.cross(queries[part], leaf.points)
                whitened[part] = leaf.dense.whiten(cross).T
        positive = np.hstack([loadings, whitened])
        signed = np.hstack([loadings, -whitened])
        for part in parts:
            block = signed[part] @ positive[: part.stop].T
            if leaf.is_curved:
                block += leaf.correlation.cross(queries[part], queries[: part.stop])
            add_lower(out, rows, part.start, block, np.full(len(rows), leaf.variance**0.5))
        out[rows, rows] = diagonal + self.include_noise * leaf.noise
        return mean

    def covariance(self) -> Floats:
        """Return the mean of the draws' covariances, plus the covariance of their means."""
        n_rows = len(self.table)
        n_draws = len(self.forest.trees)
        out = np.zeros((n_rows, n_rows))
        means = np.empty((n_rows, n_draws))
        for draw in range(n_draws):
            for leaf, rows in self.forest.leaves_of(draw, self.table):
                means[rows, draw] = self._add_leaf(out, leaf, rows)
        means -= means.mean(axis=1, keepdims=True)
        for part in batches(n_rows, 1, 128):
            add_lower(
                out,
                np.arange(n_rows),
                part.start,
                means[part] @ means[: part.stop].T,
                np.ones(n_rows),
            )
            out[part, part] += np.tril(out[part, part], -1).T
            out[: part.start, part] = out[part, : part.start].T
        out *= self.forest.unit**2 / n_draws
        return out[..., None]

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Draw each sample from one of the forest's trees, which take turns in random order."""
        n_draws = len(self.forest.trees)
        out = np.empty((len(self.table), n_samples))
        sources = rng.permutation(n_draws)[rng.permutation(n_samples) % n_draws]
        for draw in np.unique(sources):
            samples = np.flatnonzero(sources == draw)
            for leaf, rows in self.forest.leaves_of(draw, self.table):
                draws = self._within(leaf, rows).sample(len(samples), rng)[:, 0]
                for part in batches(len(rows), 100 * len(samples)):
                    out[np.ix_(rows[part], samples)] = draws[part]
        out *= self.forest.unit
        return out[:, None]
