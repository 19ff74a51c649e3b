"""The second stage: kriging what the kept wavelets leave."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.search import search_for
from sklgp._data.sites import Sites
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.tiles import TileKriging

from .learned import LearnedDetail

# Under a short range and little noise, the nearest sites screen off the rest.
_N_NEIGHBORS = 30
# Heavy noise must be averaged, and in many columns a few neighbours do not screen off the rest.
_MANY_NEIGHBORS = 100
# At least a tenth of the noise field scales the detail, so that residuals can be divided by it.
_MOST_WHITE = 0.9


def split_noise(noise: Floats, nugget: float) -> tuple[Floats, Floats]:
    """Split the noise field into a constant nugget and the rest, which scales the detail."""
    white = np.minimum(nugget, _MOST_WHITE * noise)
    return white, noise - white


def standardize(residuals: Sites, noise: Floats, nugget: float) -> Sites:
    """Return residuals in the detail's units, given the noise field at each of them."""
    white, scaling = split_noise(noise, nugget)
    return residuals.standardized(scaling, white)


def count_neighbors(
    kernel: Kernel, nugget: float, residuals: Sites, noise: Floats, is_additive: bool
) -> int:
    """Return how many sites the detail is kriged from."""
    covariance = covariance_of_kernel(kernel, residuals.points)
    row_noise = standardize(residuals, noise, nugget).noise(covariance.noise(residuals.points))
    # Where the noise field is high, so are the errors. A row counts by the share of its noise that
    # was learned, or one wild row's known noise would outweigh all the others.
    _, scaling = split_noise(noise, nugget)
    typical = np.average(row_noise, weights=scaling * noise / residuals.noise(noise))
    is_noisy = typical > covariance.variance(residuals.points[:1])[0]
    return _MANY_NEIGHBORS if is_noisy or is_additive else _N_NEIGHBORS


@dataclass(frozen=True)
class Detail:
    """A solver for the standardised residuals by site, with its kernel's variance and noise."""

    learned: LearnedDetail
    solver: NeighborKriging
    variance: float
    white: float

    @classmethod
    def of_sites(
        cls, learned: LearnedDetail, points: Floats, values: Floats, noise: Floats
    ) -> "Detail":
        covariance = covariance_of_kernel(learned.kernel, points)
        search = search_for(points, covariance)
        solver = NeighborKriging(covariance, points, values, noise, learned.n_neighbors, search)
        variance = float(covariance.variance(points[:1])[0])
        return cls(learned, solver, variance, float(covariance.noise(points[:1])[0]))

    @classmethod
    def of_rows(
        cls, learned: LearnedDetail, residuals: Sites, site_labels: Indices, noise: Floats
    ) -> "Detail":
        """Pool the rows of each site, given the noise field at each row."""
        covariance = covariance_of_kernel(learned.kernel, residuals.points)
        white = covariance.noise(residuals.points[:1])[0]
        sites = standardize(residuals, noise, learned.nugget).pool(site_labels, white)
        return cls.of_sites(learned, sites.points, sites.targets, sites.noise(white))

    @cached_property
    def predictor(self) -> NeighborKriging:
        """The solver for new points."""
        return TileKriging.like(self.solver) if self.learned.is_tiled else self.solver

    @property
    def outweighs_noise(self) -> bool:
        return self.learned.n_neighbors < _MANY_NEIGHBORS

    @property
    def nugget(self) -> float:
        return self.learned.nugget
