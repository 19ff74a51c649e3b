"""The second stage: kriging what the kept wavelets leave."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core import kriging
from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._covariance.search import search_for
from sklgp._data.sites import first_rows, pool, pooling_weights

_N_NEIGHBORS = 30
# Heavy noise must be averaged, and in many columns a few neighbours do not screen off the rest.
_MANY_NEIGHBORS = 100
_MOST_WHITE = 0.9


def split_noise(noise: Floats, nugget: float) -> tuple[Floats, Floats]:
    """Split the noise field into a constant nugget and the rest, which scales the detail."""
    white = np.minimum(nugget, _MOST_WHITE * noise)
    return white, noise - white


class Leftovers(NamedTuple):
    """Per training row: its residual, and the noise field and known noise there."""

    points: Floats
    sites: Indices
    residuals: Floats
    noise: Floats
    known_noise: Floats

    def standardized(self, nugget: float) -> tuple[Floats, Floats]:
        """Return the residuals, and the noise that is not the kernel's, in the detail's units."""
        white, rest = split_noise(self.noise, nugget)
        return (self.residuals / np.sqrt(rest))[:, None], (self.known_noise + white) / rest


@dataclass
class Detail:
    """Standardised residuals that are pooled by site, and their kernel."""

    kernel: Kernel
    nugget: float
    points: Floats
    values: Floats
    noise: Floats
    n_neighbors: int

    def __post_init__(self) -> None:
        self.covariance = kernel_form(self.kernel, self.points).covariance()
        self.search = search_for(self.points, self.covariance)
        self.variance = float(self.covariance.variance(self.points[:1])[0])
        self.white = float(self.covariance.noise(self.points[:1])[0])
        self.cost = self.search.cost + self.covariance.cost(self.n_neighbors)

    @classmethod
    def from_rows(
        cls, kernel: Kernel, nugget: float, rows: Leftovers, is_additive: bool
    ) -> "Detail":
        """Pool the rows of each site."""
        covariance = kernel_form(kernel, rows.points).covariance()
        sites = rows.sites
        values, noise = rows.standardized(nugget)
        noise += covariance.noise(rows.points)
        weights = pooling_weights(sites, noise)
        # Where the noise field is high, so are the errors.
        typical = np.average(noise, weights=split_noise(rows.noise, nugget)[1])
        is_noisy = typical > covariance.variance(rows.points[:1])[0]
        return cls(
            kernel,
            nugget,
            rows.points[first_rows(sites)],
            pool(sites, values, weights),
            np.bincount(sites, weights**2 * noise),
            min(_MANY_NEIGHBORS if is_noisy or is_additive else _N_NEIGHBORS, int(sites.max()) + 1),
        )

    def neighbors(self, queries: Floats) -> Indices:
        """Return each query's nearest sites."""
        return self.search.query(queries, self.n_neighbors)

    def krige(self, queries: Floats, neighbors: Indices) -> tuple[Floats, Floats]:
        """Return the standardised mean, and the noise-free variance."""
        mean = np.empty((len(queries), 1))
        variance = np.empty(len(queries))
        patch = self.covariance.patch(self.points, queries, neighbors.shape[1] + 1)
        if not kriging.krige(patch, neighbors, self.values, self.noise, mean, variance, None):
            raise IndefiniteKernelError
        return mean[:, 0], variance
