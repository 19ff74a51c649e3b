"""The search for narrow peaks and dips that a fitted model has taken for noise.

One kernel cannot serve a smooth surface and a few small features: it follows the surface, and its
mean passes under them with a small std. So each spot that stands out gets a bell on a local
quadratic. The bell is kept if the sites clearly show it, and the model's mean clearly misses it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import compress, islice
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows, varying_columns
from sklgp._data.labels import first_rows
from sklgp._data.scales import column_scales
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._solvers.effects.posterior import less_least_squares
from sklgp._solvers.peaks import Peak
from sklgp._utils.parallel import stop_if_cancelled

from .bells import Bell, pattern_gain
from .rounds import least_gain
from .spots import Spot, SpotScan

# In more columns, a narrow peak holds no rows.
MAX_PEAK_COLUMNS = 4
_LEAST_SITES = 100
# Spots are tried so many at a time, until none of a lot is at a peak, and in at most so many lots.
_LOT_SIZE = 8
_MOST_LOTS = 32
# The model's mean is first checked at so many sites of a spot, and must miss by so many of the
# spot's standard errors. Where it follows the data, the search ends there.
_N_CHECKED = 256
_HINT_OF_MISS = 1.0
# In the end it must miss the bell by so many. Whether the bell is real has a far stricter test.
_LEAST_MISS = 2.0
# A bell is fitted to the sites within so many widths, by the number of columns, and in at least so
# many of the scan's leaves.
_RADII = {1: 12.0, 2: 7.0, 3: 5.0, 4: 5.0}
_LEAST_LEAVES = 32
_MOST_SITES = 10_000
# Those sites are picked again in each round, so that a bell can grow along a ridge.
_N_ROUNDS = 4
# A spot of fewer sites takes its first width from the two nearest leaves.
_LEAST_FOR_WIDTH = 4
# The share of the gain that it needs in the end, which a bell must promise in each round.
_HOPEFUL_SHARE = 0.7
# The sites that give the scales of the columns.
_N_FOR_SCALES = 10_000


class FittedModel(NamedTuple):
    """A model's `mean` at any rows, and the variance of the `noise` that it has learned there."""

    mean: Callable[[Rows], Floats]
    noise: Callable[[Rows], Floats]


class SitesAroundBell(Protocol):
    """The `sites` around a bell, their `places`, and what they say of it or of one near it."""

    sites: Indices
    places: Floats

    def promise(self, bell: Bell) -> float:
        """Return about what the best bell near this one would gain, without looking for it."""

    def best_step(self, bell: Bell) -> Floats:
        """Return the change of the bell that fits best."""

    def own_gain(self, bell: Bell) -> float:
        """Return the log likelihood that the bell gains over smooth ground."""

    def residuals(self, bell: Bell) -> Floats:
        """Return what it leaves at each site."""

    def posterior(self, bell: Bell) -> tuple[Floats, Floats]:
        """Return its features' coefficients, and a root of their covariance."""


SitesT = TypeVar("SitesT", bound=SitesAroundBell)


class PeakSearch(ABC, Generic[SitesT]):
    """The search in one target. A subclass says how its kind of y is weighed.

    `_y` is the target, less its covariates' plain fit.
    """

    def __init__(self, data: TrainingData, columns: Indices, model: FittedModel) -> None:
        self._data = data
        self._model = model
        y = data.targets[:, 0]
        if data.rows.covariates.size:
            y = less_least_squares(y, TrendBasis.from_rows(data.rows, None)(data.rows))[0]
        self._y = y
        self._rows = None
        self._ranks = data.site_labels
        self._points = data.rows.points
        if data.site_labels.max() + 1 < len(y):
            self._rows = first_rows(data.site_labels)
            self._ranks = np.arange(len(self._rows))
            self._points = self._points[self._rows]
        self._origin = data.rows.points[data.site_labels.argmin()]
        scales = column_scales(data.rows.points[data.site_labels < _N_FOR_SCALES], 1.0)
        self._to_places = np.diag(1 / scales)[:, columns]
        self._from_places = np.diag(scales)[:, columns]
        self._scan = self._scanned((self._points - self._origin) @ self._to_places)
        self._least_gain = least_gain(len(self._points), share=0)
        self._peaks: list[Peak] = []

    @abstractmethod
    def _scanned(self, places: Floats) -> SpotScan:
        """Return the scan of all sites."""

    @abstractmethod
    def _misses_by(self, spots: list[Spot], checked: list[Indices]) -> Floats:
        """Return how many standard errors each spot lies above the model, by some of its sites."""

    @abstractmethod
    def _sites_around(self, sites: Indices, bell: Bell) -> SitesT:
        """Return those sites, less the peaks that have been found."""

    @abstractmethod
    def _missed_gain(self, bell: Bell, patch: SitesT) -> float:
        """Return the log likelihood that the bell gains over the model's mean."""

    def _row_of(self, sites: Indices) -> Indices:
        return sites if self._rows is None else self._rows[sites]

    def _thinned(self, sites: Indices, most: int) -> Indices:
        return sites[np.argsort(self._ranks[sites])[:most]]

    def _missed(self, spots: list[Spot]) -> list[Spot]:
        misses = self._misses_by(spots, [self._thinned(spot.sites, _N_CHECKED) for spot in spots])
        return list(
            compress(spots, np.sign([one.excess for one in spots]) * misses > _HINT_OF_MISS)
        )

    def _first_bell(self, spot: Spot) -> Bell:
        places = self._scan.places[spot.sites]
        center = places.mean(axis=0)
        axes = np.eye(len(center))
        if len(places) < _LEAST_FOR_WIDTH:
            places = self._scan.places[self._scan.around(center, axes, 0, 2)]
        return Bell(center, axes / (np.sqrt(2 * places.var(axis=0).mean()) + 1e-100))

    def _fitted(self, bell: Bell) -> tuple[Bell, SitesT] | None:
        for _ in range(_N_ROUNDS):
            stop_if_cancelled()
            sites = self._scan.around(*bell, _RADII[len(bell.center)], _LEAST_LEAVES)
            sites = self._thinned(sites, _MOST_SITES)
            patch = self._sites_around(sites, bell)
            if patch.promise(bell) < _HOPEFUL_SHARE * self._least_gain:
                return None
            step = patch.best_step(bell)
            bell = bell.changed(step)
            if np.abs(step).max() < 0.1:
                break
        return bell, patch

    def _is_clear(self, bell: Bell, patch: SitesT) -> bool:
        if patch.own_gain(bell) <= self._least_gain:
            return False
        # Any mean falls a little short of every wave. Among other waves, a miss must be clear.
        left = pattern_gain(patch.places, patch.residuals(bell))
        return self._missed_gain(bell, patch) > _LEAST_MISS**2 / 2 + min(left, self._least_gain)

    def _add(self, bell: Bell, patch: SitesT) -> None:
        center = self._origin + self._from_places @ bell.center
        row = self._data.row_numbers[self._row_of(patch.sites)[bell(patch.places).argmax()]]
        metric = self._to_places @ bell.metric
        self._peaks.append(Peak(center, metric, *patch.posterior(bell), int(row)))

    def run(self) -> list[Peak]:
        spots = self._scan.spots()
        for _ in range(_MOST_LOTS):
            lot = list(islice(spots, _LOT_SIZE))
            for spot in self._missed(lot) if lot else []:
                found = self._fitted(self._first_bell(spot))
                if found and self._is_clear(*found):
                    self._add(*found)
            # The flanks of a peak stand out too, and may have filled the lot.
            firsts = self._points[[spot.sites[0] for spot in lot]]
            if not any(len(peak.reached(firsts)[0]) for peak in self._peaks):
                break
        return self._peaks


def peak_columns(data: TrainingData) -> Indices:
    """Return the columns in which to look for peaks: none, unless a peak could show."""
    columns = np.flatnonzero(varying_columns(data.rows.points))
    may_show = len(columns) <= MAX_PEAK_COLUMNS and data.site_labels.max() + 1 >= _LEAST_SITES
    return columns if may_show else columns[:0]
