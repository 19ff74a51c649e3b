"""A partition model's tempered samplers, and how much work they do for each draw."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from .chains import Schedule
from .region import RegionProblem
from .tempering import Ladder

# The constants below trade time against mixing. None changes the stationary distribution.

# A draw may take this much work at the reference number of rows. Work is a count of operations,
# in rough nanoseconds, so results never depend on the clock.
_REFERENCE_WORK = 2.5e5
_REFERENCE_ROWS = 200
# The allowance grows as the square of the rows, up to this multiple of the reference rows. For a
# single region, which has only a few parameters to explore, it stops at the reference rows.
_LARGEST_SIZE = 4
# The least allowance. A chain that moves between partitions needs more, to weigh them well.
_LEAST_WORK = 1.2e5
_LEAST_LIVELY_WORK = 3.6e5
# Few rows allow few partitions, so rounds beyond one for every so many are not worth their time.
_ROWS_PER_ROUND = 10
_MOST_ROUNDS_RANGE = (2, 30)
# The work of a round is averaged over about this many draws, as it changes while regions form.
_WORK_MEMORY = 8
# The log posterior is noisy, so a burn-in is judged by its mean over this many last draws.
_N_SCORED_DRAWS = 3
# Rounds are cheap on so many rows, and they are enough to show the main borders.
_FIRST_STAGE_ROWS = 512
# New rows may fall on the wrong side of a border. Each gets so many shifts before any other move,
# or those rows would be given regions of their own.
N_SHIFTS = 20


def stage_sizes(n_rows: int) -> list[int]:
    """Return the sizes of samples that at least double, up to all the rows."""
    sizes = []
    size = _FIRST_STAGE_ROWS
    while 2 * size <= n_rows:
        sizes.append(size)
        size *= 2
    return [*sizes, n_rows]


class RegionLadder(Ladder[Any], ABC):
    """Samplers that adapt their rounds and their moves while they burn in.

    A draw is `thin` rounds. A round updates each region and then tries `n_moves` moves on the
    partition. `score` is the log posterior at the end of the last `burn`.
    """

    # A `RegionMoves` with `use_rows`, `settle`, `summarize`, `state` and `n_marks`.
    sampler_type: ClassVar[type]
    move_names: ClassVar[tuple[str, ...]]
    summary_names: ClassVar[tuple[str, ...]]
    # A chain that has ever made this move is lively: the data leave its partition open.
    undoing_move: ClassVar[str]

    def __init__(
        self, problem: RegionProblem, start: Any, schedule: Schedule, rng: np.random.Generator
    ) -> None:
        seeds = [int(rng.integers(2**63)) for _ in schedule.powers]
        samplers = [self.sampler_type(problem, start, seed) for seed in seeds]
        super().__init__(samplers, schedule.powers, rng)
        self._fixed_thin = schedule.thin
        self.thin = schedule.thin or 1
        self.n_moves = 2
        self.score = -np.inf

    @classmethod
    @abstractmethod
    def best_pilot(
        cls, problem: Any, start: Any, schedule: Schedule, n_rows: int, rng: np.random.Generator
    ) -> "RegionLadder":
        """Return the best of some short runs on the first rows, after half of the burn-in."""

    @abstractmethod
    def _moves_per_round(self, is_lively: bool | None) -> int:
        """Return how many moves the partition gets. In the burn-in its liveliness is None."""

    @classmethod
    def burn_in(
        cls, problem: RegionProblem, start: Any, schedule: Schedule, rng: np.random.Generator
    ) -> Self:
        """Find a partition of a sample of the rows, then double the sample until it holds all."""
        n_rows = len(problem.values)
        quarter = schedule.n_burn // 4
        if quarter == 0:
            ladder = cls(problem, start, schedule, rng)
            ladder.burn(n_rows, schedule.n_burn, N_SHIFTS)
            return ladder
        first_size, *later_sizes = stage_sizes(n_rows)
        pilot = cls.best_pilot(problem, start, schedule, first_size, rng)
        ladder = cls(problem, pilot.cold.state(), schedule, rng)
        ladder.thin = pilot.thin
        ladder.burn(first_size, schedule.n_burn - 2 * quarter, N_SHIFTS)
        for size in later_sizes:
            ladder.burn(size, quarter if size < n_rows else 2 * quarter, N_SHIFTS)
        return ladder

    def burn(self, n_rows: int, n_draws: int, n_shifts: int = 0, is_greedy: bool = False) -> None:
        """Make draws on the first `n_rows` rows, adapt to them, and discard them.

        First each border is offered `n_shifts` shifts. Afterwards the samplers are reversible, and
        their tallies are zero.
        """
        for sampler in self.samplers:
            sampler.use_rows(n_rows)
        if n_draws == 0:
            return
        for sampler in self.samplers:
            sampler.repairs = True
            sampler.is_greedy = is_greedy
            sampler.settle(n_shifts)

        work_per_round = 0.0
        log_posteriors = []
        for draw in range(n_draws):
            latest_work = self.run(self.thin, self._moves_per_round(None)) / self.thin
            work_per_round += (latest_work - work_per_round) / min(draw + 1, _WORK_MEMORY)
            self._choose_thin(n_rows, work_per_round, is_lively=False)
            log_posteriors.append(self.cold.log_posterior)
        self.score = float(np.mean(log_posteriors[-_N_SCORED_DRAWS:]))
        self._plan_draws(n_rows, work_per_round)

        for sampler in self.samplers:
            sampler.repairs = False
            sampler.is_greedy = False
            np.asarray(sampler.tallies).fill(0)
        self.exchanges.fill(0)

    def _plan_draws(self, n_rows: int, work_per_round: float) -> None:
        """Share a draw's work between the partition and its regions. A settled one needs little."""
        undoing = self.move_names.index(self.undoing_move)
        is_lively = any(sampler.tallies[1, undoing] for sampler in self.samplers)
        self.n_moves = self._moves_per_round(is_lively)
        # The sweep over the regions is taken to cost as much as the burn-in's moves.
        work_per_round *= (1 + self.n_moves / self._moves_per_round(None)) / 2
        self._choose_thin(n_rows, work_per_round, is_lively)

    def _choose_thin(self, n_rows: int, work_per_round: float, is_lively: bool) -> None:
        """Repeat cheap rounds, so that many small regions get as much work as one large one."""
        if self._fixed_thin is not None:
            return
        size = min(n_rows / _REFERENCE_ROWS, _LARGEST_SIZE if self.cold.n_regions > 1 else 1)
        least_work = _LEAST_LIVELY_WORK if is_lively else _LEAST_WORK
        allowance = max(_REFERENCE_WORK * size**2, least_work)
        low, high = _MOST_ROUNDS_RANGE
        most_rounds = min(max(n_rows // _ROWS_PER_ROUND, low), high)
        self.thin = max(1, min(round(allowance / work_per_round), most_rounds))
