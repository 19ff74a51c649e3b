"""Run one chain of a partition model, and record its draws."""

from typing import Any, NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices

from .chains import Schedule
from .region import RegionFits, RegionProblem
from .region_ladder import N_SHIFTS, RegionLadder

# A search stops to let all the parameters move, and to see whether it has arrived, so many times.
_N_SEARCH_LEGS = 8
_DRAWS_PER_LEG = 3


class KeptDraw(NamedTuple):
    """A draw that predictions will use. `thetas` has each region's parameters."""

    state: Any
    thetas: Floats
    fits: RegionFits
    log_posterior: float


class ChainRecord(NamedTuple):
    """What one chain did after its burn-in.

    Attributes
    ----------
    summaries : ndarray of shape (n_draws, n_summaries)
        The traces, the log posterior first.
    curved_share : ndarray of shape (n_region_columns,)
        The mean share of the rows whose region has a column in its correlation.
    marked_share : ndarray of shape (n_marks,)
        The share of the draws in which the sampler set each of its marks.
    kept : list of KeptDraw
        This chain's part of the posterior.
    tallies : ndarray of shape (2, n_moves)
        How often each move was tried, and how often accepted.
    exchanges : ndarray of shape (2,)
        The same for exchanges between temperatures.
    thin, n_moves : int
        The rounds per draw, and the moves on the partition in each.
    work : float
        What the recorded draws took, at all temperatures.
    end : object
        The state in which the chain stopped.
    """

    summaries: Floats
    curved_share: Floats
    marked_share: Floats
    kept: list[KeptDraw]
    tallies: Indices
    exchanges: Indices
    thin: int
    n_moves: int
    work: float
    end: Any

    def followed_by(self, later: "ChainRecord") -> "ChainRecord":
        """Return every other draw of this record and of an equally long one that continues it."""
        return later._replace(
            summaries=np.vstack([self.summaries, later.summaries])[1::2],
            curved_share=(self.curved_share + later.curved_share) / 2,
            marked_share=(self.marked_share + later.marked_share) / 2,
            kept=(self.kept + later.kept)[1::2],
            tallies=self.tallies + later.tallies,
            exchanges=self.exchanges + later.exchanges,
            thin=2 * self.thin,
            work=self.work + later.work,
        )


class Resumed(NamedTuple):
    """How a chain goes on from an earlier one's end.

    It may spend an `allowance` of work on a search for a log posterior as high as `goal`. With
    no burn-in to choose them, `n_moves` are the moves in a round.
    """

    thin: int
    allowance: float = 0.0
    goal: float = np.inf
    n_moves: int | None = None


def _search(ladder: RegionLadder, n_rows: int, resumed: Resumed) -> None:
    for _ in range(_N_SEARCH_LEGS if resumed.allowance else 0):
        ladder.cold.use_rows(n_rows)
        ladder.cold.search(resumed.allowance / _N_SEARCH_LEGS)
        ladder.burn(n_rows, _DRAWS_PER_LEG)
        if ladder.score >= resumed.goal:
            break


def run_chain(
    ladder_type: type[RegionLadder],
    problem: RegionProblem,
    start: Any,
    resumed: Resumed | None,
    schedule: Schedule,
    number: int,
    seed: int,
) -> ChainRecord:
    """Run the schedule's chain of this `number`."""
    rng = np.random.default_rng(seed)
    if resumed is None:
        ladder = ladder_type.burn_in(problem, start, schedule, rng)
    else:
        ladder = ladder_type(problem, start, schedule, rng)
        ladder.thin = schedule.thin or resumed.thin
        ladder.n_moves = resumed.n_moves or ladder.n_moves
        _search(ladder, len(problem.values), resumed)
        ladder.burn(len(problem.values), schedule.n_burn, N_SHIFTS)

    summaries = np.empty((schedule.n_draws, len(ladder.summary_names)))
    curved_total = np.zeros(problem.points.shape[1])
    marks = np.zeros((schedule.n_draws, ladder.cold.n_marks))
    kept = []
    work = 0.0
    draws_to_keep = set(schedule.kept_draws(number))
    for draw in range(schedule.n_draws):
        work += ladder.run(ladder.thin, ladder.n_moves) * len(ladder.samplers)
        cold = ladder.cold
        cold.summarize(summaries[draw], curved_total, marks[draw])
        if draw in draws_to_keep:
            kept.append(
                KeptDraw(cold.state(), cold.region_thetas(), cold.fits(), cold.log_posterior)
            )
    return ChainRecord(
        summaries=summaries,
        curved_share=curved_total / schedule.n_draws,
        marked_share=marks.mean(axis=0),
        kept=kept,
        tallies=np.sum([sampler.tallies for sampler in ladder.samplers], axis=0),
        exchanges=ladder.exchanges,
        thin=ladder.thin,
        n_moves=ladder.n_moves,
        work=work,
        end=ladder.cold.state(),
    )
