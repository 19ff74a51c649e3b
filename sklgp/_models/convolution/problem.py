"""One target's sums and priors as the sampler reads them, and where its chain is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.trees.rules import Rules
from sklgp._mcmc.trees.space import TreeSpace

# A variance is a multiple of the noise, whose log is a whole number of these steps above a base.
RUNG = 0.25
# More leaves than this would each hold few of the knots that can be afforded.
MAX_KNOT_LEAVES = 64


class KnotTree(NamedTuple):
    """A tree in preorder, as in `_mcmc.trees.space`. `rungs` has a column for each level.

    At a leaf it holds the variance of the level's weights, with 0 for none.
    """

    nodes: Indices
    rungs: Floats

    def rules(self) -> Rules:
        """Return the cuts, as thresholds between the nodes of the finest lattice."""
        left, right, columns, cuts = self.nodes.T.copy()
        thresholds = np.where(left < 0, np.nan, cuts + 0.5)
        return Rules(left, right, columns, thresholds, np.zeros((len(left), 1), dtype=bool))


@dataclass(frozen=True, kw_only=True)
class KnotProblem(TreeSpace):
    """The trees divide the knots, which are of these `knot_levels`.

    `products` has the knots, then terms whose coefficients have `term_precisions`, and last y.
    With `learns_noise` the unit of the variances is integrated out, and is at least `noise_floor`.
    A leaf uses a level with probability `use_prior`, and then any rung from that level's `lowest`
    up to `highest`. No more than `max_knots` knots may be in use.
    """

    products: sparse.csr_array
    knot_levels: Indices
    term_precisions: Floats
    n_rows: int
    learns_noise: bool
    noise_floor: float
    log_base: float
    lowest: Indices
    highest: int
    use_prior: float
    max_knots: int

    @property
    def max_leaves(self) -> int:
        return min(super().max_leaves, MAX_KNOT_LEAVES)

    def variances(self, rungs: Floats) -> Floats:
        return (rungs > 0) * np.exp(self.log_base + RUNG * rungs)
