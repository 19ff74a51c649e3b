"""Test whether the wavelets have left anything to krige."""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._covariance.search import MetricSearch
from sklgp._data.sites import Sites

# So many pairs show a correlation of ``_LEAST_Z / sqrt(_N_TESTED)``, or 0.014.
_N_TESTED = 20000
# The fit leaves white noise slightly anticorrelated, so chance seldom reaches this.
_LEAST_Z = 2.0


def _has_positive_mean(products: Floats) -> bool:
    return bool(products.sum() > _LEAST_Z * np.linalg.norm(products))


def is_correlated(residuals: Sites, places: Floats, noise: Floats) -> bool:
    """Say whether sites in random order have residuals like those of their nearest predecessors."""
    # The last sites have the closest predecessors.
    tested = np.arange(max(1, len(residuals) - _N_TESTED), len(residuals))
    search = MetricSearch(places, np.ones(places.shape[1]))
    nearest = search.query(places[tested], 1, before=tested)[:, 0]
    standardized = residuals.targets[:, 0] / np.sqrt(residuals.noise(noise))
    products = standardized[tested] * standardized[nearest]
    # Calm rows may far outnumber the rough ones, such as those along a front.
    where_rough = products * np.sqrt(noise[tested])
    return _has_positive_mean(products) or _has_positive_mean(where_rough)
