"""The trees that a sampler may visit, and their prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._utils.validation import as_floats

# The columns of a table of nodes: the two children, the place among the split columns, and the
# cut. All are -1 at a leaf.
LEFT, RIGHT, COLUMN, CUT = range(4)
# The sampler copies a tree's whole storage for each proposal, so that is bounded.
MAX_LEAVES = 512


def check_split_prior(split_prior: Any) -> tuple[float, float]:
    """Return the chance that the root splits, and the power by which depth lowers it."""
    values = as_floats("split_prior", split_prior)
    if values.shape != (2,) or not 0 < values[0] < 1 or values[1] < 0:
        raise ValueError(
            "split_prior must be (probability, decay), with the probability strictly between 0 "
            f"and 1 and the decay at least 0, got {split_prior!r}."
        )
    return values[0], values[1]


@dataclass(frozen=True, kw_only=True)
class TreeSpace:
    """`levels` has a row per split column, and an entry for each item that the trees divide."""

    levels: NDArray[np.intc]
    n_levels: Indices
    categorical: NDArray[np.bool_]
    split_prior: tuple[float, float]
    max_depth: int | None
    min_leaf: int

    @property
    def max_leaves(self) -> int:
        if self.max_depth == 0 or len(self.levels) == 0:
            return 1
        return max(1, min(self.levels.shape[1] // self.min_leaf, MAX_LEAVES))

    @property
    def mask_size(self) -> int:
        return int(self.n_levels[self.categorical].max(initial=0))

    def tree_prior(self) -> tuple[Floats, Floats, Floats]:
        """Return log probabilities: to split and to stop at each depth, and of a column's rules.

        A node at the greatest depth must stop, so the second array is one longer than the first.
        """
        n_depths = self.max_leaves
        if self.max_depth is not None:
            n_depths = min(n_depths, self.max_depth)
        probability, decay = self.split_prior
        log_split = np.log(probability) - decay * np.log1p(np.arange(n_depths))
        log_stop = np.append(np.log1p(-np.exp(log_split)), 0.0)
        # A rule is any subset of a column's categories, or any gap between its values.
        log_subsets = self.n_levels * np.log(2)
        log_gaps = np.log(self.n_levels - 1)
        log_columns = np.log(max(len(self.levels), 1))
        log_rule = -np.where(self.categorical, log_subsets, log_gaps) - log_columns
        return log_split, log_stop, log_rule
