"""Training rows as the experts see them, singly or pooled by site."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import first_rows, pool, pooling_weights


class Table(NamedTuple):
    """Where rows lie, the terms of their linear mean, and their noise.

    Relative to the field's variance, a row's noise is `known_noise` plus `shares` times the
    candidate's noise ratio.
    """

    points: Floats
    terms: Floats
    known_noise: Floats
    shares: Floats

    def take(self, rows: Indices | slice) -> "Table":
        """Return some of the rows."""
        if isinstance(rows, slice):
            return Table(*(column[rows] for column in self))
        return Table(*(column.take(rows, axis=0) for column in self))

    @classmethod
    def join(cls, tables: Sequence["Table"]) -> "Table":
        return cls(*map(np.concatenate, zip(*tables, strict=True)))

    def noise(self, ratio: float | Floats) -> Floats:
        return self.known_noise + self.shares * ratio


class Pooled(NamedTuple):
    """Each site's mean, and how its replicates differ from that.

    `contrasts` has a row for each of the rows in `repeated`: its targets and then its terms, less
    their site's, in units of its noise.
    """

    table: Table
    targets: Floats
    repeated: Indices
    contrasts: Floats


def pool_sites(rows: Table, targets: Floats, sites: Indices, noise_ratio: float) -> Pooled:
    """Average the rows of each site, by their precision under this noise ratio."""
    n_targets = targets.shape[1]
    first = first_rows(sites)
    if len(first) == len(sites):
        no_contrasts = np.empty((0, n_targets + rows.terms.shape[1]))
        return Pooled(rows.take(first), targets.take(first, axis=0), first[:0], no_contrasts)
    values = np.hstack([targets, rows.terms])
    noise = rows.noise(noise_ratio)
    weights = pooling_weights(sites, noise)
    means = pool(sites, values, weights)
    table = Table(
        rows.points[first],
        means[:, n_targets:],
        np.bincount(sites, weights**2 * rows.known_noise),
        np.bincount(sites, weights**2),
    )
    repeated = np.flatnonzero(np.bincount(sites)[sites] > 1)
    std = np.sqrt(np.maximum(noise[repeated], RELATIVE_NOISE_FLOOR))
    contrasts = (values[repeated] - means[sites[repeated]]) / std[:, None]
    return Pooled(table, means[:, :n_targets], repeated, contrasts)


class Replicates(NamedTuple):
    """The scatter of rows about their sites' means, and its degrees of freedom.

    `root`' `root` is the scatter in units of the noise, which was `known_noise` plus `noise_ratio`.
    """

    root: Floats
    degrees: int
    known_noise: float
    noise_ratio: float

    def whitened(self, ratio: float) -> Floats:
        before, after = np.maximum(
            self.known_noise + np.array([self.noise_ratio, ratio]), RELATIVE_NOISE_FLOOR
        )
        return self.root * np.sqrt(before / after)


class Scatter:
    """What the slopes leave of the differences between replicates, site by site."""

    def __init__(
        self, pooled: Pooled, sites: Indices, coefficients: Floats, noise_ratio: float
    ) -> None:
        n_sites, n_targets = pooled.targets.shape
        errors = pooled.contrasts[:, :n_targets] - pooled.contrasts[:, n_targets:] @ coefficients
        self._counts = np.bincount(sites) - 1
        self._noise_ratio = noise_ratio
        self._known_noise = pooled.table.known_noise / pooled.table.shares
        self._products = np.zeros((n_sites if len(errors) else 0, n_targets, n_targets))
        np.add.at(self._products, sites[pooled.repeated], errors[:, :, None] * errors[:, None])

    def within(self, sites: Indices) -> Replicates | None:
        """Return the scatter at these sites, if they have any replicates."""
        counts = self._counts[sites]
        if not counts.any():
            return None
        values, vectors = np.linalg.eigh(self._products[sites].sum(axis=0))
        known_noise = float(np.average(self._known_noise[sites], weights=counts))
        root = (vectors * np.sqrt(np.maximum(values, 0))).T
        return Replicates(root, int(counts.sum()), known_noise, self._noise_ratio)
