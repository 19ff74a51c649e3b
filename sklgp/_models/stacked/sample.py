"""Rows in random order, their coefficients under a kernel, and the likelihood of what is left."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.sites import first_rows, label_rows
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.kernel_search import likelihood_of
from sklgp._solvers.trend import least_squares
from sklgp._solvers.vecchia import (
    Blocks,
    Likelihood,
    Observations,
    Sampling,
    sampled_blocks,
    whiten,
)

from .grid import candidate_of
from .table import Table, pool_sites

MakeLoss: TypeAlias = Callable[[Kernel], Likelihood]

SPATIAL = Sampling(n_blocks=500, n_given=24, n_scored=8, n_exact=200)
_HIGH_DIMENSIONAL = Sampling(n_blocks=100, n_given=60, n_scored=20, n_exact=300)
_SITES_PER_SAMPLING = 25_000
_MAX_GROWTH = 4
# The sites that give a first metric, and first coefficients.
N_ROUGH_SITES = 2000


class Sample(NamedTuple):
    """Rows whose sites are numbered in random order. Known noise is in the targets' units."""

    table: Table
    targets: Floats
    sites: Indices

    def take(self, rows: Indices) -> "Sample":
        sites = np.unique(self.sites[rows], return_inverse=True)[1]
        return Sample(self.table.take(rows), self.targets[rows], sites)

    def head(self, n_sites: int) -> "Sample":
        """Return the rows of the first sites."""
        return self.take(np.flatnonzero(self.sites < n_sites))

    def relative_to(self, variance: float) -> Table:
        """Return the table, with known noise as a share of a field's variance."""
        return self.table._replace(known_noise=self.table.known_noise / variance)

    def shuffled(self, rng: np.random.Generator) -> Indices:
        """Return the rows in a random order that depends on their content alone."""
        content = label_rows(np.column_stack([self.sites, self.table.terms, self.targets]))
        return np.argsort(content, kind="stable")[rng.permutation(len(content))]

    def default_kernels(self, variance: float, on_sphere: bool) -> DefaultKernels:
        points = self.table.points[first_rows(self.sites)]
        return DefaultKernels(points, variance, on_sphere, rotate=True)

    def rough_kernel(self, on_sphere: bool) -> Kernel:
        """Return a kernel that needs no fit, for first coefficients."""
        variance = float(self.targets.var(axis=0).mean())
        return self.default_kernels(variance, on_sphere).rough_kernel()


def fit_coefficients(sample: Sample, kernel: Kernel) -> Floats:
    """Return generalised least squares estimates under a kernel."""
    n_targets = sample.targets.shape[1]
    if not sample.table.terms.size:
        return np.empty((0, n_targets))
    candidate, variance = candidate_of(kernel, sample.table.points)
    table, targets, _, contrasts = pool_sites(
        sample.relative_to(variance), sample.targets, sample.sites, candidate.noise_ratio
    )
    search = MetricSearch(table.points, candidate.map)
    values = np.hstack([targets, table.terms])
    noise = table.noise(candidate.noise_ratio)
    chunks = [
        whiten(candidate.covariance, table.points, values, noise, blocks)
        for blocks in sampled_blocks(table.points, search, Sampling(10**9, 24, 8, 300))
    ]
    return least_squares([*chunks, contrasts], n_targets)[0]


class Residuals:
    """What some coefficients leave of a sample, ready for the likelihood."""

    def __init__(self, sample: Sample, coefficients: Floats, equalize: bool) -> None:
        residuals = sample.targets - sample.table.terms @ coefficients
        squares = np.mean(residuals**2, axis=0)
        self.coefficients = coefficients
        self.variance = float(squares.mean())
        self.shares = np.ones(len(squares))
        if equalize and self.variance:
            self.shares = np.maximum(squares / self.variance, 1e-12)
        self.data = Observations.from_rows(
            sample.table.points,
            sample.sites,
            residuals / np.sqrt(self.shares),
            sample.table.known_noise,
        )

    def blocks(self, metric: Floats, thin: int = 1) -> list[Blocks]:
        """Sample terms of the likelihood, with neighbours in this metric."""
        n_dims = np.count_nonzero(np.atleast_2d(metric).any(axis=0))
        sampling = SPATIAL if n_dims <= 4 else _HIGH_DIMENSIONAL
        # Larger data can afford a more exact pilot.
        growth = np.clip(len(self.data.points) / _SITES_PER_SAMPLING, 1, _MAX_GROWTH)
        sampling = sampling._replace(n_blocks=int(sampling.n_blocks * growth / thin))
        return sampled_blocks(self.data.points, MetricSearch(self.data.points, metric), sampling)

    def losses(self, blocks: list[Blocks], columns: Indices | None = None) -> MakeLoss:
        """Return a function from a kernel on these columns to its loss."""
        # Tasks get only the rows that the blocks use.
        used = np.unique(np.concatenate([part.rows.ravel() for part in blocks]))
        blocks = [part._replace(rows=np.searchsorted(used, part.rows)) for part in blocks]
        data = Observations(*(column[used] for column in vars(self.data).values()))
        if columns is not None:
            data = replace(data, points=np.ascontiguousarray(data.points[:, columns]))
        return partial(likelihood_of, data, blocks)
