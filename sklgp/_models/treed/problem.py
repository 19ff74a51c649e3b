"""One target's rows and priors, as the sampler reads them."""

from dataclasses import dataclass

from sklgp._mcmc.region import RegionProblem
from sklgp._mcmc.trees.space import TreeSpace


@dataclass(frozen=True, kw_only=True)
class TreeProblem(RegionProblem, TreeSpace):
    """The leaves' problem, and the trees over its rows."""
