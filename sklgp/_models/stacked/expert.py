"""An expert: the conjugate models of one part, stacked on their held-out densities."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._fitting.stacking import stack_densities
from sklgp._solvers.dense import DenseKriging
from sklgp._utils.parallel import Runner, stop_if_cancelled

from .conjugate import ConjugatePosterior, leave_fold_out, leave_one_out, update
from .grid import Candidate, Grid
from .priors import Prior
from .scatter import Scatter
from .solves import SPARE_CAPACITY, PartSolver

# A matrix of this order takes 200 MB, and each candidate needs one.
MAX_ROWS = 5000
# Up to here a matrix is small enough for the core's loops. Larger ones go to LAPACK.
MAX_NATIVE_ROWS = 600


class ExpertRows(NamedTuple):
    """The data of one expert. The last `n_scored` rows choose its weights."""

    table: Sites
    n_scored: int
    scatter: Scatter | None = None


class Expert(NamedTuple):
    """The candidates that have any weight, with their posteriors and duals.

    Its own coefficients are those of the table's first terms. It keeps no factorisation.
    """

    candidates: Indices
    weights: Floats
    posterior: ConjugatePosterior
    dual: Floats


class FittedExpert(NamedTuple):
    """An expert, its held-out log density at the scored rows, and its weights' optimality gap."""

    expert: Expert
    log_density: Floats
    gap: float


class _Scored(NamedTuple):
    posterior: ConjugatePosterior
    dual: Floats
    log_densities: Floats


@dataclass(frozen=True)
class ExpertFitter:
    """Fits parts over one grid. Without `n_folds`, rows are left out one at a time.

    `inflation` multiplies the covariance that the experts predict with.
    """

    grid: Grid
    prior: Prior
    n_folds: int | None
    has_equal_weights: bool = False
    inflation: float = 1.0

    def cost(self, n_rows: int) -> float:
        """Estimate the multiply-adds for a part."""
        return 1e7 + len(self.grid) * n_rows**2 * (30 + n_rows / 4)

    def fit_each(self, parts: list[ExpertRows]) -> list[FittedExpert]:
        """Fit every candidate in each part, and stack them."""
        if self.n_folds or max(len(part.table) for part in parts) > MAX_NATIVE_ROWS:
            return [self.fit_densely(part) for part in parts]
        return list(map(self._stack, parts, self._score_natively(parts)))

    def fit_densely(self, part: ExpertRows, runner: Runner | None = None) -> FittedExpert:
        """Fit one part through its whole inverse. A runner shares out the candidates."""
        tasks = [(part, candidate) for candidate in self.grid]
        scored = (
            runner.map(self._score_densely, tasks, "Fitting candidates")
            if runner
            else [self._score_densely(*task) for task in tasks]
        )
        posteriors, duals, log_densities = zip(*scored, strict=True)
        means, roots, scales, degrees = map(np.array, zip(*posteriors, strict=True))
        posterior = ConjugatePosterior(means, roots, scales, float(degrees[0]))
        return self._stack(part, _Scored(posterior, np.array(duals), np.array(log_densities)))

    def _stack(self, part: ExpertRows, scored: _Scored) -> FittedExpert:
        posterior, dual, log_densities = scored
        if posterior.student_degrees <= 2:
            raise ValueError(
                f"A partition of {len(part.table)} rows gives predictions of infinite variance. "
                "Raise covariance_prior_degrees."
            )
        equal = np.full(len(log_densities), 1 / len(log_densities))
        weights, gap = (equal, 0.0) if self.has_equal_weights else stack_densities(log_densities)
        active = np.flatnonzero(weights)
        weights = weights[active]
        log_densities = log_densities[active]
        peak = log_densities.max(axis=0)
        posterior = posterior._replace(scale=self.inflation * posterior.scale)
        expert = Expert(active, weights, posterior.take(active), dual[active])
        return FittedExpert(expert, peak + np.log(weights @ np.exp(log_densities - peak)), gap)

    def _condition(
        self, part: ExpertRows, grid: Grid, whitened: Floats, solved: Floats
    ) -> tuple[ConjugatePosterior, Floats, Floats]:
        """Return the posteriors, the duals, and L such that P = K^-1 - L L'."""
        n_rows, n_targets = part.table.targets.shape
        if scatter := part.scatter:
            extra = np.zeros((len(grid), len(scatter.root), whitened.shape[2]))
            extra[..., :n_targets] = [scatter.whitened(one.noise_ratio) for one in grid]
            whitened = np.concatenate([whitened, extra], axis=1)
            n_rows += scatter.degrees
        posterior = update(self.prior, whitened, n_rows)
        terms = solved[..., n_targets:]
        return posterior, solved[..., :n_targets] - terms @ posterior.mean, terms @ posterior.root

    def _score_natively(self, parts: list[ExpertRows]) -> Iterator[_Scored]:
        points = np.vstack([part.table.points for part in parts])
        capacity = max(len(part.table) for part in parts) + SPARE_CAPACITY
        # Neighbours in the grid that differ only in their noise share one correlation matrix.
        patches = []
        run = slice(0, 0)
        for _, group in groupby(self.grid, lambda one: (one.nu, one.map.tobytes())):
            alike = list(group)
            run = slice(run.stop, run.stop + len(alike))
            patches.append((alike[0].covariance.patch(points, points[:0], capacity), run))
        solver = PartSolver(patches[0][0], len(self.prior.scale) + len(self.prior.mean))
        ratios = np.array([[one.noise_ratio] for one in self.grid])
        first = 0
        for part in parts:
            values = own_values(part.table, len(self.prior.mean))
            diagonals = np.empty((len(ratios), part.n_scored))
            whitened = np.empty((len(ratios), *values.shape))
            solved = np.empty(whitened.shape)
            noises = part.table.noise(ratios)
            for patch, run in patches:
                stop_if_cancelled()
                outputs = whitened[run], solved[run], diagonals[run]
                if not solver.run(patch, first, values, noises[run], *outputs):
                    raise IndefiniteKernelError
            first += len(values)
            posterior, dual, loadings = self._condition(part, self.grid, whitened, solved)
            scored = slice(-part.n_scored, None)
            precisions = _less_loadings(diagonals, loadings[:, scored])
            yield _Scored(posterior, dual, leave_one_out(posterior, dual[:, scored], precisions))

    def _score_densely(self, part: ExpertRows, candidate: Candidate) -> _Scored:
        stop_if_cancelled()
        table = part.table
        values = own_values(part.table, len(self.prior.mean))
        noise = table.noise(candidate.noise_ratio)
        dense = DenseKriging(candidate.covariance, table.points, values, noise)
        whitened = dense.factor.T @ dense.dual
        posterior, (dual,), (loadings,) = self._condition(
            part, [candidate], whitened[None], dense.dual[None]
        )
        stop_if_cancelled()
        posterior = posterior.take(0)
        inverse = dense.precision()
        if self.n_folds is None:
            log_densities = leave_one_out(
                posterior, dual, _less_loadings(np.diag(inverse), loadings)
            )
        else:
            log_densities = np.empty(len(values))
            for first in range(min(self.n_folds, len(values))):
                stop_if_cancelled()
                fold = slice(first, None, self.n_folds)
                block = inverse[fold, fold] - loadings[fold] @ loadings[fold].T
                np.fill_diagonal(block, _less_loadings(np.diag(inverse)[fold], loadings[fold]))
                log_densities[fold] = leave_fold_out(posterior, dual[fold], block, self.prior)
        return _Scored(posterior, dual, log_densities[-part.n_scored :])


def own_values(table: Sites, n_terms: int) -> Floats:
    """Return the targets, and the first terms, whose coefficients an expert fits for itself."""
    return np.hstack([table.targets, table.terms[:, :n_terms]])


def _solve(candidate: Candidate, table: Sites, values: Floats) -> Floats:
    """Return K^-1 times the values, by the same arithmetic as the fit."""
    noise = table.noise(candidate.noise_ratio)
    if len(table) > MAX_NATIVE_ROWS:
        return DenseKriging(candidate.covariance, table.points, values, noise).dual
    patch = candidate.covariance.patch(table.points, table.points[:0], len(table) + SPARE_CAPACITY)
    whitened = np.empty((1, *values.shape))
    solved = np.empty(whitened.shape)
    solver = PartSolver(patch, values.shape[1])
    if not solver.run(patch, 0, values, noise[None], whitened, solved, np.empty((1, 1))):
        raise IndefiniteKernelError
    return solved[0]


def condition_expert(
    grid: Grid, table: Sites, weights: Floats, posterior: ConjugatePosterior
) -> Expert:
    """Return the expert that has these weights on the grid, and their candidates' posteriors."""
    stop_if_cancelled()
    candidates = np.flatnonzero(weights)
    values = own_values(table, posterior.mean.shape[1])
    solved = np.array([_solve(grid[index], table, values) for index in candidates])
    dual = solved[..., : table.n_targets] - solved[..., table.n_targets :] @ posterior.mean
    return Expert(candidates, weights[candidates], posterior, dual)


def _less_loadings(diagonal: Floats, loadings: Floats) -> Floats:
    """Return the diagonal of P. A row that alone sets a coefficient leaves only rounding."""
    return np.maximum(diagonal - (loadings**2).sum(axis=-1), 1e-14 * diagonal)
