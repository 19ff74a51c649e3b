"""What replicates add to a cell: their scatter about their sites' means."""

from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import noise_floor
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites


class Scatter(NamedTuple):
    """The scatter at some sites, and its degrees of freedom.

    `root`' `root` is the scatter in units of the noise, which was `known_noise` plus `noise_ratio`.
    """

    root: Floats
    degrees: int
    known_noise: float
    noise_ratio: float

    def whitened(self, ratio: float) -> Floats:
        """Return the root in units of the noise that another ratio gives."""
        noises = self.known_noise + np.array([self.noise_ratio, ratio])
        before, after = np.maximum(noises, noise_floor(1.0))
        return self.root * np.sqrt(before / after)


class SiteScatters:
    """The scatter of the targets at each of some sites, which were pooled under `noise_ratio`."""

    def __init__(self, sites: Sites, noise_ratio: float) -> None:
        assert sites.replicates
        labels = sites.replicates.sites
        white = np.full(len(sites), noise_ratio)
        errors = sites.contrasts(white, noise_floor(np.ones(len(sites))))[:, : sites.n_targets]
        self._degrees = np.maximum(np.bincount(labels, minlength=len(sites)) - 1, 0)
        self._noise_ratio = noise_ratio
        self._row_noise = sites.known_noise / sites.shares
        self._products = np.zeros((len(sites), sites.n_targets, sites.n_targets))
        np.add.at(self._products, labels, errors[:, :, None] * errors[:, None])

    def within(self, sites: Indices) -> Scatter | None:
        """Return the scatter at these sites together, if they have any replicates."""
        degrees = self._degrees[sites]
        if not degrees.any():
            return None
        values, vectors = np.linalg.eigh(self._products[sites].sum(axis=0))
        known_noise = float(np.average(self._row_noise[sites], weights=degrees))
        root = (vectors * np.sqrt(np.maximum(values, 0))).T
        return Scatter(root, int(degrees.sum()), known_noise, self._noise_ratio)
