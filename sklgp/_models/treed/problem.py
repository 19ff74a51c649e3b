"""One target's rows and priors, as the sampler reads them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.grouping import Grouping
from sklgp._mcmc.priors import Priors
from sklgp._mcmc.region_kernel import RegionKernel

# The least noise, relative to a leaf's variance.
NOISE_FLOOR = 1e-10
MAX_LEAVES = 512


@dataclass(frozen=True)
class Problem:
    """`values` holds the trend's terms and then y. `levels` has a row per split column.

    In a `conjugate` problem each leaf's noise is a multiple of its variance, which is integrated
    out, and `known_noise` is not read. Otherwise the variance is sampled. A leaf adds the mean of
    its rows' `squared_misses` to its squared errors.
    """

    points: Floats
    values: Floats
    known_noise: Floats
    squared_misses: Floats
    grouping: Grouping
    max_exact: int
    kernel: RegionKernel
    priors: Priors
    conjugate: bool
    learns_noise: bool
    levels: NDArray[np.intc]
    n_levels: Indices
    categorical: NDArray[np.bool_]
    split_prior: tuple[float, float]
    max_depth: int | None
    min_leaf: int
    noise_floor: float = NOISE_FLOOR

    @property
    def max_leaves(self) -> int:
        if self.max_depth == 0 or len(self.levels) == 0:
            return 1
        return max(1, min(len(self.values) // self.min_leaf, MAX_LEAVES))

    @property
    def mask_size(self) -> int:
        return int(self.n_levels[self.categorical].max(initial=0))

    def tree_prior(self) -> tuple[Floats, Floats, Floats]:
        """Return log probabilities: to split and to stop at each depth, and of a column's rules."""
        n_depths = min(self.max_leaves, MAX_LEAVES if self.max_depth is None else self.max_depth)
        probability, decay = self.split_prior
        log_split = np.log(probability) - decay * np.log1p(np.arange(n_depths))
        log_cuts = np.where(self.categorical, self.n_levels * np.log(2), np.log(self.n_levels - 1))
        log_rule = -log_cuts - np.log(max(len(self.levels), 1))
        return log_split, np.append(np.log1p(-np.exp(log_split)), 0.0), log_rule
