"""The correlation of kriging errors at many sites, with no matrix over all of them."""

from dataclasses import dataclass

import numpy as np

from ._core.covariance import Covariance, IndefiniteKernelError
from ._core.kriging import propagate, regress_on_earlier
from ._joint import to_correlation
from ._parallel import Runner, batches
from ._search import Search, search_for
from ._typing import Floats, Indices

N_PARENTS = 30
_N_PROBES = 2048
_N_ROUNDS = 8
_COLUMNS_AT_ONCE = 32
# Earlier sites were drawn given other training rows. Under a very smooth kernel the regression
# would magnify that small mismatch, unless it treats them as slightly noisy.
_RELATIVE_JITTER = 1e-4


def _regress(
    covariance: Covariance,
    points: Floats,
    noise: Floats,
    sites: Floats,
    search: Search,
    jitter: Floats,
    designs: Indices,
    part: slice,
) -> tuple[Indices, Floats, Floats]:
    parents = search.query(sites[part], N_PARENTS, before=np.arange(part.start, part.stop))
    rows = np.hstack([designs, np.where(parents < 0, -1, parents + len(points))])
    weights, innovation = np.zeros(parents.shape), np.empty(len(parents))
    patch = covariance.patch(points, sites, rows.shape[1] + 1)
    no_values = np.empty((len(points), 0))
    if not regress_on_earlier(
        patch, rows, no_values, noise, jitter, part.start, weights, innovation
    ):
        raise IndefiniteKernelError
    return parents, weights, np.maximum(innovation, 1e-150)


@dataclass(frozen=True)
class SequentialCorrelation:
    """Each site's error is a weighted sum of its parents' errors, plus an innovation.

    A site's parents are its nearest predecessors, so the sites must come in random order.
    """

    parents: Indices
    weights: Floats
    innovation: Floats

    @classmethod
    def from_designs(
        cls,
        covariance: Covariance,
        points: Floats,
        noise: Floats,
        sites: Floats,
        designs: Indices,
        variance: Floats,
        runner: Runner,
    ) -> "SequentialCorrelation":
        """Condition each site on its parents and its design, which leaves it `variance` alone."""
        search = search_for(sites, covariance)
        shared = (covariance, points, noise, sites, search, _RELATIVE_JITTER * variance)
        cost = search.cost + covariance.cost(designs.shape[1] + N_PARENTS)
        tasks = [(*shared, designs[part], part) for part in batches(len(sites), cost)]
        parts = runner.map(_regress, tasks, "Linking rows")
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def _propagate(self, innovations: Floats) -> Floats:
        """Turn columns of innovations into errors, in place."""
        for start in range(0, innovations.shape[1], _COLUMNS_AT_ONCE):
            columns = innovations[:, start : start + _COLUMNS_AT_ONCE]
            padded = np.zeros((len(columns), -(-columns.shape[1] // 8) * 8))
            padded[:, : columns.shape[1]] = columns
            propagate(self.parents, self.weights, padded)
            columns[:] = padded[:, : columns.shape[1]]
        return innovations

    def _std(self) -> Floats:
        """Return the errors' standard deviations: exact for few sites, else within about 2%.

        In each round every innovation enters one probe, with a random sign. Only innovations
        that share a probe disturb the sum of squares, and the rounds average that out.
        """
        n_sites, rng = len(self.innovation), np.random.default_rng(0)
        n_rounds = 1 if n_sites <= _N_PROBES else _N_ROUNDS
        variance = np.zeros(n_sites)
        probes = np.empty((n_sites, _COLUMNS_AT_ONCE))
        for _ in range(n_rounds):
            signed = self.innovation * rng.choice([-1, 1], n_sites)
            assigned = rng.permutation(n_sites) % (_N_PROBES // n_rounds)
            group, column = np.divmod(assigned, _COLUMNS_AT_ONCE)
            for index in range(group.max() + 1):
                rows = np.flatnonzero(group == index)
                probes.fill(0)
                probes[rows, column[rows]] = signed[rows]
                propagate(self.parents, self.weights, probes)
                variance += np.einsum("ij,ij->i", probes, probes)
        return np.sqrt(variance / n_rounds)

    def matrix(self) -> Floats:
        """Return the correlation matrix."""
        covariance = self._propagate(self._propagate(np.diag(self.innovation**2)).T)
        return to_correlation(covariance + covariance.T)

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return normal draws with this correlation."""
        draws = rng.standard_normal((len(self.innovation), n_samples))
        draws *= self.innovation[:, None]
        self._propagate(draws)
        draws /= self._std()[:, None]
        return draws
