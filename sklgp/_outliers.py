"""Lone wild values in noisy data, such as a sensor's glitch or a missing-value code.

A Gaussian likelihood would bend the whole kernel to pass through one.
"""

import numpy as np

from ._default_search import DefaultSearch
from ._likelihood import Observations
from ._search import MetricSearch
from ._typing import Floats, Indices

_MIN_ROWS = 50
_N_NEIGHBORS = 10
_LARGEST_SHARE = 0.01
# A suspect is this many standard deviations of the other rows from its neighbours, and this many
# times further from them than any of them is.
_LEAST_JUMP = 5
_LEAST_NOISE_SHARE = 1e-3


def outlier_noise(
    points: Floats, sites: Indices, values: Floats, known_noise: Floats, search: DefaultSearch
) -> Floats:
    """Return extra noise variance for each row: its squared jump if it is an outlier, else 0.

    Where the other rows have no noise, a lone peak is taken to be real.
    """
    extra = np.zeros(len(values))
    if len(values) < _MIN_ROWS:
        return extra
    distances = np.abs(values - np.median(values))
    order = np.argsort(-distances, kind="stable")
    suspects, rest = np.split(order, [int(np.ceil(_LARGEST_SHARE * len(values)))])
    spread = values[rest].std()
    suspects = suspects[distances[suspects] > (_LEAST_JUMP - 1) * spread]
    if spread == 0 or len(suspects) == 0:
        return extra

    narrow = points[:, search.kernels.columns]
    nearest = MetricSearch(narrow, 1 / search.kernels.scales).query(
        narrow[suspects], _N_NEIGHBORS + 1
    )
    # Each suspect is among its own neighbours, unless it has that many replicates.
    others = np.take_along_axis(nearest, np.argsort(nearest == suspects[:, None], kind="stable"), 1)
    around = values[others[:, :-1]]
    level = np.median(around, axis=1)
    jumps, scatter = np.abs(values[suspects] - level), np.abs(around - level[:, None]).max(axis=1)
    is_lone = jumps > _LEAST_JUMP * np.maximum(spread, scatter)
    extra[suspects[is_lone]] = jumps[is_lone] ** 2
    if not extra.any():
        return extra
    pilot = search.pilot(
        Observations.from_rows(points, sites, values[:, None], known_noise + extra)
    )
    noise = search.kernels.variance * np.exp(pilot.noise) + np.median(known_noise)
    return extra * (noise > _LEAST_NOISE_SHARE * spread**2)
