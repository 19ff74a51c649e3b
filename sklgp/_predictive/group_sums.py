"""The variances of weighted sums over groups of rows, with no matrix over the rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sklgp._core.typing import Floats, Indices
from sklgp._data.labels import sums_by_label
from sklgp._utils.parallel import stop_if_cancelled

from .correlation import Correlation


@dataclass(frozen=True)
class GroupSums:
    """Takes the place of a `CovarianceSum`, and keeps only one variance per group and target.

    A row counts toward the sum of its group, times its entry of `coefficients` for each target.
    """

    variances: Floats
    groups: Indices
    coefficients: Floats
    weight: Floats | float = 1.0

    @classmethod
    def zeros(cls, groups: Indices, coefficients: Floats) -> "GroupSums":
        return cls(np.zeros((groups.max() + 1, coefficients.shape[1])), groups, coefficients)

    def on_rows(self, rows: Indices) -> "GroupSums":
        return replace(self, groups=self.groups[rows], coefficients=self.coefficients[rows])

    def on_targets(self, targets: slice) -> "GroupSums":
        coefficients = self.coefficients[:, targets]
        return replace(self, variances=self.variances[:, targets], coefficients=coefficients)

    def scaled(self, factors: Floats) -> "GroupSums":
        return replace(self, coefficients=self.coefficients * factors[:, None])

    def weighted(self, weight: Floats | float) -> "GroupSums":
        return replace(self, weight=self.weight * weight)

    def summing(self) -> tuple[Indices, sparse.csr_array]:
        """Return the groups that have rows here, and the matrix of one target's sums."""
        present, groups = np.unique(self.groups, return_inverse=True)
        return present, sparse.csr_array(
            (self.coefficients[:, 0], (groups, np.arange(len(groups))))
        )

    def add_to_groups(self, groups: Indices, variances: Floats) -> None:
        stop_if_cancelled()
        np.add.at(self.variances, groups, self.weight * variances)

    def add_diagonal(self, variances: Floats) -> None:
        self.add_to_groups(self.groups, self.coefficients**2 * variances)

    def add_correlated(self, spread: Floats, correlation: Correlation) -> None:
        present, groups = np.unique(self.groups, return_inverse=True)
        scales = np.atleast_3d(spread) * self.coefficients[..., None]
        found = correlation.sum_variances(groups, scales.reshape(len(groups), -1))
        self.add_to_groups(present, found.reshape(len(present), *scales.shape[1:]).sum(axis=2))

    def add_low_rank(self, loadings: Floats, std: Floats | float) -> None:
        present, groups = np.unique(self.groups, return_inverse=True)
        squares = [
            (sums_by_label(groups, loadings, scale) ** 2).sum(axis=1)
            for scale in (self.coefficients * std).T
        ]
        self.add_to_groups(present, np.column_stack(squares))

    def add_features(
        self, tiles: Iterable[tuple[Indices, Indices, Floats]], root: Floats | sparse.csr_array
    ) -> None:
        """Add one target's errors, which are sparse features times `root` times standard normals.

        A tile holds some rows, the features that reach them, and a block of (features, rows).
        """
        present, groups = np.unique(self.groups, return_inverse=True)
        entries = []
        for rows, active, block in tiles:
            met, labels = np.unique(groups[rows], return_inverse=True)
            sums = sums_by_label(labels, block.T, self.coefficients[rows, 0])
            entries.append((sums.ravel(), np.repeat(met, len(active)), np.tile(active, len(met))))
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        features = sparse.csr_array((values, tuple(places)), shape=(len(present), root.shape[0]))
        loadings = features @ root
        self.add_to_groups(present, (loadings * loadings).sum(axis=1).reshape(-1, 1))
