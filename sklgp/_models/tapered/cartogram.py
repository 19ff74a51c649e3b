"""A smooth map that spreads clustered sites evenly: a diffusion cartogram.

The sites' density is left to diffuse, and every place drifts with the flow (Gastner and Newman,
2004). A taper of one support after such a map is the warped taper of Anderes et al. (2013).
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from sklgp._core.typing import Floats
from sklgp._utils.parallel import stop_if_cancelled

MAX_WARPED_DIMS = 3
# The cells of the density's grid. A fit takes a few tenths of a second at this size.
_N_CELLS = 2**15
# A share of the mean density that is added everywhere, so that no void is closed up entirely.
_BACKGROUND = 0.01
# Each step is this much longer than the one before.
_STEP_GROWTH = 1.2


def _interpolate(fields: Floats, cells: Floats) -> Floats:
    """Read fields on the grid at places given in cells, with shape (axes, places)."""
    return np.array(
        [ndimage.map_coordinates(one, cells, order=1, mode="nearest") for one in fields]
    )


@dataclass(frozen=True)
class Cartogram:
    """The `moves` of the cells' centres, of which the first lies at `corner`."""

    corner: Floats
    cell: float
    moves: Floats

    @classmethod
    def of(cls, places: Floats, n_neighbors: int) -> "Cartogram":
        """Even out the sites, down to the scale of a few neighbours."""
        lowest = places.min(axis=0)
        sides = places.max(axis=0) - lowest
        n_cells = min(_N_CELLS, max(16 * len(places) / n_neighbors, 2))
        # The cells are square. Axes that are thinner than a cell do not count toward their size.
        longest = np.sort(sides)[::-1]
        cell = float(np.max((np.cumprod(longest) / n_cells) ** (1 / np.arange(1, len(sides) + 1))))
        cell = cell or 1.0
        shape = np.ceil(sides / cell).astype(np.intp) + 1
        corner = lowest - ((shape - 1) * cell - sides) / 2
        edges = [np.arange(size + 1) - 0.5 for size in shape]
        counts = np.histogramdd((places - corner) / cell, edges)[0]
        spectrum = fft.dctn(counts / counts.mean() + _BACKGROUND)
        rates = sum(np.ix_(*((np.pi * np.arange(size) / size) ** 2 for size in shape)))

        start = np.indices(shape, dtype=np.float64).reshape(len(shape), -1)
        cells = start.copy()
        time = 0.5
        while time < shape.max() ** 2:
            stop_if_cancelled()
            step = (_STEP_GROWTH - 1) * time
            density = fft.idctn(spectrum * np.exp(-rates * (time + step / 2)))
            logs = np.log(np.maximum(density, _BACKGROUND))
            slopes = [ndimage.correlate1d(logs, [-0.5, 0, 0.5], axis) for axis in range(len(shape))]
            cells -= step * _interpolate(np.array(slopes), cells)
            time += step
        return cls(corner, cell, cell * (cells - start).reshape(len(shape), *shape))

    def __call__(self, places: Floats) -> Floats:
        """Move places. Those beyond the grid move as its edge does."""
        last = np.array(self.moves.shape[1:]) - 1
        cells = np.clip((places - self.corner) / self.cell, 0, last)
        return places + _interpolate(self.moves, cells.T).T
