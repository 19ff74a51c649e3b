"""The correlation of kriging errors at many sites, with no matrix over all of them."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.covariance import Covariance, IndefiniteKernelError
from sklgp._core.kriging import krige, propagate, regress_on_earlier
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import Search, search_for
from sklgp._data.sites import first_rows, shuffled_sites
from sklgp._solvers.dense import DenseKriging, mirror_lower
from sklgp._utils.parallel import Runner, batches

from .joint import Correlation, DenseCorrelation, standard_normal, to_correlation

N_PARENTS = 30
_N_NEARBY = 60
_MAX_DENSE_DRAWS = 5000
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
    weights = np.zeros(parents.shape)
    innovation = np.empty(len(parents))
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

    def _propagate_padded(self, columns: Floats) -> None:
        for part in batches(len(columns), N_PARENTS * columns.shape[1]):
            propagate(self.parents[part], self.weights[part], part.start, columns)

    def _propagate(self, innovations: Floats) -> Floats:
        """Turn columns of innovations into errors, in place."""
        for start in range(0, innovations.shape[1], _COLUMNS_AT_ONCE):
            columns = innovations[:, start : start + _COLUMNS_AT_ONCE]
            padded = np.zeros((len(columns), -(-columns.shape[1] // 8) * 8))
            padded[:, : columns.shape[1]] = columns
            self._propagate_padded(padded)
            columns[:] = padded[:, : columns.shape[1]]
        return innovations

    def _std(self) -> Floats:
        """Return the errors' standard deviations: exact for few sites, else within about 2%.

        In each round every innovation enters one probe, with a random sign. Only innovations
        that share a probe disturb the sum of squares, and the rounds average that out.
        """
        n_sites = len(self.innovation)
        rng = np.random.default_rng(0)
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
                self._propagate_padded(probes)
                variance += np.einsum("ij,ij->i", probes, probes)
        return np.sqrt(variance / n_rounds)

    def matrix(self) -> Floats:
        """Return the correlation matrix."""
        covariance = self._propagate(self._propagate(np.diag(self.innovation**2)).T)
        return to_correlation(mirror_lower(covariance))

    def sample(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return normal draws with this correlation."""
        draws = standard_normal(rng, (len(self.innovation), n_samples))
        draws *= self.innovation[:, None]
        self._propagate(draws)
        draws /= self._std()[:, None]
        return draws


def _nearby(
    covariance: Covariance, points: Floats, noise: Floats, search: Search, queries: Floats
) -> tuple[Indices, Floats]:
    """Return each query's nearest training points, and the variance that they leave."""
    neighbors = search.query(queries, min(_N_NEARBY, len(points)))
    patch = covariance.patch(points, queries, neighbors.shape[1] + 1)
    variance = np.empty(len(queries))
    no_values = np.empty((len(points), 0))
    no_means = np.empty((len(queries), 0))
    if not krige(patch, neighbors, no_values, noise, no_means, variance, None):
        raise IndefiniteKernelError
    return neighbors, variance


def error_correlation(
    covariance: Covariance,
    points: Floats,
    noise: Floats,
    queries: Floats,
    dense: DenseKriging | None,
    as_matrix: bool,
    runner: Runner,
    search: Search | None = None,
) -> tuple[Indices, Correlation]:
    """Return each query's site, and the correlation of the kriging errors at those sites.

    It is exact if there is a `dense` posterior, unless that would make draws too slow.
    """
    labels = shuffled_sites(queries, np.random.default_rng(0))
    sites = queries[first_rows(labels)]
    if dense and (as_matrix or len(sites) <= _MAX_DENSE_DRAWS):
        return labels, DenseCorrelation(dense.joint_covariance(sites))
    search = search or search_for(points, covariance)
    parts = batches(len(sites), search.cost + covariance.cost(_N_NEARBY))
    tasks = [(covariance, points, noise, search, sites[part]) for part in parts]
    neighbors, variance = map(
        np.concatenate, zip(*runner.map(_nearby, tasks, "Searching"), strict=True)
    )
    return labels, SequentialCorrelation.from_designs(
        covariance, points, noise, sites, neighbors, variance, runner
    )
