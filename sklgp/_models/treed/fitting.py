"""Set up one target's chains over trees, and turn their draws into the user's terms."""

from typing import Any

import numpy as np

from sklgp._core.typing import Indices
from sklgp._data.categories import Categories
from sklgp._data.columns import varying_columns
from sklgp._mcmc.chains import Schedule
from sklgp._mcmc.region_posterior import Regions
from sklgp._mcmc.region_setup import RegionSetup

from .chain import Chain
from .forest import Rules, draw_rules
from .layout import SplitColumns
from .problem import Problem
from .start import resume_state, save_state, single_leaf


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
        self._layout = (leaves.units.columns, self.splits, categories)
        self.problem = Problem(
            **vars(leaves.problem),
            levels=self.splits.levels,
            n_levels=self.splits.n_levels,
            categorical=self.splits.categorical,
            split_prior=split_prior,
            max_depth=max_depth,
            min_leaf=leaves.min_rows,
        )

    def tasks(self, schedule: Schedule, ends: list[dict[str, Any]]) -> list[tuple]:
        """Return the arguments of `run_chain` for each chain, which continues one of any `ends`."""
        fresh = single_leaf(self.problem, self.leaves.start)
        tasks = []
        for chain in range(schedule.n_chains):
            start = fresh
            last_thin = None
            if ends:
                end = ends[chain % len(ends)]
                start = resume_state(end, fresh, self.problem, *self._layout)
                last_thin = end["thin"]
            seed = int(self._rng.integers(2**63))
            tasks.append((self.problem, start, last_thin, schedule, chain, seed))
        return tasks

    def save_end(self, chain: Chain) -> dict[str, Any]:
        """Return what `tasks` needs to continue a chain."""
        return save_state(chain.end, *self._layout) | {"thin": chain.thin}

    def kept_trees(self, chains: list[Chain]) -> list[tuple[Rules, Regions]]:
        """Return the chains' kept draws, in order."""
        return [
            (
                draw_rules(state, fits, self.splits, self._rng),
                Regions.from_fits(state.thetas[state.nodes[:, 0] < 0], fits, self.problem),
            )
            for chain in chains
            for _, state, fits in chain.kept
        ]
