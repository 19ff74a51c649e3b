"""The search for narrow peaks in measured values, whose noise is about normal."""

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._solvers.peaks import Peak, peak_means
from sklgp._utils.repeated import per_value

from .bells import Bell, BellSites
from .peaks import FittedModel, PeakSearch, peak_columns
from .spots import Spot, SpotScan

# The learned noise is read at so many sites, and at most so many of their rows.
_N_NOISE_SITES = 16
_N_NOISE_ROWS = 10_000


class ValueSearch(PeakSearch[BellSites]):
    """Each site has the mean of its rows, and is weighted by its precision."""

    def _scanned(self, places: Floats) -> SpotScan:
        data = self._data
        # Only the ratios of the weights matter.
        white = 1.0
        if data.has_noise_variance or np.ptp(data.known_noise) > 0:
            some = data.rows.take(np.flatnonzero(data.site_labels < _N_NOISE_SITES)[:_N_NOISE_ROWS])
            white = float(np.median(self._model.noise(some)).clip(1e-8))
        sites = Sites.of_rows(data.rows.points, self._y[:, None], data.known_noise[:, 0])
        if self._rows is not None:
            sites = sites.pool(data.site_labels, white)
        weights = per_value(np.reciprocal, sites.noise_view(white))
        return SpotScan(places, sites.targets[:, 0], weights)

    def _values(self, sites: Indices) -> Floats:
        return self._scan.values[sites] - peak_means(self._peaks, self._points[sites])

    def _misses(self, sites: Indices) -> Floats:
        """Return how far the sites lie above the model's mean."""
        rows = self._row_of(sites)
        plain_fit = self._data.targets[rows, 0] - self._y[rows]
        return self._scan.values[sites] + plain_fit - self._model.mean(self._data.rows.take(rows))

    def _misses_by(self, spots: list[Spot], checked: list[Indices]) -> Floats:
        misses = np.split(self._misses(np.concatenate(checked)), np.cumsum([*map(len, checked)]))
        return np.array(
            [
                np.average(own, weights=self._scan.weights[sites]) / spot.error
                for spot, sites, own in zip(spots, checked, misses, strict=False)
            ]
        )

    def _sites_around(self, sites: Indices, bell: Bell) -> BellSites:
        return BellSites(self._scan, sites, bell, self._values(sites))

    def _missed_gain(self, bell: Bell, patch: BellSites) -> float:
        return patch.gain(bell, self._misses(patch.sites))


def find_peaks(data: TrainingData, model: FittedModel) -> list[Peak]:
    """Return the peaks in one target that a model misses."""
    if data.is_wild.any():
        data = data.take(np.flatnonzero(~data.is_wild[:, 0]))
    columns = peak_columns(data)
    return ValueSearch(data, columns, model).run() if len(columns) else []
