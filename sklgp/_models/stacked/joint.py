"""Many rows together: their covariance, and draws of them and of the parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._predictive.correlation import Correlation
from sklgp._predictive.joint import (
    Correlated,
    Independent,
    JointMixture,
    JointSum,
    LowRank,
    Part,
    Total,
    allot_draws,
    draw_batches,
)
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.solver import Solver
from sklgp._utils.parallel import Runner, batches

from .components import Components
from .conjugate import ConjugatePosterior
from .grid import Candidate
from .kriging import krige
from .stack import Stack

# Each of a row's few dozen components has a matrix between targets. A batch's rows times its size:
_MAX_BATCH_ENTRIES = 200_000
# Up to this many sites, the errors of a blend of cells have their kernel's exact correlation.
_MAX_DENSE_SITES = 1000


class Draws(NamedTuple):
    """Conjugate draws, on the last axis. `values` has shape (rows, targets, draws)."""

    coefficients: Floats
    covariance: Floats
    noise_ratio: Floats
    values: Floats


def _draw_parameters(
    posterior: ConjugatePosterior, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return roots of Sigma, and the standardised errors in B. Draws are on the first axis."""
    n_terms, n_targets = posterior.mean.shape
    roots = np.empty((count, n_targets, n_targets))
    errors = np.empty((count, n_terms, n_targets))
    for part in batches(count, 200 * n_targets * (n_targets + n_terms)):
        # Bartlett's triangle is a root of a standard Wishart matrix. The draws need that root.
        triangle = np.tril(rng.standard_normal(roots[part].shape), -1)
        squares = rng.chisquare(posterior.degrees - np.arange(n_targets), triangle.shape[:2])
        np.einsum("kii->ki", triangle)[:] = np.sqrt(squares)
        roots[part] = np.linalg.cholesky(posterior.scale) @ np.linalg.inv(triangle).swapaxes(1, 2)
        errors[part] = rng.standard_normal(errors[part].shape) @ roots[part].swapaxes(1, 2)
    return roots, errors


def _as_draws(
    posterior: ConjugatePosterior, roots: Floats, errors: Floats, noise_ratio: float, values: Floats
) -> Draws:
    return Draws(
        np.moveaxis(posterior.mean + posterior.root @ errors, 0, -1),
        np.einsum("kij,klj->ilk", roots, roots),
        np.full(len(roots), noise_ratio),
        values,
    )


@dataclass(frozen=True)
class _Query(ABC):
    """Rows, and whether they ask for the targets or for the latent field. There may be none."""

    stack: Stack
    rows: Rows
    latent: bool
    include_noise: bool
    runner: Runner

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows.points), self.stack.n_targets

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        return self.draw(n_samples, rng).values

    @abstractmethod
    def draw(self, n_samples: int, rng: np.random.Generator) -> Draws:
        """Draw the parameters, and the rows given them."""


class _RowErrors(NamedTuple):
    """A row is its mean, plus a field, noise, and the effect of the coefficients' errors.

    `field` and `noise` are spreads, as the parts of a `JointSum` take them.
    """

    mean: Floats
    field: Floats
    noise: Floats
    loadings: Floats
    correlation: Correlation

    def joint(self, std: Floats, scales_all: bool) -> JointSum:
        """Return their sum. Each target's `std` multiplies the loadings, or else every part."""
        factor = std if scales_all else 1.0
        field = Correlated(factor * self.field, self.correlation)
        return JointSum(
            self.mean, [field, Independent(factor * self.noise), LowRank(self.loadings, std)]
        )

    def sample(self, roots: Floats | None, shifts: Floats, rng: np.random.Generator) -> Floats:
        """Draw the rows given the coefficients' `shifts` and, for unit spreads, Sigma's `roots`."""
        parts: list[Part] = [Correlated(self.field, self.correlation), Independent(self.noise)]
        values = JointSum(np.zeros(self.mean.shape), parts).sample(len(shifts), rng)
        for rows in draw_batches(values):
            if roots is not None:
                values[rows] = np.einsum("ktj,ijk->itk", roots, values[rows])
            values[rows] += self.mean[rows, :, None]
        LowRank(self.loadings).add_effects(values, np.moveaxis(shifts, 0, -1))
        return values


class ExactJoint(_Query):
    """The mixture of global experts. A draw picks one expert and one candidate for all rows."""

    def _component(self, index: int, place: int) -> tuple[Candidate, ConjugatePosterior]:
        expert = self.stack.global_experts.experts[index]
        return self.stack.global_experts.grid[expert.candidates[place]], expert.posterior.take(
            place
        )

    def _unit_errors(self, index: int, place: int) -> _RowErrors:
        """Return one component's errors, for a field of unit variance."""
        experts = self.stack.global_experts
        points = self.rows.points
        table = experts.table.take(experts.members[index])
        candidate, posterior = self._component(index, place)
        kriged = krige(candidate, table, experts.experts[index].dual[place], points, True)
        terms = self.stack.basis(self.rows) * (not self.latent)
        noise = table.noise(candidate.noise_ratio)
        solver = DenseKriging(candidate.covariance, table.points, table.terms, noise)
        return _RowErrors(
            kriged.mean + terms @ posterior.mean,
            np.sqrt(kriged.variance)[:, None],
            np.full((len(points), 1), np.sqrt(self.include_noise * candidate.noise_ratio)),
            (terms - kriged.terms) @ posterior.root,
            solver.error_correlation(points, self.runner),
        )

    def add_covariance(self, total: Total) -> None:
        indices, places, weights = zip(*self.stack.global_mixture(), strict=True)

        def component(number: int) -> JointSum:
            posterior = self._component(indices[number], places[number])[1]
            std = np.sqrt(np.diag(posterior.covariance))
            return self._unit_errors(indices[number], places[number]).joint(std, scales_all=True)

        JointMixture(self.shape, np.array(weights), component).add_covariance(total)

    def draw(self, n_samples: int, rng: np.random.Generator) -> Draws:
        indices, places, weights = zip(*self.stack.global_mixture(), strict=True)
        n_targets = self.stack.n_targets
        out = Draws(
            np.empty((len(self.stack.basis.terms), n_targets, n_samples)),
            np.empty((n_targets, n_targets, n_samples)),
            np.empty(n_samples),
            np.empty((*self.shape, n_samples)),
        )
        for number, own in allot_draws(np.array(weights), n_samples, rng):
            drawn = self._draw_from(indices[number], places[number], len(own), rng)
            out.coefficients[..., own] = drawn.coefficients
            out.covariance[..., own] = drawn.covariance
            out.noise_ratio[own] = drawn.noise_ratio
            for rows in draw_batches(drawn.values):
                out.values[rows, :, own] = drawn.values[rows]
        return out

    def _draw_from(self, index: int, place: int, count: int, rng: np.random.Generator) -> Draws:
        candidate, posterior = self._component(index, place)
        roots, shifts = _draw_parameters(posterior, count, rng)
        values = np.empty((*self.shape, count))
        if len(values):
            values = self._unit_errors(index, place).sample(roots, shifts, rng)
        return _as_draws(posterior, roots, shifts, candidate.noise_ratio, values)


def _mean_covariance(parts: Components, variances: Floats, n_rows: int) -> Floats:
    """Return each row's covariance between targets, averaged over its components."""
    std = np.sqrt(variances)
    matrices, numbers = parts.correlations
    return parts.total(matrices[numbers] * std[..., None] * std[:, None], n_rows)


def _root(covariances: Floats, variances: Floats) -> Floats:
    """Return roots that change continuously, and whose rows have these sums of squares."""
    std = np.sqrt(np.maximum(np.einsum("itt->it", covariances), 1e-300))
    values, vectors = np.linalg.eigh(covariances / std[..., None] / std[:, None])
    root = (vectors * np.sqrt(np.maximum(values, 1e-300))[:, None]) @ vectors.swapaxes(1, 2)
    return root * (np.sqrt(variances) / np.linalg.norm(root, axis=2))[..., None]


class BlendedJoint(_Query):
    """Each row's own mean and covariance between targets, tied by the central candidate.

    The blend of cells defines no joint distribution, and a cell per draw would leave seams.
    """

    @property
    def _shared(self) -> ConjugatePosterior:
        assert self.stack.cells and self.stack.cells.experts.shared
        return self.stack.cells.experts.shared

    def _batches(self) -> Iterator[tuple[Floats, Floats, Floats, Floats]]:
        """Yield the mean, field, noise and loadings of `_RowErrors`, for consecutive rows."""
        step = max(min(self.stack.batch_size, _MAX_BATCH_ENTRIES // self.stack.n_targets**2), 1)
        for start in range(0, len(self.rows.points), step):
            rows = self.rows.take(slice(start, start + step))
            parts = self.stack.predict(rows, self.latent, True, self.runner)
            n_rows = len(rows.points)
            mean = parts.total(parts.mean, n_rows)
            loadings = parts.total(parts.loadings, n_rows)
            offsets = parts.mean - mean[parts.rows]
            field = _mean_covariance(parts, parts.field_variance, n_rows)
            noise = _mean_covariance(parts, parts.noise_variance, n_rows)
            field += parts.total(offsets[..., None] * offsets[:, None], n_rows)
            common = (loadings**2).sum(axis=1)[:, None, None] * self._shared.covariance
            yield (
                mean,
                _root(field - common, np.maximum(np.einsum("itt->it", field - common), 0)),
                _root(noise, np.einsum("itt->it", noise) * self.include_noise),
                loadings,
            )

    def _errors(self) -> _RowErrors:
        assert self.stack.cells
        mean, field, noise, loadings = map(np.concatenate, zip(*self._batches(), strict=True))
        table = self.stack.partitions.table
        center = self.stack.cells.center
        system = (center.covariance, table.points, table.terms, table.noise(center.noise_ratio))
        if len(table) <= _MAX_DENSE_SITES:
            solver: Solver = DenseKriging(*system)
        else:
            solver = NeighborKriging(*system, search=self.stack.cells.blender.search)
        correlation = solver.error_correlation(self.rows.points, self.runner.local)
        return _RowErrors(mean, field, noise, loadings, correlation)

    def add_covariance(self, total: Total) -> None:
        std = np.sqrt(np.diag(self._shared.covariance))
        self._errors().joint(std, scales_all=False).add_covariance(total)

    def draw(self, n_samples: int, rng: np.random.Generator) -> Draws:
        assert self.stack.cells
        roots, shifts = _draw_parameters(self._shared, n_samples, rng)
        values = np.empty((*self.shape, n_samples))
        if len(values):
            values = self._errors().sample(None, shifts, rng)
        return _as_draws(self._shared, roots, shifts, self.stack.cells.center.noise_ratio, values)


def joint_of(
    stack: Stack, rows: Rows, latent: bool, include_noise: bool, runner: Runner
) -> ExactJoint | BlendedJoint:
    """Return the joint distribution of a stack's targets, or of its latent field."""
    return (BlendedJoint if stack.cells else ExactJoint)(stack, rows, latent, include_noise, runner)
