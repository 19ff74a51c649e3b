"""Lone wild values, such as a sensor's glitch or a missing-value code.

A Gaussian likelihood would bend the whole kernel to pass through one.
"""

from dataclasses import dataclass

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._solvers.vecchia import Observations
from sklgp._utils.parallel import Runner, batches

from .default_kernels import DefaultKernels
from .kernel_search import DefaultSearch
from .optimize import Optimizer

_MIN_ROWS = 50
_N_NEIGHBORS = 10
_LARGEST_SHARE = 0.01
# A suspect is this many standard deviations of the other rows from its neighbours, and this many
# times further from them than any of them is.
_LEAST_JUMP = 5
_LEAST_NOISE_SHARE = 1e-3
# Values are gross if they lie this many standard deviations out, and all others under a tenth
# as far. The flanks of a real peak would fill that gap.
_GROSS = 100
_LARGEST_GROSS_SHARE = 0.05


def _count_gross(ordered: Floats, distances: Floats) -> int:
    """Count the gross values, given the values and their distances from the median, falling."""
    top = distances[: int(_LARGEST_GROSS_SHARE * len(distances)) + 1]
    for count in np.flatnonzero(top[:-1] > 3 * top[1:])[::-1] + 1:
        spread = ordered[count:].std()
        if distances[count] < _GROSS / 10 * spread and distances[count - 1] > _GROSS * spread:
            return int(count)
    return 0


def _jumps(values: Floats, suspects: Indices, neighbors: Indices, spread: float) -> Floats:
    """Return each suspect's distance from its neighbours' level, or 0 if it is not alone."""
    around = values[neighbors]
    level = np.median(around, axis=1)
    jumps = np.abs(values[suspects] - level)
    offsets = np.abs(around - level[:, None])
    is_lone = jumps > _LEAST_JUMP * np.maximum(spread, offsets.max(axis=1))
    # Where most suspects are alone, two that are neighbours met by chance.
    offsets[np.isin(neighbors, suspects)] = 0
    is_apart = jumps > _LEAST_JUMP * np.maximum(spread, offsets.max(axis=1))
    return jumps * (is_apart if 3 * is_lone.sum() > is_apart.sum() else is_lone)


@dataclass(frozen=True)
class OutlierSearch:
    """Training rows, with the number of each one's site, and the means to fit a kernel to them."""

    points: Floats
    sites: Indices
    on_sphere: bool
    optimizer: Optimizer
    runner: Runner

    def extra_noise(self, values: Floats, known_noise: Floats) -> Floats:
        """Return a variance for each row: its squared jump if it is an outlier, else 0.

        Where the other rows have no noise, a lone peak is taken to be real unless it is gross.
        """
        extra = np.zeros(len(values))
        if len(values) < _MIN_ROWS:
            return extra
        distances = np.abs(values - np.median(values))
        order = np.argsort(-distances, kind="stable")
        n_gross = _count_gross(values[order], distances[order])
        suspects, rest = np.split(order, [max(n_gross, int(np.ceil(_LARGEST_SHARE * len(order))))])
        spread = values[rest].std()
        suspects = suspects[distances[suspects] > (_LEAST_JUMP - 1) * spread]
        if spread == 0 or len(suspects) == 0:
            return extra

        kernels = DefaultKernels(self.points, spread**2, self.on_sphere, rotate=True)
        extra[suspects] = _jumps(values, suspects, self._neighbors(suspects, kernels), spread) ** 2
        milder = order[n_gross:]
        if extra[milder].any():
            # Centred, as the kernel expects: the outliers have moved the caller's mean.
            centered = values[:, None] - values[rest].mean()
            data = Observations.from_rows(self.points, self.sites, centered, known_noise + extra)
            pilot = DefaultSearch(kernels, self.optimizer, self.runner).pilot(data)
            noise = kernels.variance * np.exp(pilot.noise) + np.median(known_noise)
            extra[milder] *= noise > _LEAST_NOISE_SHARE * spread**2
        return extra

    def _neighbors(self, rows: Indices, kernels: DefaultKernels) -> Indices:
        points = self.points[:, kernels.columns]
        search = MetricSearch(points, 1 / kernels.scales)
        parts = batches(len(rows), search.cost)
        nearest = np.vstack([search.query(points[rows[part]], _N_NEIGHBORS + 1) for part in parts])
        # Each row is among its own neighbours, unless it has that many replicates.
        itself_last = np.argsort(nearest == rows[:, None], kind="stable")
        return np.take_along_axis(nearest, itself_last[:, :-1], axis=1)
