"""How a chain over cells starts, and how many moves its cells get."""

from dataclasses import replace

import numpy as np

from sklgp._mcmc.chains import Schedule
from sklgp._mcmc.kmeans import rough_clusters
from sklgp._mcmc.region_ladder import RegionLadder
from sklgp._mcmc.region_start import without_rough_regions

from .problem import MARGIN, CellProblem, CellState
from .sampler import MOVES, SUMMARIES, CellSampler

# Small regions merge more readily than a large one splits, so a pilot starts from up to so many.
_N_FIRST_CELLS = 16
# Those are clusters in the unit box and in y, which has this standard deviation there. So their
# borders tend to follow a jump.
_Y_SPREAD = 0.15
# Most moves on the cells cost a hundredth of a sweep over the regions. Borders take the most moves
# while they are being found, and one region has none.
_MOVES_PER_ROUND = 60
_MOVES_WHILE_BURNING = 180
_MOVES_FOR_ONE_REGION = 15


def _divided(
    problem: CellProblem, start: CellState, n_rows: int, rng: np.random.Generator
) -> CellState:
    """Return a state in which each of some clusters is a region, with the start's parameters."""
    y = problem.values[:n_rows, -1]
    points = np.column_stack([problem.places[:n_rows], _Y_SPREAD * y / (y.std() or 1)])
    n_cells = max(min(_N_FIRST_CELLS, n_rows // (2 * problem.min_rows)), 1)
    sites = np.clip(rough_clusters(points, n_cells, rng)[0][:, :-1], -MARGIN, 1 + MARGIN)
    return start._replace(
        sites=np.ascontiguousarray(sites),
        labels=np.arange(len(sites)),
        thetas=start.thetas.repeat(len(sites), axis=0),
    )


class CellLadder(RegionLadder):
    """In a greedy `burn`, many of the moves try to merge regions."""

    sampler_type = CellSampler
    move_names = MOVES
    summary_names = SUMMARIES
    undoing_move = "merge"

    @classmethod
    def best_pilot(
        cls,
        problem: CellProblem,
        start: CellState,
        schedule: Schedule,
        n_rows: int,
        rng: np.random.Generator,
    ) -> RegionLadder:
        problem = replace(problem, priors=without_rough_regions(problem))
        n_draws = schedule.n_burn // 4
        whole = cls(problem, start, schedule, rng)
        whole.burn(n_rows, n_draws)
        if problem.max_regions == 1 or problem.max_cells == 1:
            return whole
        divided = cls(problem, _divided(problem, start, n_rows, rng), schedule, rng)
        divided.burn(n_rows, n_draws, is_greedy=True)
        if divided.cold.n_regions > 1:
            divided.burn(n_rows, n_draws, is_greedy=True)
        return max(whole, divided, key=lambda pilot: pilot.score)

    def _moves_per_round(self, is_lively: bool | None) -> int:
        if self.cold.n_regions == 1:
            return _MOVES_FOR_ONE_REGION
        return _MOVES_WHILE_BURNING if is_lively is None else _MOVES_PER_ROUND
