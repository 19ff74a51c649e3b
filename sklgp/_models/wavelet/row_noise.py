"""Estimate the noise that weighs the rows in the bound: its field, and its common share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklgp._core.lattice import Lattice
from sklgp._core.typing import Floats, Indices
from sklgp._fitting.noise_field import NoiseField, Residuals

from .clusters import label_clusters
from .replicates import LEAST_DEGREES
from .rows import RowNoise, WaveletRows

# A first guess at what the wavelets will miss, as a share of the target's mean square.
_STARTING_NOISE = 0.1


class RowErrors(NamedTuple):
    """What one grid leaves of some rows.

    `left_out` is the variance of the features that it did not keep, and `fitted` that of its
    fitted values.
    """

    rows: Indices
    errors: Floats
    left_out: Floats
    fitted: Floats


def starting_noise(rows: WaveletRows, lattice: Lattice, cluster_side: float | None) -> RowNoise:
    """Return an even noise. With replicates, it is their scatter plus a part in common."""
    flat = np.zeros(lattice.size)
    if cluster_side is None:
        return RowNoise(NoiseField(lattice, np.log(_STARTING_NOISE), flat))
    clusters = label_clusters(rows.places, rows.site_labels, cluster_side)
    counts = np.bincount(clusters)
    values = rows.detrended()
    means = np.bincount(clusters, values) / counts
    deviations = values - means[clusters]
    scatter = float(deviations @ deviations) / (len(values) - len(counts))
    total = _STARTING_NOISE + scatter
    return RowNoise(NoiseField(lattice, np.log(total), flat), _STARTING_NOISE / total, cluster_side)


def refit_noise(
    noise: RowNoise, rows: WaveletRows, found: RowErrors, varies: bool
) -> tuple[RowNoise, bool]:
    """Return the noise that suits some errors, and whether its common share is more than chance."""
    places = rows.places[found.rows]
    known = rows.table.known_noise[found.rows]
    leverage = found.fitted / (known + noise.field(places))
    degrees = np.clip(1 - leverage, LEAST_DEGREES, 1)
    squares = found.errors**2 + found.left_out
    if not noise.common:
        field = noise.field.refit(places, Residuals(squares, degrees, known), varies)
        return noise._replace(field=field), False

    shared = rows.shared_errors(found.rows, noise)
    worth = shared.worth()
    field = noise.field.refit(places, Residuals(worth * squares, worth * degrees, known), varies)
    split = shared.split(found.errors, found.fitted, field(places))
    field = replace(field, level=field.level + split.log_factor)
    return noise._replace(field=field, common=split.common), not split.is_chance
