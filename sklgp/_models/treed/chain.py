"""Run one chain, and record its draws."""

from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.chains import Schedule
from sklgp._mcmc.region import RegionFits

from .burn_in import burn_in, burn_in_again
from .problem import TreeProblem
from .sampler import SUMMARIES
from .state import State


class KeptDraw(NamedTuple):
    """A draw that predictions will use."""

    state: State
    fits: RegionFits
    log_posterior: float


class ChainRecord(NamedTuple):
    """What one chain did after its burn-in.

    Attributes
    ----------
    summaries : ndarray of shape (n_draws, len(SUMMARIES))
        The traces.
    curved_share : ndarray of shape (n_leaf_columns,)
        The mean share of the rows whose leaf has a column in its correlation.
    split_share : ndarray of shape (n_split_columns,)
        The share of the draws that split a column.
    kept : list of KeptDraw
        This chain's part of the forest.
    tallies : ndarray of shape (2, len(MOVES))
        How often each move was tried, and how often accepted.
    exchanges : ndarray of shape (2,)
        The same for exchanges between temperatures.
    thin : int
        The rounds per draw.
    end : State
        Where the chain stopped.
    """

    summaries: Floats
    curved_share: Floats
    split_share: Floats
    kept: list[KeptDraw]
    tallies: Indices
    exchanges: Indices
    thin: int
    end: State


def run_chain(
    problem: TreeProblem,
    start: State,
    last_thin: int | None,
    schedule: Schedule,
    number: int,
    seed: int,
) -> ChainRecord:
    """Run the schedule's chain of this `number`. It has a `last_thin` if it continues a fit."""
    rng = np.random.default_rng(seed)
    if last_thin is None:
        ladder = burn_in(problem, start, schedule, rng)
    else:
        ladder = burn_in_again(problem, start, schedule, last_thin, rng)

    summaries = np.empty((schedule.n_draws, len(SUMMARIES)))
    curved_total = np.zeros(problem.points.shape[1])
    is_split = np.zeros((schedule.n_draws, len(problem.levels)))
    kept = []
    draws_to_keep = set(schedule.kept_draws(number))
    for draw in range(schedule.n_draws):
        ladder.run(ladder.thin, ladder.n_tree_moves)
        cold = ladder.cold
        cold.summarize(summaries[draw], curved_total, is_split[draw])
        if draw in draws_to_keep:
            kept.append(KeptDraw(cold.state(), cold.fits(), cold.log_posterior))
    return ChainRecord(
        summaries=summaries,
        curved_share=curved_total / schedule.n_draws,
        split_share=is_split.mean(axis=0),
        kept=kept,
        tallies=np.sum([sampler.tallies for sampler in ladder.samplers], axis=0),
        exchanges=ladder.exchanges,
        thin=ladder.thin,
        end=ladder.cold.state(),
    )
