"""What the wavelets miss at a site is common to its replicates, and does not average out.

Taken for independent, replicates would make the wavelets chase every site, and trust the result.
So a share of the learned noise is one error per site, which the detail later takes over.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import first_rows, label_rows
from sklgp._data.sites import weighted_sums
from sklgp._fitting.default_kernels import noise_penalty
from sklgp._solvers.features import NOISE_FLOOR

# Fewer repeats hardly move the fit, and may agree by chance.
_LEAST_REPEATS = 10
_LEAST_REPEATED_SHARE = 0.05
_LEAST_SITES = 3
_CLUSTER_SIDES = (4e-3, 1e-3, 1e-4, 1e-5, 1e-6)
_MOST_SPLIT = 1.3
# In log likelihood, for the common share to be more than chance.
_LEAST_GAIN = 2.0
_LOG_FACTORS = (-30.0, 10.0)


def _cells(places: Floats, side: float) -> Indices:
    return label_rows(np.floor(places / side))


def label_clusters(places: Floats, site_labels: Indices, side: float) -> Indices:
    """Label the rows by their cell of this side in the box or, if it is 0, by their site."""
    return _cells(places, side) if side else site_labels


def cluster_side(places: Floats, site_labels: Indices) -> float | None:
    """Return the side of the tight clusters of some rows, 0 for sites, or None if few rows repeat.

    Clusters are tight if much larger cells hold about as many, as when a station's position is
    measured anew for each reading. No wavelet can tell their rows apart.
    """
    n_rows = len(places)
    n_sites = len(np.unique(site_labels))
    for side in _CLUSTER_SIDES:
        n_cells = _cells(places, side).max() + 1
        if n_cells > min(n_rows / 2, n_rows - _LEAST_REPEATS) or n_cells >= n_sites:
            break
        n_coarse = _cells(places, 4 * side).max() + 1
        if n_coarse >= _LEAST_SITES and n_cells < _MOST_SPLIT * n_coarse:
            return side
    least = max(_LEAST_REPEATS, _LEAST_REPEATED_SHARE * n_rows)
    return 0.0 if n_sites >= _LEAST_SITES and n_rows - n_sites >= least else None


def starting_noise(groups: Indices, values: Floats, common_noise: float) -> tuple[float, float]:
    """Return the scatter within the groups plus a guess at the common noise, and its share."""
    counts = np.bincount(groups)
    deviations = values - (np.bincount(groups, values) / counts)[groups]
    total = common_noise + float(deviations @ deviations) / (len(values) - len(counts))
    return total, common_noise / total


class Split(NamedTuple):
    """The log of a factor on the noise, its common share, and whether chance could explain that."""

    log_factor: float
    common: float
    is_chance: bool


class SharedErrors:
    """Rows with errors of variance ``known + noise``. A `common` share of `noise` is per site."""

    def __init__(self, sites: Indices, known: Floats, noise: Floats, common: float) -> None:
        self.sites = np.unique(sites, return_inverse=True)[1]
        self.known = known
        self.common = common
        self._own = known + np.maximum((1 - common) * noise, NOISE_FLOOR)
        self._precisions = np.bincount(self.sites, 1 / self._own)
        # How many times less precise a site's mean is than its rows alone would make it.
        self._design_effects = 1 + common * noise[first_rows(self.sites)] * self._precisions

    def decorrelate(self, columns: Floats) -> tuple[Floats, Floats]:
        """Return columns and precisions whose weighted products are those under these errors.

        That holds for their products with features too, which are the same all over a site.
        """
        sites = self.sites
        effects = self._design_effects[self.sites]
        means = weighted_sums(sites, columns, 1 / self._own / self._precisions[sites])[sites]
        return means + (columns - means) * np.sqrt(effects)[:, None], 1 / (self._own * effects)

    def log_jacobian(self) -> float:
        """Return what turns the density of the decorrelated target into that of the target."""
        return float((np.bincount(self.sites) - 1) @ np.log(self._design_effects)) / 2

    def worth(self) -> Floats:
        """Return how much each row says of the noise, as a share of an independent one."""
        return 1 / (1 + (np.bincount(self.sites)[self.sites] - 1) * self.common**2)

    def split(self, errors: Floats, fitted: Floats, noise: Floats) -> Split:
        """Scale and split a new `noise`, given a fit's errors and its fitted values' variance."""
        sites = self.sites
        weights = 1 / self._own
        leverage = np.bincount(sites, weights * fitted) / self._design_effects
        degrees = np.clip(1 - leverage, 1e-3, 1)
        site_noise = noise[first_rows(sites)]
        typical = np.log(noise).mean()

        def loss(log_own: float, log_common: float) -> float:
            own = self.known + np.maximum(np.exp(log_own) * noise, NOISE_FLOOR)
            precisions = np.bincount(sites, 1 / own)
            means = np.bincount(sites, errors / own) / precisions
            between = 1 / precisions + np.exp(log_common) * site_noise
            within = np.log(own).sum() + np.log(precisions).sum()
            within += ((errors - means[sites]) ** 2 / own).sum()
            return (within + degrees @ np.log(between) + (means**2 / between).sum()) / 2

        def penalised(logs: Floats) -> float:
            return loss(*logs) + sum(noise_penalty(typical + log)[0] for log in logs)

        logs = optimize.minimize(penalised, np.log([0.5, 0.5]), bounds=[_LOG_FACTORS] * 2).x
        independent = optimize.minimize_scalar(
            loss, bounds=_LOG_FACTORS, args=(-np.inf,), method="bounded"
        )
        total = np.logaddexp(*logs)
        return Split(total, np.exp(logs[1] - total), independent.fun - loss(*logs) < _LEAST_GAIN)
