"""Run one chain: burn-in on growing samples of the rows, then the draws."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._typing import Floats, Indices
from .problem import Problem
from .sampler import SUMMARIES, Sampler
from .state import Fits, State

_FIRST_STAGE = 512


@dataclass(frozen=True)
class Schedule:
    """How long the chains run, what they keep, and their inverse temperatures."""

    n_chains: int
    n_burn: int
    n_draws: int
    thin: int | None
    n_trees: int
    powers: Floats

    def kept_draws(self, chain: int) -> Indices:
        """Return a chain's share of `n_trees` draws, spaced evenly over all the chains."""
        total = self.n_chains * self.n_draws
        n_kept = min(self.n_trees, total)
        chains, draws = np.divmod(np.arange(1, n_kept + 1) * total // n_kept - 1, self.n_draws)
        return draws[chains == chain]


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


class _Ladder:
    """Copies of the chain whose likelihoods are flattened. Neighbours exchange their places."""

    def __init__(
        self, problem: Problem, start: State, powers: Floats, rng: np.random.Generator
    ) -> None:
        self.powers, self.rng = powers, rng
        self.samplers = [Sampler(problem, start, int(rng.integers(2**63))) for _ in powers]
        for sampler, power in zip(self.samplers, powers, strict=True):
            sampler.powers[0] = power
        self.exchanges = np.zeros(2, dtype=np.intp)

    @property
    def cold(self) -> Sampler:
        return self.samplers[0]

    def run(self, n_rounds: int, n_tree_moves: int) -> float:
        """Run rounds at every temperature, and return the work of the coldest."""
        if len(self.samplers) == 1:
            return self.cold.run(n_rounds, n_tree_moves)
        work = 0.0
        for _ in range(n_rounds):
            works = [sampler.run(1, n_tree_moves) for sampler in self.samplers]
            work += works[0]
            for rung in range(self.rng.integers(2), len(self.samplers) - 1, 2):
                self._exchange(rung)
        return work

    def _exchange(self, rung: int) -> None:
        colder, hotter = self.samplers[rung : rung + 2]
        high, low = self.powers[rung : rung + 2]
        gain = (high - low) * (hotter.log_likelihood - colder.log_likelihood)
        accepted = gain > -self.rng.exponential()
        self.exchanges += [1, accepted]
        if accepted:
            colder.powers[0], hotter.powers[0] = low, high
            self.samplers[rung : rung + 2] = hotter, colder


def _rounds_per_draw(n_rows: int, work_per_round: float) -> int:
    """Cheap rounds are repeated, so that a tree of small leaves gets as much work as one leaf."""
    allowance = 1.5e5 * np.clip(n_rows / 150, 1, 5) ** 2
    return int(np.clip(round(allowance / work_per_round), 1, np.clip(n_rows // 10, 2, 30)))


def _stages(n_rows: int, n_burn: int, is_warm: bool) -> list[tuple[int, int]]:
    """Return the rows and the number of steps for each stage of the burn-in."""
    sizes = [_FIRST_STAGE << k for k in range(40) if 2 * (_FIRST_STAGE << k) <= n_rows]
    if is_warm or not sizes or n_burn == 0:
        return [(n_rows, n_burn)]
    later = [(size, max(1, n_burn // 4)) for size in sizes[1:]]
    return [(sizes[0], n_burn), *later, (n_rows, max(1, n_burn // 2))]


def run_chain(
    problem: Problem, start: State, last_thin: int | None, schedule: Schedule, chain: int, seed: int
) -> Chain:
    """Run a chain, which has a `last_thin` if it continues. Only the burn-in adapts."""
    ladder = _Ladder(problem, start, schedule.powers, np.random.default_rng(seed))
    n_rows, is_warm = len(problem.values), last_thin is not None
    thin = schedule.thin or last_thin or 1
    for stage, (size, n_steps) in enumerate(_stages(n_rows, schedule.n_burn, is_warm)):
        for sampler in ladder.samplers:
            sampler.use_rows(size)
            if n_steps and (stage or is_warm):
                sampler.settle(20)
        work = 0.0
        for step in range(n_steps):
            latest = ladder.run(thin, 1 + ladder.cold.n_leaves) / thin
            work += (latest - work) / min(step + 1, 8)
            thin = schedule.thin or _rounds_per_draw(size, work)

    n_tree_moves = 1 + ladder.cold.n_leaves
    for sampler in ladder.samplers:
        np.asarray(sampler.tallies).fill(0)
    ladder.exchanges.fill(0)
    summaries = np.empty((schedule.n_draws, len(SUMMARIES)))
    curved = np.zeros(problem.points.shape[1])
    split = np.zeros((schedule.n_draws, len(problem.levels)))
    kept, wanted = [], set(schedule.kept_draws(chain))
    for draw in range(schedule.n_draws):
        ladder.run(thin, n_tree_moves)
        ladder.cold.summarize(summaries[draw], curved, split[draw])
        if draw in wanted:
            kept.append((draw, ladder.cold.state(), ladder.cold.fits()))
    tallies = np.sum([sampler.tallies for sampler in ladder.samplers], axis=0)
    curved /= schedule.n_draws
    end = ladder.cold.state()
    return Chain(summaries, curved, split.mean(axis=0), kept, tallies, ladder.exchanges, thin, end)
