"""Fit one bell to the sites around it, on a local quadratic."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch, nearest_others
from sklgp._solvers.peaks import feature_orders, peak_features

from .spots import SpotScan

# No site counts for more than so many standard deviations, so a peak needs several that agree. That
# is fewer where the noise has heavy tails, as its kurtosis shows.
MOST_PER_SITE = (3.6, 3.0)
_KURTOSES = (4.0, 8.0)
# The prior variance of a feature, as a share of the squared height: of orders 1 and 2, and the
# choices for higher ones.
_MOVING_SHARE = 0.1
_RESHAPING_SHARES = (1e-4, 1e-3, 1e-2, 1e-1)


class Bell(NamedTuple):
    """``(places - center) @ metric`` is the offset in widths."""

    center: Floats
    metric: Floats

    @property
    def n_free(self) -> int:
        """The length of a step."""
        return len(self.center) * (len(self.center) + 3) // 2

    def changed(self, step: Floats) -> "Bell":
        """Move by the first entries, in widths. The rest shear and, as logarithms, stretch."""
        n_dims = len(self.center)
        factor = np.zeros((n_dims, n_dims))
        factor[np.tril_indices(n_dims)] = step[n_dims:]
        np.fill_diagonal(factor, np.exp(factor.diagonal().clip(-10, 10)))
        return Bell(
            self.center + np.linalg.solve(self.metric.T, step[:n_dims]), self.metric @ factor
        )

    def feature_priors(self, height: float) -> Iterator[Floats]:
        """Yield the prior stds of a peak's coefficients, from a stiff shape to a loose one."""
        orders = feature_orders(len(self.center)).sum(axis=1)
        for share in _RESHAPING_SHARES:
            shares = np.select([orders == 0, orders <= 2], [1, _MOVING_SHARE], share)
            yield abs(height) * np.sqrt(shares)

    def offsets(self, places: Floats) -> Floats:
        return (places - self.center) @ self.metric

    def __call__(self, places: Floats) -> Floats:
        return np.exp(-(self.offsets(places) ** 2).sum(axis=1) / 2)


def pattern_gain(places: Floats, residuals: Floats) -> float:
    """Return about what a model would gain from the likeness of neighbouring residuals."""
    search = MetricSearch(places, np.ones(places.shape[1]))
    nearest = nearest_others(search, places, np.arange(len(places)), 1)[:, 0]
    correlation = residuals @ residuals[nearest] / (residuals @ residuals + 1e-300)
    # Most pairs are counted from both ends.
    return float(len(places) * max(correlation, 0) ** 2 / 4)


class BellSites:
    """The `sites` around a bell, weighted, and with any quadratic taken off."""

    def __init__(self, scan: SpotScan, sites: Indices, bell: Bell, values: Floats) -> None:
        self.sites = sites
        self.places = scan.places[sites]
        self.roots = np.sqrt(scan.weights[sites])
        linear = np.insert(bell.offsets(self.places) / 5, 0, 1, axis=1)
        first, second = np.triu_indices(linear.shape[1])
        terms = self.roots[:, None] * linear[:, first] * linear[:, second]
        self._quadratics = linalg.orth(terms, 1e-7)
        self.values = self.detrended(values[:, None])[:, 0]

    @property
    def quadratics(self) -> Floats:
        """A basis of them at the sites, each of about unit size."""
        return self._quadratics / self.roots[:, None] * np.linalg.norm(self.roots)

    def detrended(self, columns: Floats) -> Floats:
        weighted = self.roots[:, None] * columns
        return weighted - self._quadratics @ (self._quadratics.T @ weighted)

    def fit(self, bell: Bell) -> tuple[float, Floats]:
        """Return the bell's best height, and the residuals."""
        column = self.detrended(bell(self.places)[:, None])[:, 0]
        height = column @ self.values / (column @ column + 1e-12 * self.roots @ self.roots)
        return float(height), self.values - height * column

    def residuals(self, bell: Bell) -> Floats:
        return self.fit(bell)[1]

    def promise(self, bell: Bell) -> float:
        """Return about what the best bell near this one would gain, without looking for it."""
        is_moving = feature_orders(len(bell.center)).sum(axis=1) <= 2
        features = self.detrended(peak_features(bell.offsets(self.places))[:, is_moving])
        fitted = features @ np.linalg.lstsq(features, self.values)[0]
        return float(fitted @ fitted / (2 * np.mean((self.values - fitted) ** 2) + 1e-200))

    def best_step(self, bell: Bell) -> Floats:
        """Return the change of the bell that fits best, under a standard normal prior."""
        std = np.sqrt(np.mean(self.residuals(bell) ** 2)) + 1e-100
        return optimize.least_squares(
            lambda step: np.append(self.residuals(bell.changed(step)) / std, step),
            np.zeros(bell.n_free),
            ftol=0.01 / len(self.sites),
            max_nfev=20,
        ).x

    def noise(self, bell: Bell) -> float:
        """Return the std of the residuals: of all, or of those under the bell if that is more."""
        squares = self.residuals(bell) ** 2
        n_free = max(len(squares) - 2 * self._quadratics.shape[1], 1)
        under = np.average(squares, weights=np.sqrt(bell(self.places)) + 1e-100)
        return float(np.sqrt(max(squares.sum() / n_free, under))) + 1e-100

    def _gain(self, bell: Bell, column: Floats, errors: Floats) -> float:
        height, residuals = self.fit(bell)
        noise = self.noise(bell)
        squares = (residuals / noise) ** 2
        kurtosis = np.mean(squares**2) / (np.mean(squares) ** 2 + 1e-300)
        most = np.interp(kurtosis, _KURTOSES, MOST_PER_SITE)
        errors = (errors / noise).clip(-most, most)
        product = max(np.sign(height) * column @ errors, 0)
        return float(product**2 / (2 * column @ column + 1e-300))

    def gain(self, bell: Bell, misses: Floats) -> float:
        """Return the log likelihood that the bell gains, if some mean leaves these `misses`."""
        return self._gain(bell, self.roots * bell(self.places), self.roots * misses)

    def own_gain(self, bell: Bell) -> float:
        """Return its gain over the quadratic, which a wild site under the bell must not lift."""
        height, residuals = self.fit(bell)
        shape = bell(self.places)
        above = residuals + height * self.roots * shape
        return self._gain(bell, self.detrended(shape[:, None])[:, 0], above)

    def posterior(self, bell: Bell) -> tuple[Floats, Floats]:
        """Return the mean of the features' coefficients, and a root of their covariance."""
        noise = self.noise(bell)
        features = self.detrended(peak_features(bell.offsets(self.places))) / noise
        gram = features.T @ features
        products = features.T @ self.values / noise
        fits = []
        for stds in bell.feature_priors(self.fit(bell)[0]):
            values, vectors = np.linalg.eigh(stds[:, None] * gram * stds)
            root = stds[:, None] * vectors / np.sqrt(1 + values.clip(0))
            scores = products @ root
            fits.append((scores @ scores - np.log1p(values.clip(0)).sum(), root @ scores, root))
        return max(fits, key=lambda fit: fit[0])[1:]
