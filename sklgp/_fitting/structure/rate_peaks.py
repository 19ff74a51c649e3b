"""The search for narrow peaks in a rate of counts or a chance of labels, by their own likelihood.

Pseudo-observations suit the rate that a fit has found. Where that is far off, they say too little:
twenty cases in a row are then only so many wild values.
"""

from typing import Any

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.training import TrainingData
from sklgp._solvers.peaks import Peak, peak_means

from .bells import Bell, BellSites
from .peaks import FittedModel, PeakSearch
from .rate_bells import Rates, RateSites
from .spots import Spot, SpotScan

_MOST_ROWS = 20_000


class RateSearch(PeakSearch):
    """`missed` has each peak that is found, less the part of it that the model has."""

    def __init__(
        self, data: TrainingData, columns: Indices, model: FittedModel, rates: Rates
    ) -> None:
        self._rates = rates
        self.missed: list[Peak] = []
        has_repeats = data.site_labels.max() + 1 < len(rates.y)
        self._site_of = data.site_labels if has_repeats else np.arange(len(rates.y))
        self._row_counts = np.bincount(self._site_of)
        super().__init__(data, columns, model)

    def _scanned(self, places: Floats, values: Floats, weights: Floats) -> SpotScan:
        family, y, shifts, scale = self._rates
        exposures: Floats = np.ones(len(y))
        if np.isinf(family.top):
            known = shifts + scale * (self._data.targets[:, 0] - self._y)
            exposures = family.mean(known - np.median(known))
        cases, totals = (np.bincount(self._site_of, one) for one in (y, exposures))
        return SpotScan(places, cases / totals, totals, family.box_scores)

    def _members(self, sites: Indices) -> tuple[Indices, Indices]:
        """Return the rows at some sites, and the place of each one's site among those."""
        places = np.full(len(self._row_counts), -1)
        places[sites] = np.arange(len(sites))
        rows = np.flatnonzero(places[self._site_of] >= 0)
        return rows, places[self._site_of[rows]]

    def _z(self, rows: Indices) -> Floats:
        own = self._data.rows.take(rows)
        level = self._model.mean(own) + peak_means(self.missed, own.points)
        return self._rates.shifts[rows] + self._rates.scale * level

    def _thinned(self, sites: Indices, most: int) -> Indices:
        sites = super()._thinned(sites, most)
        counts = self._row_counts[sites]
        return sites[counts.cumsum() - counts < _MOST_ROWS]

    def _misses_by(self, spots: list[Spot], checked: list[Indices]) -> Floats:
        family, y = self._rates[:2]
        rows = [self._members(sites)[0] for sites in checked]
        means = np.split(family.mean(self._z(np.concatenate(rows))), np.cumsum([*map(len, rows)]))
        return np.array(
            [
                np.sqrt(len(own)) * family.score(y[own].mean(), mean.mean())
                for own, mean in zip(rows, means, strict=False)
            ]
        )

    def _sites_around(self, sites: Indices, bell: Bell) -> RateSites:
        rows, members = self._members(sites)
        z = self._z(rows)
        own = self._data.rows.take(self._row_of(sites))
        plain = own._replace(covariates=np.zeros_like(own.covariates))
        taken = peak_means(self._peaks, own.points) - peak_means(self.missed, own.points)
        field = self._rates.scale * (self._model.mean(plain) - taken)
        rates = self._rates._replace(y=self._rates.y[rows])
        return RateSites(BellSites(self._scan, sites, bell, field), bell, members, rates, z)

    def _missed_gain(self, bell: Bell, patch: RateSites) -> float:
        return patch.missed_gain(bell)

    def _add(self, bell: Bell, patch: Any) -> None:
        super()._add(bell, patch)
        mean = self._peaks[-1].mean.copy()
        mean[0] -= patch.followed / self._rates.scale
        self.missed.append(self._peaks[-1]._replace(mean=mean))
