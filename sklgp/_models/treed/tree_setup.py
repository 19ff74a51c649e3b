"""Set up one target's chains over trees, and turn their draws into the user's terms."""

import numpy as np

from sklgp._core.typing import Indices
from sklgp._data.categories import Categories
from sklgp._data.columns import varying_columns
from sklgp._mcmc.chains import Schedule
from sklgp._mcmc.region_posterior import Regions
from sklgp._mcmc.region_setup import RegionSetup

from .chain import ChainRecord
from .problem import TreeProblem
from .rules import Rules, draw_rules
from .split_columns import SplitColumns
from .start import single_leaf
from .warm_start import ChainEnd, resume_state, save_state


class TreeSetup:
    """The leaves' setup, with the columns that may be split and the prior over trees."""

    def __init__(
        self,
        leaves: RegionSetup,
        split_features: Indices,
        categories: Categories,
        split_prior: tuple[float, float],
        max_depth: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.leaves = leaves
        self._rng = rng
        varies = varying_columns(leaves.table)[split_features]
        self.splits = SplitColumns.from_table(leaves.table, split_features[varies], categories)
        self._categories = categories
        self.problem = TreeProblem(
            **vars(leaves.problem),
            levels=self.splits.levels,
            n_levels=self.splits.n_levels,
            categorical=self.splits.categorical,
            split_prior=split_prior,
            max_depth=max_depth,
            min_leaf=leaves.min_rows,
        )

    def tasks(self, schedule: Schedule, ends: list[ChainEnd]) -> list[tuple]:
        """Return the arguments of `run_chain` for each chain, which continues one of any `ends`."""
        fresh = single_leaf(self.problem, self.leaves.start)
        columns = self.leaves.units.columns
        tasks = []
        for number in range(schedule.n_chains):
            start = fresh
            last_thin = None
            if ends:
                end = ends[number % len(ends)]
                start = resume_state(
                    end, fresh, self.problem, columns, self.splits, self._categories
                )
                last_thin = end["thin"]
            seed = int(self._rng.integers(2**63))
            tasks.append((self.problem, start, last_thin, schedule, number, seed))
        return tasks

    def save_end(self, chain: ChainRecord) -> ChainEnd:
        """Return what `tasks` needs to continue a chain."""
        saved = save_state(chain.end, self.leaves.units.columns, self.splits, self._categories)
        return saved | {"thin": chain.thin}

    def kept_trees(self, chains: list[ChainRecord]) -> list[tuple[Rules, Regions]]:
        """Return the chains' kept draws, in order."""
        trees = []
        for chain in chains:
            for state, fits, _ in chain.kept:
                rules = draw_rules(state, fits.counts, self.splits, self._rng)
                leaves = Regions.from_fits(state.thetas[state.is_leaf], fits, self.problem)
                trees.append((rules, leaves))
        return trees
