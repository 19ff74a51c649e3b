"""Errors that are sparse features times uncertain coefficients."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from sklgp._core.typing import Floats
from sklgp._utils.parallel import batches

from .covariance_sum import row_blocks
from .group_sums import GroupSums
from .joint import Total

# A batch of draws or of groups holds so many coefficients, which take 80 MB.
_NUMBERS_AT_ONCE = 10**7


class Coefficients(Protocol):
    """The errors of some coefficients."""

    def draw(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return draws, with shape (features, n_samples)."""

    def loadings(self, features: sparse.csr_array) -> Any:
        """Return rows, dense or sparse, whose inner products are those rows' covariances."""


@dataclass(frozen=True)
class UnitCoefficients:
    """So many independent ones, of unit variance."""

    size: int

    def draw(self, n_samples: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((self.size, n_samples))

    def loadings(self, features: sparse.csr_array) -> sparse.csr_array:
        return features


@dataclass(frozen=True)
class FeatureErrors:
    """A part of one target's errors."""

    features: sparse.csr_array
    coefficients: Coefficients

    def _batches(self, count: int, cost: float = 1) -> list[slice]:
        return batches(count, cost, max(_NUMBERS_AT_ONCE // max(self.features.shape[1], 1), 1))

    def add_covariance(self, total: Total) -> None:
        if isinstance(total, GroupSums):
            present, summing = total.summing()
            sums = summing @ self.features
            for part in self._batches(len(present)):
                loadings = self.coefficients.loadings(sums[part])
                total.add_to_groups(present[part], (loadings * loadings).sum(axis=1)[:, None])
            return
        rows = np.arange(self.features.shape[0])
        found = [
            self.coefficients.loadings(self.features[part]) for part in self._batches(len(rows))
        ]
        if isinstance(found[0], np.ndarray):
            total.add_low_rank(np.concatenate(found), 1.0)
            return
        loadings = sparse.vstack(found, "csr")
        for part in row_blocks(len(rows)):
            block = (loadings[part] @ loadings[: part.stop].T).toarray()
            total.add_between(rows[part], rows[: part.stop], block)

    def add_draws(self, out: Floats, rng: np.random.Generator) -> None:
        for part in self._batches(out.shape[2], 5 * self.features.nnz):
            out[:, 0, part] += self.features @ self.coefficients.draw(part.stop - part.start, rng)
