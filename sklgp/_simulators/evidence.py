"""How likely the field data are, given a simulator's settings.

Their mean is the simulator's. Their covariance is the emulator's, plus the discrepancy's, plus the
noise (Kennedy and O'Hagan, 2001).
"""

import numpy as np

from sklgp._core.covariance import Covariance, noise_floor
from sklgp._core.typing import Floats
from sklgp._data.labels import first_rows
from sklgp._fitting.kernel_draws import KernelDraws, RestrictedLikelihood
from sklgp._utils.linalg import jittered_cholesky, solve_lower
from sklgp._utils.parallel import batches

from .differences import Differences, pooled
from .fields import Measurements, RunPlaces
from .sources import KnownFunction, Source

# Stands for the log of zero, and keeps differences finite.
IMPOSSIBLE = -1e200
# A field of this share of the noise's variance changes no likelihood.
_NO_FIELD = 1e-14


def only_noise(variances: Floats, n_columns: int) -> KernelDraws:
    """Return kernels that are white noise of these variances."""
    count = len(variances)
    metrics = np.zeros((count, n_columns))
    ratios = np.full(count, 1 / _NO_FIELD)
    return KernelDraws(np.full(count, np.inf), metrics, _NO_FIELD * variances + 1e-300, ratios)


def simulated(source: Source, places: RunPlaces, settings: Floats) -> Floats:
    """Return the means at the places under each row of settings, from few calls."""
    n_places = len(places.inputs)
    out = np.empty((len(settings), n_places))
    for part in batches(len(settings), 100 * n_places * places.inputs.shape[1]):
        out[part] = source.mean(places.under_each(settings[part])).reshape(-1, n_places)
    return out


def doubts_under(source: Source, places: RunPlaces, settings: Floats) -> Floats:
    """Return an emulator's covariance between the places, under each row of settings."""
    if isinstance(source, KnownFunction):
        return np.zeros((1, 1, 1))
    return source.covariances_by_settings(places, settings)


def _finite(means: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the means with y in the place of failed runs, and each row's log of 1 or 0."""
    is_valid = np.abs(means).max(axis=1) < 1e100
    return np.where(is_valid[:, None], means, y), np.where(is_valid, 0.0, IMPOSSIBLE)


class ExactEvidence:
    """For few sites: a factorisation for every pair of settings and kernel."""

    def __init__(self, source: Source, data: Measurements, fixed: Covariance | None) -> None:
        self._source = source
        self._fixed = fixed
        if fixed:
            data = data._replace(known_noise=data.known_noise + fixed.noise(data.places.points))
        sites, self._own = pooled(data, has_constant=False)
        self._likelihood = RestrictedLikelihood(sites)
        self._signal = fixed.cross(sites.points, sites.points) if fixed else np.zeros((1, 1))

    def doubts(self, settings: Floats) -> Floats:
        """Return the emulator's covariance under each row of settings."""
        return doubts_under(self._source, self._own.places, settings)

    def __call__(
        self, settings: Floats, differences: Differences, doubts: Floats | None = None
    ) -> Floats:
        """Pair each row of settings with a kernel, or one row with all. `doubts` may stand in."""
        means, logs = _finite(simulated(self._source, self._own.places, settings), self._own.y)
        added = (self.doubts(settings) if doubts is None else doubts) + self._signal
        n_columns = self._own.places.points.shape[1]
        draws = differences.draws or only_noise(np.zeros(len(settings)), n_columns)
        found = self._likelihood(draws, added if added.any() else None, means)
        return np.maximum(np.nan_to_num(found, nan=IMPOSSIBLE) + logs, IMPOSSIBLE)


class FixedEvidence:
    """One factorisation for all settings. An emulator's covariance is that at `typical` ones."""

    def __init__(
        self, source: Source, data: Measurements, fixed: Covariance, typical: Floats
    ) -> None:
        self._source = source
        rows = data.table(has_constant=False)
        sites = rows.pool(data.labels, fixed.noise(rows.points))
        self._places = data.places.take(first_rows(data.labels))
        self._y = sites.targets[:, 0]
        noise = sites.noise(fixed.noise(sites.points))
        noise = np.maximum(noise, noise_floor(fixed.variance(sites.points)))
        matrix = fixed.cross(sites.points, sites.points) + np.diag(noise)
        matrix += doubts_under(source, self._places, typical[None])[0]
        self._factor = jittered_cholesky(matrix)[0]

    def doubts(self, settings: Floats) -> Floats:
        return np.zeros((1, 1, 1))

    def __call__(
        self, settings: Floats, differences: Differences, doubts: Floats | None = None
    ) -> Floats:
        found = []
        for part in batches(len(settings), 100 * len(self._y)):
            means, logs = _finite(simulated(self._source, self._places, settings[part]), self._y)
            whitened = solve_lower(self._factor, (self._y - means).T)
            with np.errstate(over="ignore"):
                found.append(logs - (whitened**2).sum(axis=0) / 2)
        return np.maximum(np.concatenate(found), IMPOSSIBLE)


class WhiteEvidence:
    """For a function with no discrepancy: only noise is left, which needs no matrix."""

    def __init__(self, source: Source, data: Measurements) -> None:
        self._source = source
        self._data = data

    def doubts(self, settings: Floats) -> Floats:
        return np.zeros((1, 1, 1))

    def __call__(
        self, settings: Floats, differences: Differences, doubts: Floats | None = None
    ) -> Floats:
        data = self._data
        draws = differences.draws
        if draws is None:
            point = data.places.points[:1]
            white = np.repeat(differences.covariances(point, 1)[0].noise(point), len(settings))
        else:
            white = draws.variances * draws.noise_ratios
        is_one = len(settings) == 1
        found = []
        for part in batches(len(white), 100 * len(data.y)):
            runs = simulated(self._source, data.places, settings if is_one else settings[part])
            means, logs = _finite(runs, data.y)
            noise = white[part, None] + data.known_noise
            with np.errstate(over="ignore"):
                found.append(logs - (np.log(noise) + (data.y - means) ** 2 / noise).sum(axis=1) / 2)
        return np.maximum(np.concatenate(found), IMPOSSIBLE)


Evidence = ExactEvidence | FixedEvidence | WhiteEvidence
