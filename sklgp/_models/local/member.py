"""One kernel's local designs and predictions."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core import kriging
from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import kernel_form

from .greedy import AlcSearch, MspeSearch
from .sites import Sites

N_SEEDS = 6
N_ROUGHNESS_NEIGHBORS = 40


class Design(NamedTuple):
    """How a site's neighbours are chosen. The method "all" takes every training site."""

    method: str
    n_neighbors: int
    n_candidates: int


class Kriged(NamedTuple):
    """Means of all the value columns, and the variances of the signal and the noise.

    The variances have one column, or one per target.
    """

    mean: Floats
    signal: Floats
    noise: Floats


class Member:
    """A fitted kernel, bound to the training sites."""

    def __init__(self, kernel: Kernel, sites: Sites) -> None:
        self.kernel = kernel
        self.sites = sites
        self.covariance = kernel_form(kernel, sites.points).covariance()
        self.noise = sites.noise(self.covariance)
        self.first_target = np.ascontiguousarray(sites.values[:, 0])

    def cost(self, design: Design, n_members: int, refits: bool) -> float:
        """Estimate the multiply-adds to predict one query from its candidates."""
        method, size, n_candidates = design
        n_values = self.sites.values.shape[1]
        if method == "all":
            return 3e4 + n_members * size * (300 + (size + n_values) / 4)
        n_searches = {"nn": 0, "alc": 1, "mspe": 4}[method]
        n_solves = 30 if refits else n_members
        solving = n_solves * (self.covariance.cost(size) + size * size * n_values / 2)
        return solving + n_searches * self.covariance.cost(size, n_candidates)

    def select(self, queries: Floats, candidates: Indices, design: Design) -> Indices:
        """Return each query's neighbours, from candidates that are listed nearest first."""
        if design.method == "nn":
            return np.ascontiguousarray(candidates[:, : design.n_neighbors])
        candidates = np.ascontiguousarray(candidates[:, : design.n_candidates])
        patches = [
            self.covariance.patch(self.sites.points, queries, candidates.shape[1] + 1)
            for _ in range(3 if design.method == "mspe" else 1)
        ]
        search = (
            MspeSearch(patches, self.noise, self.first_target, design.n_neighbors)
            if design.method == "mspe"
            else AlcSearch(patches[0], self.noise, design.n_neighbors)
        )
        out = np.empty((len(queries), design.n_neighbors), dtype=np.intp)
        search.run(candidates, N_SEEDS, out)
        return out

    def krige(self, queries: Floats, neighbors: Indices, errors: Floats | None = None) -> Kriged:
        """Predict each query from its neighbours."""
        mean = np.empty((len(queries), self.sites.values.shape[1]))
        variance = np.empty(len(queries))
        patch = self.covariance.patch(self.sites.points, queries, neighbors.shape[1] + 1)
        if not kriging.krige(
            patch, neighbors, self.sites.values, self.noise, mean, variance, errors
        ):
            raise IndefiniteKernelError
        return Kriged(mean, variance[:, None], self.covariance.noise(queries)[:, None])

    def roughness(self, queries: Floats, candidates: Indices) -> Floats:
        """Return the log of how much rougher the data are near each query than the kernel says.

        It averages the squared standardised errors of the nearest sites, each given the ones
        beyond it, with the most weight on the nearest.
        """
        nearest = candidates[:, :N_ROUGHNESS_NEIGHBORS]
        outside_in = np.ascontiguousarray(np.where(nearest < 0, nearest[:, :1], nearest)[:, ::-1])
        errors = np.zeros((*outside_in.shape, 1))
        self.krige(queries, outside_in, errors)
        weights = np.linspace(0, 1, nearest.shape[1] + 1)[1:] ** 2
        return np.log(0.01 + errors[..., 0] ** 2 @ weights / weights.sum())
