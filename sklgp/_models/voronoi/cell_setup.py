"""Set up one target's chains over cells, and turn their draws into the user's terms."""

from collections.abc import Sequence

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.frame import Frame
from sklgp._mcmc.partition_setup import PartitionSetup
from sklgp._mcmc.region_chain import ChainRecord, KeptDraw
from sklgp._mcmc.region_setup import RegionSetup
from sklgp._mcmc.region_start import first_parameters
from sklgp._mcmc.warm_start import ChainEnd, resume_parameters

from .ladder import CellLadder
from .problem import MARGIN, MAX_CELLS, CellProblem, CellState
from .tessellations import Tessellation, Tessellations, places_in


class CellSetup(PartitionSetup):
    """The regions' setup, with the box that the cells divide and their prior."""

    ladder_type = CellLadder
    problem: CellProblem

    def __init__(
        self,
        regions: RegionSetup,
        split_columns: Indices,
        joins: bool,
        mean_cells: float,
        concentration: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(regions, rng)
        self.frame = Frame.around(regions.table, split_columns)
        self.problem = CellProblem(
            **vars(regions.problem),
            places=places_in(self.frame, regions.table),
            min_rows=regions.min_rows,
            joins=joins,
            cell_odds=1 - 1 / mean_cells,
            concentration=concentration,
            max_cells=MAX_CELLS if len(self.frame.columns) else 1,
        )

    def start(self, end: ChainEnd | None) -> CellState:
        fresh = CellState(
            np.full((1, len(self.frame.sides)), 0.5),
            np.zeros(1, dtype=np.intp),
            *first_parameters(self.problem, self.regions.start),
        )
        if end is None or end["sites"].shape[1] != self.regions.table.shape[1]:
            return fresh
        return CellState(
            np.clip(self.frame(end["sites"]), -MARGIN, 1 + MARGIN),
            end["labels"],
            *resume_parameters(end, fresh, self.problem, self.regions.units.columns),
        )

    def in_user_units(self, sites: Floats) -> Floats:
        """Return centres with a value for every column. Those that cells ignore get the median."""
        table = np.tile(np.median(self.regions.table, axis=0), (len(sites), 1))
        table[:, self.frame.columns] = self.frame.restore(sites)
        return table

    def save_state(self, state: CellState) -> ChainEnd:
        return state._asdict() | {"sites": self.in_user_units(state.sites)}

    def partition(self, draw: KeptDraw) -> Tessellation:
        return Tessellation(draw.state.sites, draw.state.labels)

    def joined(self, partitions: Sequence[Tessellation]) -> Tessellations:
        return Tessellations(self.frame, partitions)

    def border_shares(self, chains: list[ChainRecord]) -> Floats:
        shares = np.zeros(self.regions.table.shape[1])
        shares[self.frame.columns] = np.mean(
            [len(draw.thetas) > 1 for chain in chains for draw in chain.kept]
        )
        return shares
