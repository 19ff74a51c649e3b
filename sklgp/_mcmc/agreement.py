"""More work for chains that disagree.

A chain that lags far behind the best is stuck in a poor partition, and searches for a better one.
One that lags a little has too few effective draws, and is run as long again. No chain ever sees
another's state, so their agreement still means that each found its own way there.
"""

from dataclasses import replace

import numpy as np

from sklgp._core.typing import Floats
from sklgp._utils.parallel import Runner

from .chains import Schedule, run_chains
from .diagnostics import r_hat
from .partition_setup import PartitionSetup
from .region_chain import ChainRecord, Resumed, run_chain

# The usual limit on R-hat, here of the log posterior.
_AGREED = 1.1
# Above this, chains differ by more than short runs in one mode do.
_APART = 1.5
# A lag of so many standard deviations within a chain is no chance.
_STUCK = 2.0
# The extra work, as a multiple of what the first draws took, and at most in rough nanoseconds.
_EXTRA_SHARE = 10.0
_MOST_EXTRA = 1e10
# Of that, mere draws get this multiple for each unit by which R-hat exceeds 1.
_SHARE_PER_R_HAT = 12.0
# A search may take this multiple of the work of its chain's draws.
_SEARCH_SHARE = 1.5


def _traces(chains: list[ChainRecord]) -> Floats:
    return np.array([chain.summaries[:, 0] for chain in chains])


def are_apart(chains: list[ChainRecord]) -> bool:
    """Say whether several chains have settled on different partitions."""
    return len(chains) > 1 and r_hat(_traces(chains)) > _APART


class _Continuer:
    """Hands out one target's extra work, and updates its `chains` with the results."""

    def __init__(
        self, setup: PartitionSetup, chains: list[ChainRecord], schedule: Schedule
    ) -> None:
        self._setup = setup
        self._chains = chains
        self._schedule = schedule
        self._first_work = sum(chain.work for chain in chains)
        self._left = min(_EXTRA_SHARE * self._first_work, _MOST_EXTRA)
        self._on_draws = 0.0
        self._pending: dict[int, Resumed] = {}

    def tasks(self) -> list[tuple]:
        """Continue the laggards that can be afforded."""
        self._pending = {}
        traces = _traces(self._chains)
        disagreement = r_hat(traces)
        if len(traces) == 1 or self._schedule.thin is not None or not disagreement > _AGREED:
            return []
        halves = np.array_split(traces, 2, axis=1)
        means = np.array([half.mean(axis=1) for half in halves])
        spread = np.median([half.std(axis=1) for half in halves])
        lags = means.max() - means.min(axis=0)
        for_draws = _SHARE_PER_R_HAT * (disagreement - 1) * self._first_work
        for number in np.argsort(-lags)[: np.count_nonzero(lags >= lags.max() / 2)]:
            chain = self._chains[number]
            if lags[number] > _STUCK * spread:
                resumed = Resumed(chain.thin, _SEARCH_SHARE * chain.work, means.max() - spread)
            elif self._on_draws + chain.work <= for_draws:
                self._on_draws += chain.work
                resumed = Resumed(chain.thin, n_moves=chain.n_moves)
            else:
                continue
            if chain.work + resumed.allowance <= self._left:
                self._left -= chain.work + resumed.allowance
                self._pending[int(number)] = resumed
        return [self._task(number, resumed) for number, resumed in self._pending.items()]

    def _task(self, number: int, resumed: Resumed) -> tuple:
        n_burn = self._schedule.n_burn // 4 if resumed.allowance else 0
        schedule = replace(self._schedule, n_burn=n_burn)
        return self._setup.task(self._chains[number].end, resumed, schedule, number)

    def update(self, records: list[ChainRecord]) -> None:
        """Take the results. The draws from before a search no longer count."""
        for (number, resumed), record in zip(self._pending.items(), records, strict=True):
            earlier = self._chains[number]
            self._chains[number] = record if resumed.allowance else earlier.followed_by(record)


def run_until_agreed(
    setups: list[PartitionSetup], tasks: list[list[tuple]], schedule: Schedule, runner: Runner
) -> list[list[ChainRecord]]:
    """Run each target's chains, and then those that lag, for as long as the allowance lasts."""
    found = run_chains(run_chain, tasks, runner)
    continuers = [_Continuer(*pair, schedule) for pair in zip(setups, found, strict=True)]
    while any(tasks := [continuer.tasks() for continuer in continuers]):
        for continuer, records in zip(
            continuers, run_chains(run_chain, tasks, runner), strict=True
        ):
            continuer.update(records)
    return found
