"""One target's rows and priors as the sampler reads them, and where its chain is."""

from dataclasses import dataclass
from typing import NamedTuple

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.region import RegionProblem

# Each proposal copies the centres and the regions, so their numbers are bounded.
MAX_CELLS = 256
MAX_REGIONS = 64
# Centres may lie this far outside the unit box, so that a cell can cut off just a corner.
MARGIN = 0.1


@dataclass(frozen=True, kw_only=True)
class CellProblem(RegionProblem):
    """The regions' problem, and the cells' prior. `places` holds the rows in the unit box.

    Each further cell multiplies the prior by `cell_odds`. With `joins`, the cells fall into regions
    by a Chinese restaurant process of this `concentration`.
    """

    places: Floats
    min_rows: int
    joins: bool
    cell_odds: float
    concentration: float
    max_cells: int = MAX_CELLS

    @property
    def max_regions(self) -> int:
        return max(1, min(len(self.values) // self.min_rows, MAX_REGIONS))


class CellState(NamedTuple):
    """Cells and their regions, and the parameters that those share.

    Attributes
    ----------
    sites : ndarray of shape (n_cells, n_dims)
        The cells' centres, in the unit box.
    labels : ndarray of shape (n_cells,)
        Each cell's region.
    thetas : ndarray of shape (n_regions, n_parameters)
        Each region's parameters, laid out as in `_mcmc.parameters`.
    centers : ndarray of shape (n_real_parameters,)
        The means of the regions' real parameters.
    inclusion : ndarray of shape (n_length_scales,)
        The probability that a region's correlation sees each column.
    """

    sites: Floats
    labels: Indices
    thetas: Floats
    centers: Floats
    inclusion: Floats
