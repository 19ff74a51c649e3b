"""Run one chain: burn-in on growing samples of the rows, then the draws."""

from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.chains import Schedule
from sklgp._mcmc.region import Fits
from sklgp._mcmc.tempering import Ladder

from .moves import MOVES
from .problem import Problem
from .sampler import SUMMARIES, Sampler
from .state import State

_FIRST_STAGE = 512
_N_PILOTS = 4
_N_SHIFTS = 20


class Chain(NamedTuple):
    """What a chain gives. `curved` and `split` are means over its draws, by column."""

    summaries: Floats
    curved: Floats
    split: Floats
    kept: list[tuple[int, State, Fits]]
    tallies: Indices
    exchanges: Indices
    thin: int
    end: State


class TreeLadder(Ladder[Sampler]):
    """Tempered tree samplers, which adapt their rounds and their moves while they burn in."""

    def __init__(
        self, problem: Problem, start: State, schedule: Schedule, rng: np.random.Generator
    ) -> None:
        samplers = [Sampler(problem, start, int(rng.integers(2**63))) for _ in schedule.powers]
        super().__init__(samplers, schedule.powers, rng)
        self.schedule = schedule
        self.thin = schedule.thin or 1
        self.score = -np.inf
        self.n_tree_moves = 2

    def _choose_thin(self, n_rows: int, work_per_round: float, is_lively: bool) -> None:
        """Repeat cheap rounds, so that a tree of small leaves gets as much work as one leaf.

        On few rows, a chain that moves between trees gets more, to learn how often to visit each.
        """
        size = min(n_rows / 200, 4 if self.cold.n_leaves > 1 else 1)
        allowance = max(2.5e5 * size**2, 4.5e5 if is_lively else 1.5e5)
        most = min(max(n_rows // 10, 2), 30)
        self.thin = self.schedule.thin or max(1, min(round(allowance / work_per_round), most))

    def burn(self, n_rows: int, n_steps: int, n_shifts: int = 0, is_greedy: bool = False) -> None:
        """Adapt on the first rows. Afterwards `score` is the recent log posterior."""
        for sampler in self.samplers:
            sampler.use_rows(n_rows)
            sampler.repairs = n_steps > 0
            sampler.is_greedy = is_greedy
            sampler.settle(n_shifts if n_steps else 0)
        work = 0.0
        scores = []
        for step in range(n_steps):
            work += (self.run(self.thin, 1 + self.cold.n_leaves) / self.thin - work) / min(
                step + 1, 8
            )
            self._choose_thin(n_rows, work, is_lively=False)
            scores.append(self.cold.log_posterior)
        self.score = float(np.mean(scores[-3:])) if scores else -np.inf
        if scores:
            # Where no split was ever undone, the time is better spent on the leaves.
            is_lively = any(sampler.tallies[1, MOVES.index("prune")] for sampler in self.samplers)
            n_leaves = self.cold.n_leaves
            self.n_tree_moves = 2 * n_leaves if is_lively else (n_leaves + 1) // 2
            work *= (self.n_tree_moves + 1 + n_leaves) / (2 + 2 * n_leaves)
            self._choose_thin(n_rows, work, is_lively)
        for sampler in self.samplers:
            sampler.repairs = sampler.is_greedy = False
            np.asarray(sampler.tallies).fill(0)
        self.exchanges.fill(0)


def _burn_in(
    problem: Problem, start: State, schedule: Schedule, rng: np.random.Generator
) -> TreeLadder:
    """Grow a tree on a sample of the rows, then double the sample until it holds them all.

    A bad first split is hard to undo, so if the tree splits at all, several pilots compete.
    """
    n_rows = len(problem.values)
    quarter = schedule.n_burn // 4
    sizes = [_FIRST_STAGE << k for k in range(40) if 2 * (_FIRST_STAGE << k) <= n_rows]
    first, *later = [*sizes, n_rows] if quarter else [n_rows]
    pilots: list[TreeLadder] = []
    for attempt in range(_N_PILOTS if quarter else 1):
        pilots.append(TreeLadder(problem, start, schedule, rng))
        pilots[-1].burn(first, quarter, is_greedy=attempt % 2 == 0)
        if pilots[0].cold.n_leaves == 1:
            break
    pilots = sorted(pilots, key=lambda pilot: -pilot.score)[:2]
    for pilot in pilots:
        pilot.burn(first, quarter, _N_SHIFTS)
    best = max(pilots, key=lambda pilot: pilot.score)
    best.burn(first, schedule.n_burn - 2 * quarter, _N_SHIFTS)
    for size in later:
        best.burn(size, quarter if size < n_rows else 2 * quarter, _N_SHIFTS)
    return best


def run_chain(
    problem: Problem, start: State, last_thin: int | None, schedule: Schedule, chain: int, seed: int
) -> Chain:
    """Run a chain, which has a `last_thin` if it continues. Only the burn-in adapts."""
    rng = np.random.default_rng(seed)
    if last_thin is None:
        ladder = _burn_in(problem, start, schedule, rng)
    else:
        ladder = TreeLadder(problem, start, schedule, rng)
        ladder.thin = schedule.thin or last_thin
        ladder.burn(len(problem.values), schedule.n_burn, _N_SHIFTS)

    summaries = np.empty((schedule.n_draws, len(SUMMARIES)))
    curved = np.zeros(problem.points.shape[1])
    split = np.zeros((schedule.n_draws, len(problem.levels)))
    kept = []
    wanted = set(schedule.kept_draws(chain))
    for draw in range(schedule.n_draws):
        ladder.run(ladder.thin, ladder.n_tree_moves)
        ladder.cold.summarize(summaries[draw], curved, split[draw])
        if draw in wanted:
            kept.append((draw, ladder.cold.state(), ladder.cold.fits()))
    return Chain(
        summaries,
        curved / schedule.n_draws,
        split.mean(axis=0),
        kept,
        np.sum([sampler.tallies for sampler in ladder.samplers], axis=0),
        ladder.exchanges,
        ladder.thin,
        ladder.cold.state(),
    )
