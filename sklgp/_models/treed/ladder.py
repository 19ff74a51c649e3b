"""How a chain over trees starts, and how many moves its tree gets."""

from dataclasses import replace

import numpy as np

from sklgp._mcmc.chains import Schedule
from sklgp._mcmc.region_ladder import N_SHIFTS, RegionLadder
from sklgp._mcmc.region_start import without_rough_regions

from .moves import MOVES
from .problem import TreeProblem
from .sampler import SUMMARIES, Sampler
from .state import State

# A bad first split is hard to undo, so pilots compete. Each runs a quarter of the burn-in, and the
# finalists run another, so these counts double its length.
_N_PILOTS = 4
_N_FINALISTS = 2


class TreeLadder(RegionLadder):
    """In a greedy `burn`, each new split tries the other columns at once."""

    sampler_type = Sampler
    move_names = MOVES
    summary_names = SUMMARIES
    undoing_move = "prune"

    @classmethod
    def best_pilot(
        cls,
        problem: TreeProblem,
        start: State,
        schedule: Schedule,
        n_rows: int,
        rng: np.random.Generator,
    ) -> RegionLadder:
        problem = replace(problem, priors=without_rough_regions(problem))
        n_draws = schedule.n_burn // 4
        pilots: list[TreeLadder] = []
        for number in range(_N_PILOTS):
            pilot = cls(problem, start, schedule, rng)
            # The best single split is not always the best tree's root, so only half are greedy.
            pilot.burn(n_rows, n_draws, is_greedy=number % 2 == 0)
            pilots.append(pilot)
            if pilots[0].cold.n_regions == 1:
                # Without a split there is nothing to compete over.
                break
        finalists = sorted(pilots, key=lambda pilot: -pilot.score)[:_N_FINALISTS]
        for pilot in finalists:
            pilot.burn(n_rows, n_draws, N_SHIFTS)
        return max(finalists, key=lambda pilot: pilot.score)

    def _moves_per_round(self, is_lively: bool | None) -> int:
        n_leaves: int = self.cold.n_regions
        if is_lively is None:
            return 1 + n_leaves
        return 2 * n_leaves if is_lively else (n_leaves + 1) // 2
