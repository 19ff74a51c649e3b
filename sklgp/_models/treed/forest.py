"""What a fit learns about one target. Its fields, at any depth, are the saved format."""

from typing import NamedTuple

from sklgp._mcmc.mixture import Hedge
from sklgp._mcmc.region import RegionUnits
from sklgp._mcmc.region_posterior import Regions, RegionSolvers
from sklgp._mcmc.trees.rules import Rules
from sklgp._mcmc.warm_start import WarmStart


class Forest(NamedTuple):
    """One target's kept draws, the most probable tree, and what a warm start needs."""

    trees: list[tuple[Rules, Regions]]
    units: RegionUnits
    solvers: RegionSolvers
    best_rules: Rules
    warm_start: WarmStart
    hedge: Hedge | None = None
