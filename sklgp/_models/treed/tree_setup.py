"""Set up one target's chains over trees, and turn their draws into the user's terms."""

from collections.abc import Sequence

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.categories import Categories
from sklgp._data.columns import varying_columns
from sklgp._mcmc.partition_setup import PartitionSetup
from sklgp._mcmc.region_chain import ChainRecord, KeptDraw
from sklgp._mcmc.region_setup import RegionSetup
from sklgp._mcmc.trees.rules import Routes, Rules, draw_rules
from sklgp._mcmc.trees.split_columns import SplitColumns
from sklgp._mcmc.warm_start import ChainEnd, resume_parameters

from .ladder import TreeLadder
from .problem import TreeProblem
from .state import State, single_leaf
from .warm_start import resume_rules, save_state


class TreeSetup(PartitionSetup):
    """The leaves' setup, with the columns that may be split and the prior over trees."""

    ladder_type = TreeLadder
    problem: TreeProblem

    def __init__(
        self,
        regions: RegionSetup,
        split_features: Indices,
        categories: Categories,
        split_prior: tuple[float, float],
        max_depth: int | None,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(regions, rng)
        varies = varying_columns(regions.table)[split_features]
        self.splits = SplitColumns.from_table(regions.table, split_features[varies], categories)
        self._categories = categories
        self.problem = TreeProblem(
            **vars(regions.problem),
            levels=self.splits.levels,
            n_levels=self.splits.n_levels,
            categorical=self.splits.categorical,
            split_prior=split_prior,
            max_depth=max_depth,
            min_leaf=regions.min_rows,
        )

    def start(self, end: ChainEnd | None) -> State:
        fresh = single_leaf(self.problem, self.regions.start)
        if end is None or len(end["nodes"]) >= 2 * self.problem.max_leaves:
            return fresh
        return State(
            *resume_rules(end, self.problem.mask_size, self.splits, self._categories),
            *resume_parameters(end, fresh, self.problem, self.regions.units.columns),
        )

    def save_state(self, state: State) -> ChainEnd:
        return save_state(state, self.splits, self._categories)

    def partition(self, draw: KeptDraw) -> Rules:
        state = draw.state
        return draw_rules(state.nodes, state.masks, draw.fits.counts, self.splits, self.rng)

    def joined(self, partitions: Sequence[Rules]) -> Routes:
        return Routes.of(partitions)

    def split_probability(self, chains: list[ChainRecord]) -> Floats:
        """Return the share of the draws that split each column of X."""
        shares = np.zeros(len(self._categories))
        shares[self.splits.columns] = np.mean([chain.marked_share for chain in chains], axis=0)
        return shares

    def border_shares(self, chains: list[ChainRecord]) -> Floats:
        return self.split_probability(chains) * [labels is None for labels in self._categories]
