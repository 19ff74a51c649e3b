"""Lone wild values of y, such as a sensor's glitch or a missing-value code.

A Gaussian likelihood would bend the whole kernel to pass through one, and it would set the mean
and the scale of y. So they are found once, for every model, before y is normalised.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch, nearest_others
from sklgp._data.sites import Sites
from sklgp._solvers.trend import in_chunks, least_squares
from sklgp._utils.parallel import batches

from .default_kernels import DefaultKernels
from .kernel_search import KernelSearch

# With fewer rows, the spread of the others is too uncertain to call any one wild.
_MIN_ROWS = 50
# Enough to surround a row in space, so that a real slope or peak shows among them.
_N_NEIGHBORS = 10
# Values that are more common than this are a part of the data, unless they are gross.
_LARGEST_SHARE = 0.01
# A suspect is this many standard deviations of the other rows from its neighbours, and this many
# times further from them than any of them is.
_LEAST_JUMP = 5
# Below this share of the variance the other rows count as exact, as a simulator's are.
_LEAST_NOISE_SHARE = 1e-3
# Values are gross if they lie this many standard deviations out, and all others under a tenth
# as far. The flanks of a real peak would fill that gap.
_GROSS = 100
_LARGEST_GROSS_SHARE = 0.05
# Only a step of this factor between sorted distances can be that gap, so no other is examined.
_LEAST_STEP = 3
# So many extreme rows side by side in a column are not there by chance.
_LEAST_REGIME = 4
# In units of the ordinary values. Squares of anything larger could overflow.
_LARGEST_VALUE = 1e40


def _count_gross(ordered: Floats, distances: Floats) -> int:
    """Count the gross values, given the values and their distances from the median, falling."""
    top = distances[: int(_LARGEST_GROSS_SHARE * len(distances)) + 1]
    for count in np.flatnonzero(top[:-1] > _LEAST_STEP * top[1:])[::-1] + 1:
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


def _count_between(ordered: Floats, low: Floats, high: Floats) -> Indices:
    return ordered.searchsorted(high, "right") - ordered.searchsorted(low)


def _in_a_regime(table: Floats, values: Floats, suspects: Indices) -> NDArray[np.bool_]:
    """Mark the suspects in a category, or a thin slice of a column, where most rows are extreme.

    Their nearest rows may be ordinary ones, yet a cut can set them apart.
    """
    is_regime = np.zeros(len(suspects), dtype=bool)
    is_extreme = np.abs(values) > np.abs(values[suspects]).min(initial=np.inf) / 2
    for column in table.T if is_extreme.sum() >= _LEAST_REGIME else []:
        extreme = np.sort(column[is_extreme])
        own = column[suspects]
        slices = np.array([extreme[: 1 - _LEAST_REGIME], extreme[_LEAST_REGIME - 1 :]])
        is_dense = 2 * _count_between(extreme, *slices) >= _count_between(np.sort(column), *slices)
        low, high = slices[:, is_dense]
        is_regime |= low.searchsorted(own, "right") > high.searchsorted(own)
    return is_regime


def _trend_of(values: Floats, terms: Floats, is_used: NDArray[np.bool_]) -> Floats:
    """Return the least squares fit to some of the values, at every row."""
    if not terms.size:
        return np.zeros(len(values))
    rows = np.column_stack([values, terms])[is_used]
    return terms @ least_squares(in_chunks(rows), 1).coefficients[:, 0]


@dataclass(frozen=True)
class WildValueSearch:
    """The training rows' inputs, the site of each, and the means to fit a kernel to them.

    A model that can cut the inputs `keeps_regimes`: extreme rows that one cut would set apart.
    """

    points: Floats
    terms: Floats
    site_labels: Indices
    search: KernelSearch
    keeps_regimes: bool = False

    def set_aside(
        self, y: Floats, known_std: Floats, relative_noise: Floats
    ) -> tuple[NDArray[np.bool_], Floats]:
        """Return a mask of one target's wild values, and y with ordinary ones in their place.

        A row's known noise is `known_std` squared, plus `relative_noise` times y's variance.
        """
        is_wild = np.zeros(len(y), dtype=bool)
        center = np.median(y)
        distances = np.abs(y - center)
        if len(y) < _MIN_ROWS or not distances.any():
            return is_wild, y
        typical = np.quantile(distances, 1 - _LARGEST_GROSS_SHARE, method="lower")
        unit = typical or distances[distances > 0].min()
        with np.errstate(over="ignore"):
            values = np.clip((y - center) / unit, -_LARGEST_VALUE, _LARGEST_VALUE)
            known_noise = np.minimum(known_std / unit, _LARGEST_VALUE) ** 2
        residuals = values - _trend_of(values, self.terms, ~is_wild)
        # Where nearly all rows are tied, the others are rare events, however far they jump.
        is_wild[self._find(residuals, known_noise, relative_noise, only_gross=typical == 0)] = True
        if not is_wild.any():
            return is_wild, y
        trend = _trend_of(values, self.terms, ~is_wild)
        ordinary = trend + (values - trend)[~is_wild].mean()
        return is_wild, np.where(is_wild, center + unit * ordinary, y)

    def _find(
        self, values: Floats, known_noise: Floats, relative_noise: Floats, only_gross: bool
    ) -> Indices:
        values = values - np.median(values)
        order = np.argsort(-np.abs(values), kind="stable")
        n_gross = _count_gross(values[order], np.abs(values[order]))
        n_extreme = 0 if only_gross else int(np.ceil(_LARGEST_SHARE * len(order)))
        suspects, rest = np.split(order, [max(n_gross, n_extreme)])
        spread = values[rest].std()
        suspects = suspects[np.abs(values[suspects]) > (_LEAST_JUMP - 1) * spread]
        if spread == 0 or len(suspects) == 0:
            return suspects[:0]

        kernels = DefaultKernels(self.points, spread**2, self.search.on_sphere, rotate=True)
        jumps = _jumps(values, suspects, self._neighbors(suspects, kernels), spread)
        is_wild = jumps > 0
        if is_wild[n_gross:].any():
            noise = known_noise + relative_noise * spread**2
            doubted = noise.copy()
            doubted[suspects] += jumps**2
            rows = Sites.of_rows(self.points, values[:, None] - values[rest].mean(), doubted)
            pilot = self.search.pilot(kernels, rows.pool_equals(self.site_labels))
            typical_noise = kernels.variance * np.exp(pilot.noise) + np.median(noise)
            # Where the other rows have no noise, a lone peak is real unless it is gross.
            is_wild[n_gross:] &= typical_noise > _LEAST_NOISE_SHARE * spread**2
        wild = suspects[is_wild]
        return wild[~_in_a_regime(self.points, values, wild)] if self.keeps_regimes else wild

    def _neighbors(self, rows: Indices, kernels: DefaultKernels) -> Indices:
        search = MetricSearch(self.points, kernels.metric)
        parts = batches(len(rows), search.cost)
        return np.vstack(
            [nearest_others(search, self.points, rows[part], _N_NEIGHBORS) for part in parts]
        )
