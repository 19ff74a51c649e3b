"""The correlation of kriging errors at many sites, with no matrix over all of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.covariance import Covariance, IndefiniteKernelError
from sklgp._core.kriging import propagate, propagate_back, regress_on_earlier
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.term_search import PredecessorSearch, padding_last, without_repeats
from sklgp._data.labels import first_rows, label_pairs, shuffled_sites, sums_by_label
from sklgp._utils.linalg import mirror_lower
from sklgp._utils.parallel import Runner, batches

from .correlation import Blocks, standard_normal
from .covariance_sum import row_blocks

# The usual size of a Vecchia conditioning set in space (Guinness, 2018).
_N_PARENTS = 30
# Under a kernel of unlike terms, so many parents bring so many of their own training points.
_N_SUPPORTED = 14
_N_SUPPORTING = 12
# The probes that estimate the errors' variances, and the rounds that share them out. The
# variances' relative error is about the root of 2 over the probes.
_N_PROBES = 2048
_N_ROUNDS = 8
# So many columns of draws keep a site's parents in cache.
_COLUMNS_AT_ONCE = 32
# Earlier sites were drawn given other training rows. Under a very smooth kernel the regression
# would magnify that small mismatch, unless it treats them as slightly noisy.
_RELATIVE_JITTER = 1e-4


class QuerySites(NamedTuple):
    """Distinct sites, each query's site, and each site's group."""

    points: Floats
    labels: Indices
    groups: Indices

    @property
    def starts(self) -> Indices:
        """The first site of each site's group."""
        return np.searchsorted(self.groups, self.groups)


def distinct_sites(queries: Floats, groups: Indices | None = None) -> QuerySites:
    """Return the sites of one group of queries after another, in a random but fixed order."""
    groups = np.zeros(len(queries), dtype=np.intp) if groups is None else groups
    labels = label_pairs(groups, shuffled_sites(queries, np.random.default_rng(0)))
    first = first_rows(labels)
    return QuerySites(queries[first], labels, groups[first])


def _regress(
    covariance: Covariance,
    points: Floats,
    noise: Floats,
    sites: Floats,
    search: PredecessorSearch,
    jitter: Floats,
    designs: Indices,
    part: slice,
) -> tuple[Indices, Floats, Floats]:
    parents = search.query(part, _N_PARENTS)
    own = designs[part]
    if search.follows_terms and designs.shape[1]:
        # A parent that shares one term says little of it, unless its other terms are known too.
        support = designs[parents[:, :_N_SUPPORTED], :_N_SUPPORTING]
        support[parents[:, :_N_SUPPORTED] < 0] = -1
        own = without_repeats(np.hstack([own, support.reshape(len(own), -1)]))
    rows = padding_last(np.hstack([own, np.where(parents < 0, -1, parents + len(points))]))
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

    A site's parents are its nearest predecessors in its group. Groups are independent.
    """

    parents: Indices
    weights: Floats
    innovation: Floats
    sites: QuerySites

    @classmethod
    def from_designs(
        cls,
        covariance: Covariance,
        points: Floats,
        noise: Floats,
        sites: QuerySites,
        designs: Indices,
        variance: Floats,
        runner: Runner,
    ) -> "SequentialCorrelation":
        """Condition each site on its parents and its design, which leaves it `variance` alone."""
        search = PredecessorSearch(sites.points, covariance, sites.starts)
        shared = (covariance, points, noise, sites.points, search, _RELATIVE_JITTER * variance)
        size = designs.shape[1] + _N_PARENTS + search.follows_terms * _N_SUPPORTED * _N_SUPPORTING
        cost = search.cost + covariance.cost(size)
        tasks = [(*shared, designs, part) for part in batches(len(designs), cost)]
        parents, weights, innovation = runner.concatenate(_regress, tasks, "Linking rows")
        return cls(parents, weights, innovation, sites)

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
        """Return the errors' standard deviations: exact in small groups, else within about 2%.

        In each round every innovation enters one probe, with a random sign. Only innovations
        that share a probe disturb the sum of squares, and the rounds average that out.
        """
        n_sites = len(self.innovation)
        rng = np.random.default_rng(0)
        ranks = np.arange(n_sites) - self.sites.starts
        n_ranks = ranks.max() + 1
        n_rounds = 1 if n_ranks <= _N_PROBES else _N_ROUNDS
        variance = np.zeros(n_sites)
        probes = np.empty((n_sites, _COLUMNS_AT_ONCE))
        for _ in range(n_rounds):
            signed = self.innovation * rng.choice([-1, 1], n_ranks)[ranks]
            assigned = rng.permutation(n_ranks)[ranks] % (_N_PROBES // n_rounds)
            lot, column = np.divmod(assigned, _COLUMNS_AT_ONCE)
            for index in range(lot.max() + 1):
                rows = np.flatnonzero(lot == index)
                probes.fill(0)
                probes[rows, column[rows]] = signed[rows]
                self._propagate_padded(probes)
                variance += np.einsum("ij,ij->i", probes, probes)
        return np.sqrt(variance / n_rounds)

    def covariance(self) -> tuple[Floats, Blocks]:
        matrix = mirror_lower(self._propagate(self._propagate(np.diag(self.innovation**2)).T))
        labels = self.sites.labels
        blocks = (
            (part, matrix[labels[part]][:, labels[: part.stop]]) for part in row_blocks(len(labels))
        )
        return np.sqrt(np.diag(matrix))[labels], blocks

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        draws = standard_normal(rng, (len(self.innovation), n_samples))
        draws *= self.innovation[:, None]
        self._propagate(draws)
        draws /= self._std()[:, None]
        return draws, self.sites.labels

    def sum_variances(self, coefficients: Floats) -> Floats:
        """Do as `Correlation.sum_variances`, by finding how much each innovation adds to a sum."""
        effects = sums_by_label(self.sites.labels, coefficients) / self._std()[:, None]
        for part in batches(len(effects), _N_PARENTS * effects.shape[1])[::-1]:
            propagate_back(self.parents[part], self.weights[part], part.start, effects)
        return sums_by_label(self.sites.groups, (self.innovation[:, None] * effects) ** 2)


class SequentialErrors(ABC):
    """Errors that are linked only once the question, and so its groups of rows, is known."""

    queries: Floats

    @abstractmethod
    def _link(self, sites: QuerySites) -> SequentialCorrelation: ...

    def covariance(self) -> tuple[Floats, Blocks]:
        return self._link(distinct_sites(self.queries)).covariance()

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        return self._link(distinct_sites(self.queries)).sample(n_samples, rng)

    def sum_variances(self, groups: Indices, coefficients: Floats) -> Floats:
        return self._link(distinct_sites(self.queries, groups)).sum_variances(coefficients)


@dataclass(frozen=True)
class PriorErrors(SequentialErrors):
    """The errors of a field of which nothing has been seen."""

    prior: Covariance
    queries: Floats
    runner: Runner

    def _link(self, sites: QuerySites) -> SequentialCorrelation:
        no_designs = np.empty((len(sites.points), 0), dtype=np.intp)
        variance = self.prior.variance(sites.points)
        return SequentialCorrelation.from_designs(
            self.prior, sites.points[:0], np.empty(0), sites, no_designs, variance, self.runner
        )
