"""Which extreme rows are wild, and whether those are faults or real events.

A normal likelihood would bend the whole kernel to pass through one. So a wild row is left out of
the fit. If it is an event, it returns as a rare jump in every prediction.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._predictive.marginals import t_log_density

from .agreement import (
    N_NEARBY,
    among_neighbors,
    nearest_rows,
    plain_search,
    searches_within_values,
    within_slices,
)
from .extremes import Extremes
from .pilot import Pilot, PilotField, sample_rows

# With fewer other rows, a peak that one row has hit cannot be told from a glitch, unless gross.
_LEAST_ROWS = 40
# Below this share of their variance the other rows count as exact, and the same holds.
_LEAST_NOISE_SHARE = 1e-3
# The core of the errors is a t with these degrees, whose quartiles lie this far from its centre.
_CORE_DEGREES = 4
_CORE_QUARTILE = 0.741
# A wild error is as likely in any of so many e-folds of size, on either side.
_WIDE_FOLDS = 5
_LARGEST_WILD_SHARE = 0.3
# In radii of the target. Smaller errors are left to the heavy tails. So are those up to twice
# this, unless they are detached.
_LEAST_JUMP = 4
# So many errors give their scale to a twentieth.
_N_SAMPLED = 500
# A peak's flank is one of so many nearest rows. It lies this many scales out on the peak's side,
# and at least this share of the way up.
_N_FLANKS = 4
_FLANK_SCALES = 4
_FLANK_SHARE = 0.01
# Events are alike if they jump to the same side, by sizes within this factor.
_ALIKE_RATIO = 5
# A detached value that recurs so often is a code, whatever else resembles it.
_CODE_REPEATS = 3


class WildRows(NamedTuple):
    """Each row's verdict, and if it is wild, the level at which its neighbours lie.

    A plateau is one gross value that fills a region. It is kept, but may be a code.
    """

    is_fault: NDArray[np.bool_]
    is_event: NDArray[np.bool_]
    is_plateau: NDArray[np.bool_]
    levels: Floats

    @classmethod
    def none(cls, n_rows: int) -> "WildRows":
        is_fault, is_event, is_plateau = np.zeros((3, n_rows), dtype=bool)
        return cls(is_fault, is_event, is_plateau, np.zeros(n_rows))


def _is_likelier_wide(jumps: Floats, scales: Floats, n_rows: int) -> NDArray[np.bool_]:
    """Fit the share of wild rows by EM, starting from one row."""
    core = np.exp(t_log_density(jumps / scales, _CORE_DEGREES)) / scales
    wide = 1 / (2 * _WIDE_FOLDS * np.maximum(np.abs(jumps), _LEAST_JUMP))
    share = 1 / n_rows
    for _ in range(20):
        chances = share * wide / (share * wide + (1 - share) * core)
        share = np.clip(chances.sum() / n_rows, 1 / n_rows, _LARGEST_WILD_SHARE)
    return chances > 0.5


class _Judge:
    """Holds the suspects that no rows have vouched for yet. All values are in radii."""

    def __init__(self, pilot: Pilot, y: Floats, extremes: Extremes, known_std: Floats) -> None:
        self.pilot = pilot
        self.extremes = extremes
        self.values = extremes.deviations
        with np.errstate(over="ignore"):
            self.known_noise = np.minimum(known_std / extremes.radius, 1e40) ** 2
        self.suspects = np.flatnonzero(extremes.is_far)
        _, kinds, counts = np.unique(y[self.suspects], return_inverse=True, return_counts=True)
        self.kinds = np.zeros(len(y), dtype=np.intp)
        self.kinds[self.suspects] = kinds
        self.n_equal = extremes.is_far * counts[self.kinds]
        self.is_lone = extremes.is_far.copy()

    @property
    def _is_fitted(self) -> NDArray[np.bool_]:
        """The rows that judge the lone ones. A detached region would swamp their kernel."""
        return ~(self.is_lone | self.extremes.is_detached)

    def vouch(self, search: MetricSearch) -> None:
        pilot = self.pilot
        suspects = self.suspects
        neighbors = nearest_rows(search, pilot.points, suspects, N_NEARBY)
        recurs = (self.n_equal > 1) & self.extremes.is_detached
        kinds = np.where(recurs, self.kinds, -1)[suspects]
        is_vouched = among_neighbors(self.values, suspects, neighbors, pilot.labels, kinds)
        self.is_lone[suspects] &= ~is_vouched

    def _errors(self, field: PilotField, rows: Indices) -> tuple[Floats, Floats]:
        """Return the leave-one-out errors of some of the field's rows, and their expected std."""
        values = self.values[self._is_fitted]
        known_noise = self.known_noise[self._is_fitted]
        distinct, places = np.unique(rows, return_inverse=True)
        mean, variance = field.leave_one_out(values, known_noise, distinct)
        errors = values[distinct] - mean[:, 0]
        std = np.sqrt(variance + known_noise[distinct])
        return errors[places].reshape(rows.shape), std[places].reshape(rows.shape)

    def under_kernel(self) -> tuple[Indices, Floats]:
        """Return the suspects that a fit to the other rows cannot explain, and their jumps."""
        pilot = self.pilot
        lone = np.flatnonzero(self.is_lone)
        values = self.values[self._is_fitted]
        known_noise = self.known_noise[self._is_fitted]
        field = pilot.take(self._is_fitted).fit(values, known_noise)
        mean, variance = field.predict(values, known_noise, pilot.points[lone], pilot.terms[lone])
        jumps = self.values[lone] - mean[:, 0]
        std = np.sqrt(variance + self.known_noise[lone])

        # Where most rows are tied, as on dry days, their errors say nothing of the others'.
        untied = np.flatnonzero(values != np.quantile(values, 0.5, method="lower"))
        sample = untied[sample_rows(field.pilot.labels[untied], _N_SAMPLED)]
        scale = 1.0
        if len(sample):
            scale = np.median(np.abs(np.divide(*self._errors(field, sample)))) / _CORE_QUARTILE
        errors, stds = self._errors(field, field.search.query(pilot.points[lone], N_NEARBY))
        local = np.median(np.abs(errors / stds), axis=1) / _CORE_QUARTILE
        scales = std * np.maximum(local, scale) + 1e-100
        is_wild = _is_likelier_wide(jumps, scales, len(self.values))
        is_wild &= np.abs(jumps) > _LEAST_JUMP * np.where(self.extremes.is_detached[lone], 1, 2)

        is_flank = np.sign(jumps)[:, None] * errors > _FLANK_SCALES * scale * stds
        is_flank &= errors / jumps[:, None] > _FLANK_SHARE
        noise = field.noise_level() + np.median(known_noise)
        may_be_peak = is_flank[:, :_N_FLANKS].any(axis=1) | (
            noise < _LEAST_NOISE_SHARE * values.var()
        )
        is_wild = is_wild & ~may_be_peak | self.extremes.is_gross[lone]
        self.vouch(MetricSearch(pilot.points, field.metric()))
        is_wild &= self.is_lone[lone]
        return lone[is_wild], jumps[is_wild]


def _count_alike(jumps: Floats, among: Floats) -> Indices:
    """Count, for each jump, those of the same sign and of a like size."""
    ends = np.sort([jumps / _ALIKE_RATIO, jumps * _ALIKE_RATIO], axis=0)
    ordered = np.sort(among)
    return ordered.searchsorted(ends[1], "right") - ordered.searchsorted(ends[0])


def find_wild_rows(pilot: Pilot, y: Floats, extremes: Extremes, known_std: Floats) -> WildRows:
    """Judge the extreme values of y."""
    found = WildRows.none(len(y))
    if not extremes.is_far.any():
        return found
    judge = _Judge(pilot, y, extremes, known_std)
    judge.vouch(plain_search(pilot))
    judge.is_lone[judge.suspects] &= ~within_slices(pilot.points, judge.values, judge.suspects)
    if judge.is_lone.sum() > 1:
        for search in searches_within_values(pilot, np.flatnonzero(judge.is_lone)):
            judge.vouch(search)

    if len(y) - len(judge.suspects) < _LEAST_ROWS or extremes.is_gross[judge.is_lone].all():
        wild = np.flatnonzero(judge.is_lone & extremes.is_gross)
        jumps = judge.values[wild]
    else:
        wild, jumps = judge.under_kernel()
    all_jumps = judge.values.copy()
    all_jumps[wild] = jumps
    found.levels[:] = y - extremes.radius * all_jumps

    # Rows with equal values share their majority's verdict.
    n_wild = np.bincount(judge.kinds[wild], minlength=judge.kinds.max() + 1)[judge.kinds]
    wild = np.flatnonzero(extremes.is_far & (2 * n_wild > judge.n_equal))
    is_code = extremes.is_detached & (judge.n_equal >= _CODE_REPEATS)
    varied = wild[~is_code[wild]]
    distinct = varied[np.unique(judge.kinds[varied], return_index=True)[1]]
    found.is_event[varied] = _count_alike(all_jumps[varied], all_jumps[distinct]) > 1
    # A value that others come near, or that their tail explains, is only their largest.
    is_unique = _count_alike(judge.values[wild], judge.values) <= judge.n_equal[wild]
    is_apart = is_code[wild] | (extremes.is_detached[wild] & is_unique)
    found.is_fault[wild] = is_apart & ~found.is_event[wild]
    found.is_plateau[:] = is_code & extremes.is_gross & ~found.is_fault
    return found
