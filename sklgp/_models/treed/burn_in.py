"""Bring a chain to a good tree: competing pilots, then growing samples of the rows."""

from dataclasses import replace

import numpy as np

from sklgp._mcmc.chains import Schedule

from .ladder import TreeLadder
from .problem import TreeProblem
from .state import State

# Rounds are cheap on so many rows, and they are enough to show the main splits.
_FIRST_STAGE_ROWS = 512
# A bad first split is hard to undo, so pilots compete. Each runs a quarter of the burn-in, and the
# finalists run another, so these counts double its length.
_N_PILOTS = 4
_N_FINALISTS = 2
# New rows may fall on the wrong side of a cut. Each cut gets so many shifts before any other move,
# or those rows would be given leaves of their own.
_N_SHIFTS = 20


def stage_sizes(n_rows: int) -> list[int]:
    """Return the sizes of samples that at least double, up to all the rows."""
    sizes = []
    size = _FIRST_STAGE_ROWS
    while 2 * size <= n_rows:
        sizes.append(size)
        size *= 2
    return [*sizes, n_rows]


def _without_rough_leaves(problem: TreeProblem) -> TreeProblem:
    """Rule out a rough correlation that is a choice. It would blur a jump before a cut finds it."""
    nus = problem.kernel.nus
    weights = problem.priors.form_weights.copy()
    if len(weights) > 2:
        weights[1:][nus < 1] = 0
    return replace(problem, priors=problem.priors._replace(form_weights=weights / weights.sum()))


def _best_pilot(
    problem: TreeProblem,
    start: State,
    schedule: Schedule,
    n_rows: int,
    n_draws: int,
    rng: np.random.Generator,
) -> TreeLadder:
    """Return the winner of two heats of `n_draws` draws, on the first `n_rows` rows."""
    pilots: list[TreeLadder] = []
    for number in range(_N_PILOTS):
        pilot = TreeLadder(problem, start, schedule, rng)
        # The best single split is not always the root of the best tree, so only half are greedy.
        pilot.burn(n_rows, n_draws, is_greedy=number % 2 == 0)
        pilots.append(pilot)
        if pilots[0].cold.n_leaves == 1:
            # Without a split there is nothing to compete over.
            break
    finalists = sorted(pilots, key=lambda pilot: -pilot.score)[:_N_FINALISTS]
    for pilot in finalists:
        pilot.burn(n_rows, n_draws, _N_SHIFTS)
    return max(finalists, key=lambda pilot: pilot.score)


def burn_in(
    problem: TreeProblem, start: State, schedule: Schedule, rng: np.random.Generator
) -> TreeLadder:
    """Grow a tree on a sample of the rows, then double the sample until it holds them all."""
    n_rows = len(problem.values)
    quarter = schedule.n_burn // 4
    if quarter == 0:
        ladder = TreeLadder(problem, start, schedule, rng)
        ladder.burn(n_rows, schedule.n_burn, _N_SHIFTS)
        return ladder
    first_size, *later_sizes = stage_sizes(n_rows)
    pilot = _best_pilot(_without_rough_leaves(problem), start, schedule, first_size, quarter, rng)
    ladder = TreeLadder(problem, pilot.cold.state(), schedule, rng)
    ladder.thin = pilot.thin
    ladder.burn(first_size, schedule.n_burn - 2 * quarter, _N_SHIFTS)
    for size in later_sizes:
        ladder.burn(size, quarter if size < n_rows else 2 * quarter, _N_SHIFTS)
    return ladder


def burn_in_again(
    problem: TreeProblem, start: State, schedule: Schedule, last_thin: int, rng: np.random.Generator
) -> TreeLadder:
    """Adapt a chain that already has a tree to the present rows."""
    ladder = TreeLadder(problem, start, schedule, rng)
    ladder.thin = schedule.thin or last_thin
    ladder.burn(len(problem.values), schedule.n_burn, _N_SHIFTS)
    return ladder
