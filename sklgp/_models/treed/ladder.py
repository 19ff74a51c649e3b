"""A chain's samplers, and how much work they do for each draw."""

import numpy as np

from sklgp._mcmc.chains import Schedule
from sklgp._mcmc.tempering import Ladder

from .moves import MOVES
from .problem import TreeProblem
from .sampler import Sampler
from .state import State

# The constants below trade time against mixing. None changes the stationary distribution.

# A draw may take this much work at the reference number of rows. Work is a count of operations,
# in rough nanoseconds, so results never depend on the clock.
_REFERENCE_WORK = 2.5e5
_REFERENCE_ROWS = 200
# The allowance grows as the square of the rows, up to this multiple of the reference rows. For a
# single leaf, which has only a few parameters to explore, it stops at the reference rows.
_LARGEST_SIZE = 4
# The least allowance. A chain that moves between trees needs more, to weigh them well.
_LEAST_WORK = 1.5e5
_LEAST_LIVELY_WORK = 4.5e5
# Few rows allow few trees, so rounds beyond one for every so many rows are not worth their time.
_ROWS_PER_ROUND = 10
_MOST_ROUNDS_RANGE = (2, 30)
# The work of a round is averaged over about this many draws, as it changes while the tree grows.
_WORK_MEMORY = 8
# The log posterior is noisy, so a burn-in is judged by its mean over this many last draws.
_N_SCORED_DRAWS = 3


class TreeLadder(Ladder[Sampler]):
    """Tempered tree samplers, which adapt their rounds and their moves while they burn in.

    A draw is `thin` rounds. A round updates each leaf and then tries `n_tree_moves` tree moves.
    `score` is the log posterior at the end of the last `burn`.
    """

    def __init__(
        self, problem: TreeProblem, start: State, schedule: Schedule, rng: np.random.Generator
    ) -> None:
        samplers = [Sampler(problem, start, int(rng.integers(2**63))) for _ in schedule.powers]
        super().__init__(samplers, schedule.powers, rng)
        self._fixed_thin = schedule.thin
        self.thin = schedule.thin or 1
        self.n_tree_moves = 2
        self.score = -np.inf

    def burn(self, n_rows: int, n_draws: int, n_shifts: int = 0, is_greedy: bool = False) -> None:
        """Make draws on the first `n_rows` rows, adapt to them, and discard them.

        First each cut is offered `n_shifts` shifts. If `is_greedy`, each new split tries the other
        columns at once. Afterwards the samplers are reversible, and their tallies are zero.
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
            latest_work = self.run(self.thin, 1 + self.cold.n_leaves) / self.thin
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

    def _is_lively(self) -> bool:
        """Say whether a split was ever undone, which shows that the data leave the tree open."""
        for sampler in self.samplers:
            _, n_accepted = sampler.tallies
            if n_accepted[MOVES.index("prune")]:
                return True
        return False

    def _plan_draws(self, n_rows: int, work_per_round: float) -> None:
        """Share a draw's work between the tree and its leaves. A settled tree needs little."""
        is_lively = self._is_lively()
        n_leaves = self.cold.n_leaves
        self.n_tree_moves = 2 * n_leaves if is_lively else (n_leaves + 1) // 2
        # The sweep over the leaves is taken to cost as much as the burn-in's tree moves.
        sweep = 1 + n_leaves
        work_per_round *= (sweep + self.n_tree_moves) / (2 * sweep)
        self._choose_thin(n_rows, work_per_round, is_lively)

    def _choose_thin(self, n_rows: int, work_per_round: float, is_lively: bool) -> None:
        """Repeat cheap rounds, so that a tree of small leaves gets as much work as one leaf."""
        if self._fixed_thin is not None:
            return
        size = min(n_rows / _REFERENCE_ROWS, _LARGEST_SIZE if self.cold.n_leaves > 1 else 1)
        least_work = _LEAST_LIVELY_WORK if is_lively else _LEAST_WORK
        allowance = max(_REFERENCE_WORK * size**2, least_work)
        low, high = _MOST_ROUNDS_RANGE
        most_rounds = min(max(n_rows // _ROWS_PER_ROUND, low), high)
        self.thin = max(1, min(round(allowance / work_per_round), most_rounds))
