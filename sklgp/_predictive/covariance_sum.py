"""The covariance of many rows, summed from parts in its lower triangle."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sklgp._core.dense import add_lower
from sklgp._core.typing import Floats, Indices
from sklgp._utils.linalg import mirror_lower
from sklgp._utils.parallel import batches, stop_if_cancelled

if TYPE_CHECKING:
    from .correlation import Correlation

# So many rows of a covariance stay in cache between being made and being added.
_BLOCK_ROWS = 128


def row_blocks(n_rows: int, cost_per_entry: float = 1) -> list[slice]:
    """Split the rows of a covariance into the blocks that are made one at a time."""
    return batches(n_rows, n_rows * cost_per_entry / 20, _BLOCK_ROWS)


@dataclass(frozen=True)
class CovarianceSum:
    """A view of one matrix per target, through which a part adds its own covariance.

    The part's rows stand at `rows` of the matrices, which ascend. All that it adds is multiplied
    by `weight`, which may have an entry for each target. Its errors are multiplied by each row's
    entry of `factors`.
    """

    matrices: Floats
    rows: Indices
    factors: Floats
    weight: Floats | float = 1.0

    @classmethod
    def zeros(cls, n_rows: int, n_targets: int) -> "CovarianceSum":
        return cls(np.zeros((n_targets, n_rows, n_rows)), np.arange(n_rows), np.ones(n_rows))

    def on_rows(self, rows: Indices) -> "CovarianceSum":
        return replace(self, rows=self.rows[rows], factors=self.factors[rows])

    def scaled(self, factors: Floats) -> "CovarianceSum":
        return replace(self, factors=self.factors * factors)

    def on_targets(self, targets: slice) -> "CovarianceSum":
        return replace(self, matrices=self.matrices[targets])

    def weighted(self, weight: Floats | float) -> "CovarianceSum":
        return replace(self, weight=self.weight * weight)

    def _add_block(self, first: int, block: Floats, scales: Floats) -> None:
        """Add the rows from `first` on of the covariance of some variables, up to the diagonal.

        A target's error is the variable times ``scales[row, target]``. With a third axis in
        `scales`, it is a sum over that many independent copies of the variables.
        """
        stop_if_cancelled()
        block = np.ascontiguousarray(block)
        scales = (
            np.sqrt(np.reshape(self.weight, (-1, 1))) * np.atleast_3d(scales)[: first + len(block)]
        )
        scales = scales * self.factors[: len(scales), None, None]
        by_target = np.ascontiguousarray(scales.transpose(1, 2, 0))
        for target, matrix in enumerate(self.matrices):
            for scale in by_target[target if len(by_target) > 1 else 0]:
                add_lower(matrix, self.rows, first, block, scale)

    def add_diagonal(self, variances: Floats) -> None:
        """Add variances, of shape (rows, targets) or (rows, 1)."""
        self.matrices[:, self.rows, self.rows] += (self.weight * variances).T * self.factors**2

    def add_correlated(self, spread: Floats, correlation: "Correlation") -> None:
        """Add errors with this correlation, and a spread as `Correlated` has."""
        std, blocks = correlation.covariance()
        scales = np.atleast_3d(spread) / std[:, None, None]
        for part, block in blocks:
            self._add_block(part.start, block, scales)

    def add_low_rank(self, loadings: Floats, std: Floats | float) -> None:
        """Add ``loadings @ loadings.T``, times each target's `std` squared."""
        n_rows, rank = loadings.shape
        scales = np.ones((n_rows, 1)) * std
        for part in row_blocks(n_rows, rank) if rank else []:
            self._add_block(part.start, loadings[part] @ loadings[: part.stop].T, scales)

    def add_between(self, left: Indices, right: Indices, block: Floats) -> None:
        """Add the covariance between any two lists of rows. Its mirror image is not added."""
        block = self.factors[left, None] * block * self.factors[right]
        self.matrices[:, self.rows[left, None], self.rows[right]] += self.weight * block

    def finish(self) -> Floats:
        """Return the symmetric matrices, with shape (rows, rows, targets)."""
        for matrix in self.matrices:
            mirror_lower(matrix)
        return np.moveaxis(self.matrices, 0, -1)
