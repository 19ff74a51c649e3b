"""How the errors of a field move together from row to row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import first_rows, label_pairs, sums_by_label
from sklgp._utils.parallel import batches

from .covariance_sum import row_blocks

Blocks = Iterator[tuple[slice, Floats]]


class Correlation(Protocol):
    """Normal errors, one for each query row. Only their correlation matters."""

    def covariance(self) -> tuple[Floats, Blocks]:
        """Return their standard deviations, and their covariance up to its diagonal, in blocks."""

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        """Return draws of unit variance, with shape (sites, n_samples), and each row's site."""

    def sum_variances(self, groups: Indices, coefficients: Floats) -> Floats:
        """Return the variance of each group's sum of unit errors, times each column given."""


def standard_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Draw as ``rng.standard_normal`` does, in pieces that let Ctrl-C through."""
    out = np.empty(shape)
    for part in batches(out.size, 1):
        rng.standard_normal(out=out.reshape(-1)[part])
    return out


@dataclass(frozen=True)
class SameWithinSites:
    """One error for each site, independent of the others."""

    sites: Indices

    def covariance(self) -> tuple[Floats, Blocks]:
        sites = self.sites
        blocks = (
            (part, (sites[part, None] == sites[: part.stop]).astype(np.float64))
            for part in row_blocks(len(sites))
        )
        return np.ones(len(sites)), blocks

    def sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        return standard_normal(rng, (self.sites.max() + 1, n_samples)), self.sites

    def sum_variances(self, groups: Indices, coefficients: Floats) -> Floats:
        pairs = label_pairs(groups, self.sites)
        return sums_by_label(groups[first_rows(pairs)], sums_by_label(pairs, coefficients) ** 2)
