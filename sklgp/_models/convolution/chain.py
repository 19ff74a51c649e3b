"""Run one chain over trees of knots, and record its draws."""

from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.chains import Schedule

from .problem import KnotProblem, KnotTree
from .sampler import SUMMARIES, KnotSampler

# The work that a draw may take for each row, within a range, in rough nanoseconds.
_WORK_PER_ROW = 200
_WORK_RANGE = (1e5, 3e6)
_MOST_MOVES = 100
# The work of a move is averaged over about this many draws, as it changes while the tree grows.
_WORK_MEMORY = 10


class KnotChain(NamedTuple):
    """What one chain did after its burn-in. `thin` is its moves per draw."""

    summaries: Floats
    kept: list[tuple[KnotTree, float, float]]
    tallies: Indices
    thin: int


def run_chain(
    problem: KnotProblem, start: KnotTree, schedule: Schedule, number: int, seed: int
) -> KnotChain:
    """Run the schedule's chain of this `number`. A kept draw has its noise and log posterior."""
    sampler = KnotSampler(problem, start, seed)
    allowance = np.clip(_WORK_PER_ROW * problem.n_rows, *_WORK_RANGE)
    thin = schedule.thin or 1
    work_per_move = 0.0
    for draw in range(schedule.n_burn):
        work_per_move += (sampler.run(thin) / thin - work_per_move) / min(draw + 1, _WORK_MEMORY)
        thin = schedule.thin or int(np.clip(round(allowance / work_per_move), 1, _MOST_MOVES))
    np.asarray(sampler.tallies).fill(0)

    summaries = np.empty((schedule.n_draws, len(SUMMARIES)))
    kept = []
    overdraft = 0.0
    draws_to_keep = set(schedule.kept_draws(number))
    for draw in range(schedule.n_draws):
        overdraft += sampler.run(thin) - allowance
        if overdraft > _WORK_MEMORY * allowance and thin > 1 and not schedule.thin:
            # The chain has come to slower trees. This can happen only a few times.
            thin //= 2
            overdraft = 0.0
        sampler.summarize(summaries[draw])
        if draw in draws_to_keep:
            kept.append((sampler.state(), sampler.noise, sampler.log_posterior))
    return KnotChain(summaries, kept, np.array(sampler.tallies), thin)
