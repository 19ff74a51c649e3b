"""The correlation of kriging errors at many sites, with no matrix over all of them."""

from dataclasses import dataclass

import numpy as np

from sklgp._core.covariance import Covariance, IndefiniteKernelError
from sklgp._core.kriging import propagate, regress_on_earlier
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import Search, search_for
from sklgp._data.labels import first_rows, shuffled_sites
from sklgp._utils.linalg import mirror_lower
from sklgp._utils.parallel import Runner, batches

from .correlation import Blocks, standard_normal
from .covariance_sum import row_blocks

# The usual size of a Vecchia conditioning set in space (Guinness, 2018).
_N_PARENTS = 30
# The probes that estimate the errors' variances, and the rounds that share them out. The
# variances' relative error is about the root of 2 over the probes.
_N_PROBES = 2048
_N_ROUNDS = 8
# So many columns of draws keep a site's parents in cache.
_COLUMNS_AT_ONCE = 32
# Earlier sites were drawn given other training rows. Under a very smooth kernel the regression
# would magnify that small mismatch, unless it treats them as slightly noisy.
_RELATIVE_JITTER = 1e-4


def distinct_sites(queries: Floats) -> tuple[Floats, Indices]:
    """Return the queries' distinct sites in a random but fixed order, and each query's site."""
    labels = shuffled_sites(queries, np.random.default_rng(0))
    return queries[first_rows(labels)], labels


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
    parents = search.query(sites[part], _N_PARENTS, before=np.arange(part.start, part.stop))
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
    `labels` gives each query's site.
    """

    parents: Indices
    weights: Floats
    innovation: Floats
    labels: Indices

    @classmethod
    def from_designs(
        cls,
        covariance: Covariance,
        points: Floats,
        noise: Floats,
        sites: Floats,
        labels: Indices,
        designs: Indices,
        variance: Floats,
        runner: Runner,
    ) -> "SequentialCorrelation":
        """Condition each site on its parents and its design, which leaves it `variance` alone."""
        search = search_for(sites, covariance)
        shared = (covariance, points, noise, sites, search, _RELATIVE_JITTER * variance)
        cost = search.cost + covariance.cost(designs.shape[1] + _N_PARENTS)
        tasks = [(*shared, designs[part], part) for part in batches(len(sites), cost)]
        parents, weights, innovation = runner.concatenate(_regress, tasks, "Linking rows")
        return cls(parents, weights, innovation, labels)

    @classmethod
    def of_prior(
        cls, covariance: Covariance, queries: Floats, runner: Runner
    ) -> "SequentialCorrelation":
        """Return the correlation of a field of which nothing has been seen."""
        sites, labels = distinct_sites(queries)
        no_designs = np.empty((len(sites), 0), dtype=np.intp)
        variance = covariance.variance(sites)
        return cls.from_designs(
            covariance, sites[:0], np.empty(0), sites, labels, no_designs, variance, runner
        )

    def _propagate_padded(self, columns: Floats) -> None:
        for part in batches(len(columns), _N_PARENTS * columns.shape[1]):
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

    def covariance(self) -> tuple[Floats, Blocks]:
        matrix = mirror_lower(self._propagate(self._propagate(np.diag(self.innovation**2)).T))
        labels = self.labels
        blocks = (
            (part, matrix[labels[part]][:, labels[: part.stop]]) for part in row_blocks(len(labels))
        )
        return np.sqrt(np.diag(matrix))[labels], blocks

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        draws = standard_normal(rng, (len(self.innovation), n_samples))
        draws *= self.innovation[:, None]
        self._propagate(draws)
        draws /= self._std()[:, None]
        return draws, self.labels
