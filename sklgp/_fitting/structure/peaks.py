"""The search for narrow peaks and dips that a fitted model has taken for noise.

One kernel cannot serve a smooth surface and a few small features: it follows the surface, and its
mean passes under them with a small std. So each spot that stands out gets a bell on a local
quadratic. The bell is kept if the sites clearly show it, and the model's mean clearly misses it.
"""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows, varying_columns
from sklgp._data.labels import first_rows
from sklgp._data.scales import column_scales
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._solvers.effects.posterior import less_least_squares
from sklgp._solvers.peaks import Peak, feature_orders, peak_features, peak_moments
from sklgp._utils.parallel import stop_if_cancelled
from sklgp._utils.repeated import per_value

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
_LEAST_MISS = 2.5
# A bell is fitted to the sites within so many widths, by the number of columns, and in at least so
# many of the scan's leaves.
_RADII = {1: 12.0, 2: 7.0, 3: 5.0, 4: 5.0}
_LEAST_LEAVES = 32
_MOST_SITES = 10_000
# Those sites are picked again in each round, so that a bell can grow along a ridge.
_N_ROUNDS = 4
# The share of the gain that it needs in the end, which a bell must promise in each round.
_HOPEFUL_SHARE = 0.7
# No site counts for more than so many standard deviations, so a peak needs several that agree.
_MOST_PER_SITE = 3.0
# The prior variance of a feature, as a share of the squared height: of orders 1 and 2, and the
# choices for higher ones.
_MOVING_SHARE = 0.1
_RESHAPING_SHARES = (1e-4, 1e-3, 1e-2, 1e-1)
# For the scales of the columns.
_N_SAMPLED = 10_000


class _Bell(NamedTuple):
    """``(places - center) @ metric`` is the offset in widths."""

    center: Floats
    metric: Floats

    def changed(self, step: Floats) -> "_Bell":
        """Move by the first entries, in widths. The rest shear and, as logarithms, stretch."""
        n_dims = len(self.center)
        factor = np.zeros((n_dims, n_dims))
        factor[np.tril_indices(n_dims)] = step[n_dims:]
        np.fill_diagonal(factor, np.exp(factor.diagonal().clip(-10, 10)))
        return _Bell(
            self.center + np.linalg.solve(self.metric.T, step[:n_dims]), self.metric @ factor
        )

    def offsets(self, places: Floats) -> Floats:
        return (places - self.center) @ self.metric

    def __call__(self, places: Floats) -> Floats:
        return np.exp(-(self.offsets(places) ** 2).sum(axis=1) / 2)


class _Patch:
    """The `sites` around a bell, weighted, and with any quadratic taken off."""

    def __init__(self, scan: SpotScan, sites: Indices, bell: _Bell, values: Floats) -> None:
        self.sites = sites
        self.places = scan.places[sites]
        self.roots = np.sqrt(scan.weights[sites])
        linear = np.insert(bell.offsets(self.places) / 5, 0, 1, axis=1)
        first, second = np.triu_indices(linear.shape[1])
        terms = self.roots[:, None] * linear[:, first] * linear[:, second]
        self._quadratics = linalg.orth(terms, 1e-7)
        self.values = self.detrended(values[:, None])[:, 0]

    def detrended(self, columns: Floats) -> Floats:
        weighted = self.roots[:, None] * columns
        return weighted - self._quadratics @ (self._quadratics.T @ weighted)

    def fit(self, bell: _Bell) -> tuple[float, Floats]:
        """Return the bell's best height, and the residuals."""
        column = self.detrended(bell(self.places)[:, None])[:, 0]
        height = column @ self.values / (column @ column + 1e-12 * self.roots @ self.roots)
        return float(height), self.values - height * column

    def promise(self, bell: _Bell) -> float:
        """Return about what the best bell near this one would gain, without looking for it."""
        is_moving = feature_orders(len(bell.center)).sum(axis=1) <= 2
        features = self.detrended(peak_features(bell.offsets(self.places))[:, is_moving])
        fitted = features @ np.linalg.lstsq(features, self.values)[0]
        return float(fitted @ fitted / (2 * np.mean((self.values - fitted) ** 2) + 1e-200))

    def best_step(self, bell: _Bell) -> Floats:
        """Return the change of the bell that fits best, under a standard normal prior."""
        std = np.sqrt(np.mean(self.fit(bell)[1] ** 2)) + 1e-100
        n_dims = len(bell.center)
        return optimize.least_squares(
            lambda step: np.append(self.fit(bell.changed(step))[1] / std, step),
            np.zeros(n_dims * (n_dims + 3) // 2),
            ftol=0.01 / len(self.sites),
            max_nfev=20,
        ).x

    def noise(self, bell: _Bell) -> float:
        """Return the std of the residuals: of all, or of those under the bell if that is more."""
        squares = self.fit(bell)[1] ** 2
        n_free = max(len(squares) - 2 * self._quadratics.shape[1], 1)
        under = np.average(squares, weights=np.sqrt(bell(self.places)) + 1e-100)
        return float(np.sqrt(max(squares.sum() / n_free, under))) + 1e-100

    def _gain(self, bell: _Bell, column: Floats, errors: Floats) -> float:
        errors = (errors / self.noise(bell)).clip(-_MOST_PER_SITE, _MOST_PER_SITE)
        product = max(np.sign(self.fit(bell)[0]) * column @ errors, 0)
        return float(product**2 / (2 * column @ column + 1e-300))

    def gain(self, bell: _Bell, misses: Floats) -> float:
        """Return the log likelihood that the bell gains, if some mean leaves these `misses`."""
        return self._gain(bell, self.roots * bell(self.places), self.roots * misses)

    def own_gain(self, bell: _Bell) -> float:
        """Return its gain over the quadratic."""
        return self._gain(bell, self.detrended(bell(self.places)[:, None])[:, 0], self.values)

    def posterior(self, bell: _Bell) -> tuple[Floats, Floats]:
        """Return the mean of the features' coefficients, and a root of their covariance."""
        noise = self.noise(bell)
        features = self.detrended(peak_features(bell.offsets(self.places))) / noise
        gram = features.T @ features
        products = features.T @ self.values / noise
        orders = feature_orders(len(bell.center)).sum(axis=1)
        fits = []
        for share in _RESHAPING_SHARES:
            shares = np.select([orders == 0, orders <= 2], [1, _MOVING_SHARE], share)
            stds = abs(self.fit(bell)[0]) * np.sqrt(shares)
            values, vectors = np.linalg.eigh(stds[:, None] * gram * stds)
            root = stds[:, None] * vectors / np.sqrt(1 + values.clip(0))
            scores = products @ root
            fits.append((scores @ scores - np.log1p(values.clip(0)).sum(), root @ scores, root))
        return max(fits, key=lambda fit: fit[0])[1:]


class _PeakSearch:
    """One target's sites, less their covariates' plain fit. `predict` gives the model's mean."""

    def __init__(
        self, data: TrainingData, columns: Indices, predict: Callable[[Rows], Floats]
    ) -> None:
        self._data = data
        self._predict = predict
        y = data.targets[:, 0]
        if data.rows.covariates.size:
            y = less_least_squares(y, TrendBasis.from_rows(data.rows, None)(data.rows))[0]
        self._y = y
        sample = np.flatnonzero(data.site_labels < _N_SAMPLED)
        # Only the ratios of the weights matter, so a rough guess at the learned noise serves.
        white = np.median(data.known_noise[sample]) + np.median(np.abs(y - y.mean())[sample]) ** 2
        sites = Sites.of_rows(data.rows.points, y[:, None], data.known_noise[:, 0])
        self._rows = None
        self._ranks = data.site_labels
        if data.site_labels.max() + 1 < len(y):
            sites = sites.pool(data.site_labels, white)
            self._rows = first_rows(data.site_labels)
            self._ranks = np.arange(len(sites))
        self._points = sites.points
        self._origin = data.rows.points[data.site_labels.argmin()]
        scales = column_scales(data.rows.points[sample], 1.0)
        self._to_places = np.diag(1 / scales)[:, columns]
        weights = per_value(np.reciprocal, sites.noise_view(white + 1e-100))
        places = (sites.points - self._origin) @ self._to_places
        self._scan = SpotScan(places, sites.targets[:, 0], weights)
        self._least_gain = least_gain(len(sites), share=0)
        self._peaks: list[Peak] = []

    def _row_of(self, sites: Indices) -> Indices:
        return sites if self._rows is None else self._rows[sites]

    def _thinned(self, sites: Indices, most: int) -> Indices:
        return sites[np.argsort(self._ranks[sites])[:most]]

    def _values(self, sites: Indices) -> Floats:
        return self._scan.values[sites] - peak_moments(self._peaks, self._points[sites])[0]

    def _misses(self, sites: Indices) -> Floats:
        """Return how far the sites lie above the model's mean and the peaks so far."""
        rows = self._row_of(sites)
        plain_fit = self._data.targets[rows, 0] - self._y[rows]
        return self._values(sites) + plain_fit - self._predict(self._data.rows.take(rows))

    def _missed(self, spots: list[Spot]) -> list[Spot]:
        checked = [self._thinned(spot.sites, _N_CHECKED) for spot in spots]
        misses = np.split(self._misses(np.concatenate(checked)), np.cumsum([*map(len, checked)]))
        return [
            spot
            for spot, sites, own in zip(spots, checked, misses, strict=False)
            if np.sign(spot.excess) * np.average(own, weights=self._scan.weights[sites])
            > _LEAST_MISS * spot.error
        ]

    def _fitted(self, spot: Spot) -> tuple[_Bell, _Patch] | None:
        scan = self._scan
        places = scan.places[spot.sites]
        center = places.mean(axis=0)
        if len(places) < _LOT_SIZE // 2:
            # So few sites have no spread to speak of.
            places = scan.places[scan.around(center, np.eye(len(center)), 0, 2)]
        width = np.sqrt(2 * places.var(axis=0).mean()) + 1e-100
        bell = _Bell(center, np.eye(len(center)) / width)
        for _ in range(_N_ROUNDS):
            stop_if_cancelled()
            sites = self._thinned(
                scan.around(*bell, _RADII[len(center)], _LEAST_LEAVES), _MOST_SITES
            )
            patch = _Patch(scan, sites, bell, self._values(sites))
            if patch.promise(bell) < _HOPEFUL_SHARE * self._least_gain:
                return None
            step = patch.best_step(bell)
            bell = bell.changed(step)
            if np.abs(step).max() < 0.1:
                break
        return bell, patch

    def _peak_at(self, spot: Spot) -> Peak | None:
        found = self._fitted(spot)
        if found is None:
            return None
        bell, patch = found
        if (
            min(patch.own_gain(bell), patch.gain(bell, self._misses(patch.sites)))
            < self._least_gain
        ):
            return None
        center = self._origin + bell.center @ np.linalg.pinv(self._to_places, 0)
        row = self._data.row_numbers[self._row_of(patch.sites)[bell(patch.places).argmax()]]
        return Peak(center, self._to_places @ bell.metric, *patch.posterior(bell), int(row))

    def run(self) -> list[Peak]:
        spots = self._scan.spots()
        for _ in range(_MOST_LOTS):
            lot = list(islice(spots, _LOT_SIZE))
            for spot in self._missed(lot) if lot else []:
                if peak := self._peak_at(spot):
                    self._peaks.append(peak)
            # The flanks of a peak stand out too, and may have filled the lot.
            firsts = self._points[[spot.sites[0] for spot in lot]]
            if not any(len(peak.reached(firsts)[0]) for peak in self._peaks):
                break
        return self._peaks


def find_peaks(data: TrainingData, predict: Callable[[Rows], Floats]) -> list[Peak]:
    """Return the peaks in one target that a model misses, given its mean at any rows."""
    if data.is_wild.any():
        data = data.take(np.flatnonzero(~data.is_wild[:, 0]))
    columns = np.flatnonzero(varying_columns(data.rows.points))
    if not 0 < len(columns) <= MAX_PEAK_COLUMNS or data.site_labels.max() + 1 < _LEAST_SITES:
        return []
    return _PeakSearch(data, columns, predict).run()
