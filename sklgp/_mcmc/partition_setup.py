"""What a model with a Gaussian process in each region tells the engine about its partitions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from sklgp._core.typing import Floats

from .chains import Schedule
from .mixture import PartitionDraws, Partitions
from .region import RegionProblem
from .region_chain import ChainRecord, KeptDraw, Resumed
from .region_ladder import RegionLadder
from .region_posterior import Regions
from .region_setup import RegionSetup
from .warm_start import ChainEnd


class PartitionSetup(ABC):
    """One target's regions and problem. It starts the chains, and reads their draws."""

    ladder_type: ClassVar[type[RegionLadder]]
    problem: RegionProblem

    def __init__(self, regions: RegionSetup, rng: np.random.Generator) -> None:
        self.regions = regions
        self.rng = rng

    @abstractmethod
    def start(self, end: ChainEnd | None) -> Any:
        """Return the state of a new chain, or of one that continues a saved end."""

    @abstractmethod
    def save_state(self, state: Any) -> ChainEnd:
        """Describe a state in the user's terms, which outlast the ranks and ranges of X."""

    @abstractmethod
    def partition(self, draw: KeptDraw) -> Any:
        """Return a draw's partition, as it is saved."""

    @abstractmethod
    def joined(self, partitions: Sequence[Any]) -> Partitions:
        """Return what sends rows through all of these partitions."""

    @abstractmethod
    def border_shares(self, chains: list[ChainRecord]) -> Floats:
        """Return how much each numeric column has to do with the borders, from 0 to 1."""

    def task(self, start: Any, resumed: Resumed | None, schedule: Schedule, number: int) -> tuple:
        """Return the arguments of `run_chain`."""
        seed = int(self.rng.integers(2**63))
        return self.ladder_type, self.problem, start, resumed, schedule, number, seed

    def tasks(self, schedule: Schedule, ends: Sequence[ChainEnd] = ()) -> list[tuple]:
        """Return those of every chain, which continues one of any `ends`."""
        numbers = range(schedule.n_chains)
        if not ends:
            fresh = self.start(None)
            return [self.task(fresh, None, schedule, number) for number in numbers]
        own_ends = [ends[number % len(ends)] for number in numbers]
        return [
            self.task(self.start(end), Resumed(end["thin"]), schedule, number)
            for number, end in enumerate(own_ends)
        ]

    def save_end(self, chain: ChainRecord) -> ChainEnd:
        """Return what `tasks` needs to continue a chain."""
        columns = self.regions.units.columns
        return self.save_state(chain.end) | {
            "leaf_columns": columns.columns,
            "length_units": columns.length_units,
            "thin": chain.thin,
        }

    def described(self, draws: Sequence[KeptDraw]) -> list[tuple[Any, Regions]]:
        """Return each draw's partition and regions."""
        return [
            (self.partition(draw), Regions.from_fits(draw.thetas, draw.fits, self.problem))
            for draw in draws
        ]

    def for_prediction(self, draws: Sequence[KeptDraw]) -> PartitionDraws:
        partitions, regions = zip(*self.described(draws), strict=True)
        return PartitionDraws(self.joined(partitions), regions)
