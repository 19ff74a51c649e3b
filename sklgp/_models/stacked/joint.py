"""Many rows together: their covariance, and draws of them and of the parameters."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows
from sklgp._predictive.joint import Correlation, ScaledJoint
from sklgp._predictive.sequential import error_correlation
from sklgp._solvers.dense import DenseKriging
from sklgp._utils.parallel import Runner, batches

from .components import krige
from .conjugate import Posterior
from .grid import Candidate
from .stack import Stack

# Up to this many sites, the errors of a blend of cells have their kernel's exact correlation.
_MAX_DENSE_SITES = 1000
# The multiply-adds that one entry of a draw is worth.
_ENTRY_COST = 300


class Draws(NamedTuple):
    """Posterior draws, on the last axis. `values` has shape (rows, targets, draws)."""

    coefficients: Floats
    covariance: Floats
    noise_ratio: Floats
    values: Floats


def _draw_parameters(
    posterior: Posterior, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return roots of Sigma, and the standardised errors in B. Draws are on the first axis."""
    n_terms, n_targets = posterior.mean.shape
    roots = np.empty((count, n_targets, n_targets))
    errors = np.empty((count, n_terms, n_targets))
    for part in batches(count, 200 * n_targets * (n_targets + n_terms)):
        # Bartlett's triangle is a root of a standard Wishart matrix.
        triangle = np.tril(rng.standard_normal(roots[part].shape), -1)
        squares = rng.chisquare(posterior.degrees - np.arange(n_targets), triangle.shape[:2])
        np.einsum("kii->ki", triangle)[:] = np.sqrt(squares)
        roots[part] = np.linalg.cholesky(posterior.scale) @ np.linalg.inv(triangle).swapaxes(1, 2)
        errors[part] = rng.standard_normal(errors[part].shape) @ roots[part].swapaxes(1, 2)
    return roots, errors


def _as_draws(
    posterior: Posterior, roots: Floats, errors: Floats, noise_ratio: float, values: Floats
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

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        return self.draw(n_samples, rng).values

    @abstractmethod
    def draw(self, n_samples: int, rng: np.random.Generator) -> Draws:
        """Draw the parameters, and the rows given them."""


class ExactJoint(_Query):
    """The mixture of global experts. A draw picks one expert and one candidate for all rows."""

    def _component(
        self, index: int, place: int, as_matrix: bool
    ) -> tuple[Floats, Floats, Floats, Indices, Correlation]:
        """Return the mean, the field's std, the loadings of B, the sites and their correlation."""
        level = self.stack.wide
        points = self.rows.points
        expert = level.experts[index]
        table = level.table.take(level.members[index])
        candidate = self._candidate(index, place)
        posterior = expert.posterior.take(place)
        kriged = krige(candidate, table, expert.dual[place], points, True)
        noise = table.noise(candidate.noise_ratio)
        terms = self.stack.basis(self.rows)
        terms = terms * (not self.latent)
        dense = DenseKriging(candidate.covariance, table.points, table.terms, noise)
        sites, correlation = error_correlation(
            candidate.covariance, table.points, noise, points, dense, as_matrix, self.runner
        )
        loadings = (terms - kriged.terms) @ posterior.root
        mean = kriged.mean + terms @ posterior.mean
        return mean, np.sqrt(kriged.variance)[:, None], loadings, sites, correlation

    def _candidate(self, index: int, place: int) -> Candidate:
        return self.stack.wide.grid[self.stack.wide.experts[index].candidates[place]]

    def covariance(self) -> Floats:
        n_rows = len(self.rows.points)
        n_targets = self.stack.n_targets
        out = np.zeros((n_rows, n_rows, n_targets))
        weights = []
        means = []
        parts = batches(n_rows, 100 * n_rows * n_targets)
        for index, place, weight in self.stack.wide_mixture():
            mean, std, loadings, sites, correlation = self._component(index, place, True)
            noise = np.sqrt(self.include_noise * self._candidate(index, place).noise_ratio)
            unit = ScaledJoint(std, std, noise, loadings, sites, correlation).covariance()
            variances = np.diag(self.stack.wide.experts[index].posterior.covariance[place])
            for part in parts:
                out[part] += unit[part] * (weight * variances)
            weights.append(weight)
            means.append(mean)
        offsets = np.sqrt(weights)[:, None, None] * (means - np.tensordot(weights, means, 1))
        for part in parts:
            out[part] += np.einsum("kit,kjt->ijt", offsets[:, part], offsets)
        return out

    def draw(self, n_samples: int, rng: np.random.Generator) -> Draws:
        mixture = list(self.stack.wide_mixture())
        counts = rng.multinomial(n_samples, [weight for *_, weight in mixture])
        places = np.split(rng.permutation(n_samples), np.cumsum(counts)[:-1])
        n_terms = len(self.stack.basis.terms)
        n_targets = self.stack.n_targets
        shapes = (n_terms, n_targets), (n_targets, n_targets), (), (len(self.rows[0]), n_targets)
        out = Draws(*(np.empty((*shape, n_samples)) for shape in shapes))
        for (index, place, _), own in zip(mixture, places, strict=True):
            if len(own):
                *parameters, values = self._draw_from(index, place, len(own), rng)
                for whole, drawn in zip(out, parameters, strict=False):
                    whole[..., own] = drawn
                for part in batches(len(values), _ENTRY_COST * n_targets * len(own)):
                    out.values[part, :, own] = values[part]
        return out

    def _draw_from(self, index: int, place: int, count: int, rng: np.random.Generator) -> Draws:
        posterior = self.stack.wide.experts[index].posterior.take(place)
        ratio = self._candidate(index, place).noise_ratio
        roots, errors = _draw_parameters(posterior, count, rng)
        values = np.empty((len(self.rows.points), self.stack.n_targets, count))
        if len(values):
            mean, std, loadings, sites, correlation = self._component(index, place, False)
            at_sites = correlation.sample(values[0].size, rng)
            shifts = np.moveaxis(errors, 0, -1)
            for part in batches(len(values), _ENTRY_COST * values[0].size):
                unit = at_sites[sites[part]] * std[part]
                if self.include_noise:
                    unit += np.sqrt(ratio) * rng.standard_normal(unit.shape)
                values[part] = np.einsum("ktj,ijk->itk", roots, unit.reshape(values[part].shape))
                values[part] += np.tensordot(loadings[part], shifts, 1) + mean[part, :, None]
        return _as_draws(posterior, roots, errors, ratio, values)


def _root(covariances: Floats, variances: Floats) -> Floats:
    """Return roots that change continuously, and whose rows have these sums of squares."""
    std = np.sqrt(np.maximum(np.einsum("itt->it", covariances), 1e-300))
    values, vectors = np.linalg.eigh(covariances / std[..., None] / std[:, None])
    root = (vectors * np.sqrt(np.maximum(values, 1e-300))[:, None]) @ vectors.swapaxes(1, 2)
    return root * (np.sqrt(variances) / np.linalg.norm(root, axis=2))[..., None]


class _Moments(NamedTuple):
    """A row is its mean, plus these roots and loadings times standard errors."""

    mean: Floats
    field_root: Floats
    noise_root: Floats
    loadings: Floats


class BlendedJoint(_Query):
    """Each row's own mean and covariance between targets, tied by the central candidate.

    The blend of cells defines no joint distribution, and a cell per draw would leave seams.
    """

    @property
    def _shared(self) -> Posterior:
        assert self.stack.cells and self.stack.cells.level.shared
        return self.stack.cells.level.shared

    def _batches(self) -> Iterator[_Moments]:
        for start in range(0, len(self.rows.points), self.stack.batch_size):
            rows = self.rows.take(slice(start, start + self.stack.batch_size))
            parts = self.stack.predict(rows, self.latent, True, self.runner)
            n_rows = len(rows[0])
            mean = parts.total(parts.mean, n_rows)
            loadings = parts.total(parts.loadings, n_rows)
            offsets = parts.mean - mean[parts.rows]
            field, noise = (
                parts.total(parts.correlation * std[..., None] * std[:, None], n_rows)
                for std in map(np.sqrt, (parts.field_variance, parts.noise_variance))
            )
            field += parts.total(offsets[..., None] * offsets[:, None], n_rows)
            common = (loadings**2).sum(axis=1)[:, None, None] * self._shared.covariance
            yield _Moments(
                mean,
                _root(field - common, np.maximum(np.einsum("itt->it", field - common), 0)),
                _root(noise, np.einsum("itt->it", noise) * self.include_noise),
                loadings,
            )

    def _parts(self, as_matrix: bool) -> tuple[_Moments, Indices, Correlation]:
        assert self.stack.cells
        level = self.stack.main
        blender = self.stack.cells.blender
        center = self.stack.cells.center
        moments = _Moments(*map(np.concatenate, zip(*self._batches(), strict=True)))
        known = (center.covariance, level.table.points)
        noise = level.table.noise(center.noise_ratio)
        dense = None
        if len(noise) <= _MAX_DENSE_SITES:
            dense = DenseKriging(*known, level.table.terms, noise)
        return moments, *error_correlation(
            *known, noise, self.rows.points, dense, as_matrix, self.runner.local, blender.search
        )

    def covariance(self) -> Floats:
        (mean, field, noise, loadings), sites, correlation = self._parts(True)
        n_rows, n_targets = mean.shape
        matrix = correlation.matrix()
        out = np.empty((n_rows, n_rows, n_targets))
        for part in batches(n_rows, 100 * n_rows * n_targets**2):
            out[part] = np.einsum("itk,jtk->ijt", field[part], field)
            out[part] *= matrix[sites[part]][:, sites, None]
            out[part] += (loadings[part] @ loadings.T)[..., None] * np.diag(self._shared.covariance)
        out[np.diag_indices(n_rows)] += (noise**2).sum(axis=2)
        return out

    def draw(self, n_samples: int, rng: np.random.Generator) -> Draws:
        assert self.stack.cells
        roots, errors = _draw_parameters(self._shared, n_samples, rng)
        values = np.empty((len(self.rows.points), self.stack.n_targets, n_samples))
        if len(values):
            (mean, field, noise, loadings), sites, correlation = self._parts(False)
            at_sites = correlation.sample(values[0].size, rng)
            shifts = np.moveaxis(errors, 0, -1)
            for part in batches(len(values), _ENTRY_COST * values[0].size):
                shape = values[part].shape
                values[part] = field[part] @ at_sites[sites[part]].reshape(shape)
                if self.include_noise:
                    values[part] += noise[part] @ rng.standard_normal(shape)
                values[part] += np.tensordot(loadings[part], shifts, 1) + mean[part, :, None]
        return _as_draws(self._shared, roots, errors, self.stack.cells.center.noise_ratio, values)


def joint_of(
    stack: Stack, rows: Rows, latent: bool, include_noise: bool, runner: Runner
) -> ExactJoint | BlendedJoint:
    """Return the joint distribution of a stack's targets, or of its latent field."""
    return (BlendedJoint if stack.cells else ExactJoint)(stack, rows, latent, include_noise, runner)
