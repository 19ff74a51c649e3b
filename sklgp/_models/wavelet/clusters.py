"""Find the rows that count as replicates: those of one site, or of one tight cluster."""

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import label_rows

# Fewer repeats hardly move the fit, and may agree by chance.
_LEAST_REPEATS = 10
_LEAST_REPEATED_SHARE = 0.05
# Fewer sites say next to nothing about the variance between them.
_LEAST_SITES = 3
# The cells that are tried, as shares of the box's longest side, from the widest down.
_CLUSTER_SIDES = (4e-3, 1e-3, 1e-4, 1e-5, 1e-6)
# Rows along a curve or over an area fill at least `_COARSER` times as many cells as coarse cells.
# Tight clusters fill about as many, bar the few that a cell's edge splits.
_COARSER = 4
_MOST_SPLIT = 1.3


def _label_cells(places: Floats, side: float) -> Indices:
    return label_rows(np.floor(places / side))


def _count_cells(places: Floats, side: float) -> int:
    return int(_label_cells(places, side).max()) + 1


def label_clusters(places: Floats, site_labels: Indices, side: float) -> Indices:
    """Label the rows by their cell of this side in the box or, if it is 0, by their site."""
    return _label_cells(places, side) if side else site_labels


def cluster_side(places: Floats, site_labels: Indices) -> float | None:
    """Return the side of the tight clusters of some rows, 0 for sites, or None if few rows repeat.

    Clusters are tight if much larger cells hold about as many, as when a station's position is
    measured anew for each reading. No wavelet can tell their rows apart.
    """
    n_rows = len(places)
    n_sites = len(np.unique(site_labels))
    most_cells = min(n_rows / 2, n_rows - _LEAST_REPEATS, n_sites - 1)
    for side in _CLUSTER_SIDES:
        n_cells = _count_cells(places, side)
        if n_cells > most_cells:
            break
        n_coarse = _count_cells(places, _COARSER * side)
        if n_coarse >= _LEAST_SITES and n_cells < _MOST_SPLIT * n_coarse:
            return side
    least_repeats = max(_LEAST_REPEATS, _LEAST_REPEATED_SHARE * n_rows)
    if n_sites >= _LEAST_SITES and n_rows - n_sites >= least_repeats:
        return 0.0
    return None
