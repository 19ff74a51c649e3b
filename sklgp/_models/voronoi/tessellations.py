"""What a fit learns about one target, and the way from rows to regions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.frame import Frame
from sklgp._mcmc.mixture import Hedge
from sklgp._mcmc.region import RegionUnits
from sklgp._mcmc.region_posterior import Regions, RegionSolvers
from sklgp._mcmc.warm_start import WarmStart

from .cells import Cells
from .problem import MAX_CELLS

# Places are rounded to this step. Rows of a grid are then tied in the same way in any units.
_STEP = 2.0**-30


class Tessellation(NamedTuple):
    """The cells' centres in the unit box, and each one's region."""

    sites: Floats
    labels: Indices


def places_in(frame: Frame, table: Floats) -> Floats:
    """Return rows in the unit box."""
    return np.round(frame(table) / _STEP) * _STEP


class Tessellations(NamedTuple):
    """Several draws' cells."""

    frame: Frame
    draws: Sequence[Tessellation]

    def labels(self, table: Floats, draws: slice = slice(None)) -> Indices:
        """Return each row's region under some of the draws, with shape (draws, rows)."""
        out = np.zeros((len(self.draws[draws]), len(table)), dtype=np.intp)
        cells = None
        for labels, draw in zip(out, self.draws[draws], strict=True):
            if draw.labels.any():
                cells = cells or Cells(places_in(self.frame, table), MAX_CELLS)
                cells.load(*draw)
                cells.label_rows(labels)
        return out


class CellPosterior(NamedTuple):
    """One target's kept draws, the most typical one's cells, and what a warm start needs."""

    draws: list[tuple[Tessellation, Regions]]
    frame: Frame
    units: RegionUnits
    solvers: RegionSolvers
    best: Tessellation
    warm_start: WarmStart
    hedge: Hedge | None
