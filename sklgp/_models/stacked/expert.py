"""An expert: the conjugate models of one part, stacked on their held-out densities."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.typing import Floats, Indices
from sklgp._fitting.stacking import stack
from sklgp._solvers.dense import DenseKriging
from sklgp._utils.parallel import Runner, stop_if_cancelled

from .conjugate import Posterior, leave_fold_out, leave_one_out, update
from .grid import Candidate, Grid
from .priors import Prior
from .solves import SPARE_CAPACITY, PartSolver
from .table import Replicates, Table

MAX_ROWS = 5000
# Up to here a matrix stays in cache, and the core's loops beat LAPACK.
MAX_NATIVE_ROWS = 600


class Part(NamedTuple):
    """The data of one expert. The last `n_scored` rows choose its weights."""

    table: Table
    targets: Floats
    n_scored: int
    replicates: Replicates | None = None


class Expert(NamedTuple):
    """The candidates that have any weight, with their posteriors and duals.

    Its own coefficients are those of the table's first terms. It keeps no factorisation.
    """

    candidates: Indices
    weights: Floats
    posterior: Posterior
    dual: Floats


class Fitted(NamedTuple):
    """An expert, its held-out log density at the scored rows, and its weights' optimality gap."""

    expert: Expert
    log_density: Floats
    gap: float


class _Scored(NamedTuple):
    posterior: Posterior
    dual: Floats
    log_densities: Floats


@dataclass(frozen=True)
class ExpertFitter:
    """Fits parts over one grid. Without `n_folds`, rows are left out one at a time."""

    grid: Grid
    prior: Prior
    n_folds: int | None

    def cost(self, n_rows: int) -> float:
        """Estimate the multiply-adds for a part."""
        return 1e7 + len(self.grid) * n_rows**2 * (30 + n_rows / 4)

    def fit_each(self, parts: list[Part]) -> list[Fitted]:
        """Fit every candidate in each part, and stack them."""
        if self.n_folds or max(len(part.targets) for part in parts) > MAX_NATIVE_ROWS:
            return [self.fit_densely(part) for part in parts]
        return list(map(self._stack, parts, self._score_natively(parts)))

    def fit_densely(self, part: Part, runner: Runner | None = None) -> Fitted:
        """Fit one part through its whole inverse. A runner shares out the candidates."""
        tasks = [(part, candidate) for candidate in self.grid]
        scored = (
            runner.map(self._score_densely, tasks, "Fitting candidates")
            if runner
            else [self._score_densely(*task) for task in tasks]
        )
        posteriors, duals, log_densities = zip(*scored, strict=True)
        means, roots, scales, degrees = map(np.array, zip(*posteriors, strict=True))
        posterior = Posterior(means, roots, scales, float(degrees[0]))
        return self._stack(part, _Scored(posterior, np.array(duals), np.array(log_densities)))

    def _stack(self, part: Part, scored: _Scored) -> Fitted:
        posterior, dual, log_densities = scored
        if posterior.student_degrees <= 2:
            raise ValueError(
                f"A partition of {len(part.targets)} rows gives predictions of infinite variance. "
                "Raise covariance_prior_degrees."
            )
        weights, gap = stack(log_densities)
        active = np.flatnonzero(weights)
        weights = weights[active]
        log_densities = log_densities[active]
        peak = log_densities.max(axis=0)
        expert = Expert(active, weights, posterior.take(active), dual[active])
        return Fitted(expert, peak + np.log(weights @ np.exp(log_densities - peak)), gap)

    def _values(self, part: Part) -> Floats:
        return np.hstack([part.targets, part.table.terms[:, : len(self.prior.mean)]])

    def _condition(
        self, part: Part, grid: Grid, whitened: Floats, solved: Floats
    ) -> tuple[Posterior, Floats, Floats]:
        """Return the posteriors, the duals, and L such that P = K^-1 - L L'."""
        n_rows, n_targets = part.targets.shape
        if replicates := part.replicates:
            extra = np.zeros((len(grid), len(replicates.root), whitened.shape[2]))
            extra[..., :n_targets] = [replicates.whitened(one.noise_ratio) for one in grid]
            whitened = np.concatenate([whitened, extra], axis=1)
            n_rows = n_rows + replicates.degrees
        posterior = update(self.prior, whitened, n_rows)
        terms = solved[..., n_targets:]
        return posterior, solved[..., :n_targets] - terms @ posterior.mean, terms @ posterior.root

    def _score_natively(self, parts: list[Part]) -> Iterator[_Scored]:
        points = np.vstack([part.table.points for part in parts])
        capacity = max(len(part.targets) for part in parts) + SPARE_CAPACITY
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
            values = self._values(part)
            diagonals = np.empty((len(ratios), part.n_scored))
            whitened, solved = np.empty((2, len(ratios), *values.shape))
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

    def _score_densely(self, part: Part, candidate: Candidate) -> _Scored:
        stop_if_cancelled()
        table = part.table
        values = self._values(part)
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


def _less_loadings(diagonal: Floats, loadings: Floats) -> Floats:
    """Return the diagonal of P. A row that alone sets a coefficient leaves only rounding."""
    return np.maximum(diagonal - (loadings**2).sum(axis=-1), 1e-14 * diagonal)
