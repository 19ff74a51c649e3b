"""The search for narrow peaks in a rate of counts or a chance of labels, by their own likelihood.

Pseudo-observations suit the rate that a fit has found. Where that is far off, they say too little:
twenty cases in a row are then only so many wild values.
"""

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import first_rows, joined_ranges
from sklgp._data.training import TrainingData
from sklgp._solvers.peaks import Peak, peak_means

from .bells import Bell, BellSites
from .peaks import FittedModel, PeakSearch
from .rate_bells import Rates, RateSites
from .spots import Spot, SpotScan

_MOST_ROWS = 20_000


class RateSearch(PeakSearch[RateSites]):
    """`missed` has each peak that is found, less the part of it that the model has."""

    def __init__(
        self, data: TrainingData, columns: Indices, model: FittedModel, rates: Rates
    ) -> None:
        self._rates = rates
        self.missed: list[Peak] = []
        has_repeats = data.site_labels.max() + 1 < len(rates.y)
        self._site_of = data.site_labels if has_repeats else np.arange(len(rates.y))
        self._row_counts = np.bincount(self._site_of)
        self._by_site = np.argsort(self._site_of, kind="stable")
        self._starts = self._row_counts.cumsum() - self._row_counts
        super().__init__(data, columns, model)

    def _scanned(self, places: Floats) -> SpotScan:
        family, y, shifts, scale = self._rates
        exposures: Floats = np.ones(len(y))
        if np.isinf(family.top):
            known = shifts + scale * (self._data.targets[:, 0] - self._y)
            exposures = family.mean(known - np.median(known))
        cases, totals = (np.bincount(self._site_of, one) for one in (y, exposures))
        return SpotScan(places, cases / totals, totals, family.box_scores)

    def _members(self, sites: Indices) -> tuple[Indices, Indices]:
        """Return the rows at some sites, site by site, and the place of each one's among those."""
        counts = self._row_counts[sites]
        rows = self._by_site[joined_ranges(self._starts[sites], counts)]
        return rows, np.repeat(np.arange(len(sites)), counts)

    def _z(self, rows: Indices) -> tuple[Floats, Floats]:
        """Return z with the peaks that have been found, and the model's own mean."""
        own = self._data.rows.take(rows)
        mean = self._model.mean(own)
        level = mean + peak_means(self.missed, own.points)
        return self._rates.shifts[rows] + self._rates.scale * level, mean

    def _thinned(self, sites: Indices, most: int) -> Indices:
        sites = super()._thinned(sites, most)
        counts = self._row_counts[sites]
        return sites[counts.cumsum() - counts < _MOST_ROWS]

    def _misses_by(self, spots: list[Spot], checked: list[Indices]) -> Floats:
        family, y = self._rates[:2]
        rows = [self._members(sites)[0] for sites in checked]
        z = self._z(np.concatenate(rows))[0]
        means = np.split(family.mean(z), np.cumsum([*map(len, rows)]))
        return np.array(
            [
                np.sqrt(len(own)) * family.score(y[own].mean(), mean.mean())
                for own, mean in zip(rows, means, strict=False)
            ]
        )

    def _sites_around(self, sites: Indices, bell: Bell) -> RateSites:
        rows, members = self._members(sites)
        z, mean = self._z(rows)
        own = self._data.rows.take(self._row_of(sites))
        if own.covariates.size:
            plain = self._model.mean(own._replace(covariates=np.zeros_like(own.covariates)))
        else:
            plain = mean[first_rows(members)]
        taken = peak_means(self._peaks, own.points) - peak_means(self.missed, own.points)
        field = self._rates.scale * (plain - taken)
        rates = self._rates._replace(y=self._rates.y[rows])
        return RateSites(BellSites(self._scan, sites, bell, field), bell, members, rates, z)

    def _missed_gain(self, bell: Bell, patch: RateSites) -> float:
        return patch.missed_gain(bell)

    def _add(self, bell: Bell, patch: RateSites) -> None:
        super()._add(bell, patch)
        mean = self._peaks[-1].mean.copy()
        mean[0] -= patch.followed / self._rates.scale
        self.missed.append(self._peaks[-1]._replace(mean=mean))
