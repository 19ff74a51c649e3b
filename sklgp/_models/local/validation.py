"""How designs and kernels predict training sites that are hidden from them."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.sites import Sites
from sklgp._data.training import DEFAULT_ALPHA
from sklgp._fitting.calibration import HeldOutErrors
from sklgp._fitting.holdout import HiddenBalls
from sklgp._solvers.leave_out import solve_within
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.tiling import Plan
from sklgp._utils.parallel import Runner, batches

from .calibration import N_NEARBY, gaps_and_roughness, local_roughness
from .designs import Design
from .field import dense_twin
from .local_fit import LocalFit
from .posterior import krige, log_gaps

# Balls hide from three sites up to this share of all, which is a large cloud on a map.
_LARGEST_GAP_SHARE = 0.05
# So many trials tell two designs apart.
_N_DESIGN_TRIALS = 2000
# A tile's design serves a whole box. For one point, so many sites chosen the same way do as well.
_N_STANDING_FOR_TILE = 44


@dataclass(frozen=True)
class Trials:
    """Hidden balls, and for each one's site the nearest sites outside it."""

    sites: Sites
    balls: HiddenBalls
    candidates: Indices
    log_gaps: Floats
    runner: Runner

    @classmethod
    def draw(
        cls,
        leader: NeighborKriging,
        sites: Sites,
        n_single: int,
        n_gaps: int,
        designs: list[Design],
        rng: np.random.Generator,
        runner: Runner,
    ) -> "Trials":
        search = leader.search
        assert isinstance(search, MetricSearch)
        gap_sizes = (3, _LARGEST_GAP_SHARE * len(sites))
        balls = HiddenBalls.draw(search, sites.points, n_single, n_gaps, gap_sizes, rng, runner)
        method = designs[0].method
        wanted = max(N_NEARBY, *(0 if method == "all" else one.n_candidates for one in designs))
        candidates = balls.nearest_outside(
            1 if method == "tiles" else min(wanted, len(sites) - 1), runner
        )
        gaps = log_gaps(search, sites.points, balls.points, candidates[:, 0])
        if method == "tiles":
            size = min(_N_STANDING_FOR_TILE, designs[0].n_neighbors, len(sites) - 1)
            candidates = balls.thinned_outside(size, runner)
        return cls(sites, balls, candidates, gaps, runner)

    def roughness(self, leader: NeighborKriging, design: Design) -> Floats:
        """Return the roughness around each trial, as predictions by this design measure it."""
        queries = self.balls.points
        if design.method != "tiles":
            return local_roughness(leader, queries, self.candidates[:, :N_NEARBY])
        errors = np.zeros((*self.candidates.shape, 1))
        leader.krige(queries, self.candidates, errors)
        plan = Plan.one_each(self.candidates)
        return gaps_and_roughness(leader, queries, plan, errors[..., 0])[1]

    def errors(
        self,
        solvers: list[NeighborKriging],
        design: Design,
        local_fit: LocalFit | None = None,
        step: int = 1,
    ) -> list[HeldOutErrors]:
        """Return each solver's errors on the first target, in every step-th trial."""
        hidden = self.balls.sites[::step]
        candidates = self.candidates[::step]
        known_noise = self.sites.known_noise[hidden]
        if design.method == "all":
            tasks: list[tuple] = [(solver,) for solver in solvers]
            found = self.runner.map(self._exact_errors, tasks, "Validating")
            errors, totals = np.stack(found, axis=2)[:, ::step]
            variances = totals - known_noise[:, None]
        else:
            free_noise = local_fit.free_noise(solvers[0], self.sites) if local_fit else None
            shared = (solvers, self.sites, design, local_fit, free_noise)
            own = design._replace(n_neighbors=min(design.n_neighbors, candidates.shape[1]))
            parts = batches(len(hidden), own.cost(solvers[0], len(solvers), bool(local_fit)))
            tasks = [(*shared, hidden[part], candidates[part]) for part in parts]
            errors, variances = self.runner.concatenate(_local_errors, tasks, "Validating")
        # No measurement really has the default alpha's noise, so it must not excuse any error.
        jitter = np.minimum(known_noise, DEFAULT_ALPHA)
        variances = np.maximum(variances, 1e-3 * jitter[:, None] + 1e-200)
        return [
            HeldOutErrors(own_errors, variance, known_noise - jitter, self.balls.worth[::step])
            for own_errors, variance in zip(errors.T, variances.T, strict=True)
        ]

    def _exact_errors(self, solver: NeighborKriging) -> Floats:
        """Return the errors of the exact GP, and their variances with all the noise."""
        dense = dense_twin(solver)
        precision = dense.precision()
        dual = dense.dual[:, 0]
        hidden = self.balls.sites
        variances = 1 / precision[hidden, hidden]
        errors = dual[hidden] * variances

        gaps = slice(self.balls.n_single, None)
        is_own = hidden[gaps, None] == np.arange(len(dual))
        is_hidden = self.balls.hides(solver.points, gaps) | is_own
        covariances = solve_within(precision, is_hidden, is_own[..., None])[..., 0]
        errors[gaps] = covariances @ dual
        variances[gaps] = covariances[is_own]
        return np.array([errors, variances])

    def best_design(self, leader: NeighborKriging, designs: list[Design]) -> Design:
        """Return the design with the least error. Ties, to six digits, go to the first."""
        step = -(-len(self.balls.sites) // _N_DESIGN_TRIALS)
        results = [self.errors([leader], design, step=step)[0] for design in designs]
        std = np.sqrt(results[0].variance + results[0].other_variance)
        losses = np.array([np.abs(result.errors / std).mean() for result in results])
        return designs[np.argmin(np.round(np.log(losses + 1e-300), 6))]


def _local_errors(
    solvers: list[NeighborKriging],
    sites: Sites,
    design: Design,
    local_fit: LocalFit | None,
    free_noise: Floats,
    hidden: Indices,
    candidates: Indices,
) -> tuple[Floats, Floats]:
    """Return the errors, and their variances without the known noise, as (trials, solvers)."""
    queries = sites.points[hidden]
    neighbors = design.select(solvers[0], queries, candidates)
    errors, variances = np.empty((2, len(hidden), len(solvers)))
    for index, solver in enumerate(solvers):
        if local_fit:
            kriged = local_fit.krige(solver, sites, free_noise, queries, neighbors)[0]
        else:
            kriged = krige(solver, queries, neighbors)
        errors[:, index] = sites.targets[hidden, 0] - kriged.mean[:, 0]
        variances[:, index] = kriged.field[:, 0] + sites.shares[hidden] * kriged.noise[:, 0]
    return errors, variances
