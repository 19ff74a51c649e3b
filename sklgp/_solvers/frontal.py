"""The posterior of a regression on many features, few of which overlap.

The products of the features and the target are one sparse matrix. With the prior's precisions on
its diagonal it is R'R, and the coefficients' covariance is the inverse of that, without the target.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from sklgp._core.frontal import Frontal
from sklgp._core.typing import Floats, Indices
from sklgp._utils.parallel import stop_if_cancelled


@dataclass(frozen=True)
class FrontalFactor:
    """R by panels. Each has its variables, the pivots first and the target last, and their rows.

    `remainder` is the squared error that the features leave, with the prior's penalty.
    """

    size: int
    panels: list[tuple[Indices, Floats]]
    remainder: float

    @classmethod
    def of(cls, products: sparse.csr_array, precisions: Floats) -> "FrontalFactor":
        """Factorise an upper triangle. A feature of infinite precision has the coefficient 0."""
        frontal = Frontal(products)
        panels = frontal.panels(np.append(precisions, 0))
        if panels is None:
            raise np.linalg.LinAlgError("The features' sums are not positive definite.")
        return cls(len(precisions), panels, frontal.remainder)

    def _substitute_back(self, columns: Floats) -> Floats:
        for members, rows in reversed(self.panels):
            stop_if_cancelled()
            pivots, others = np.split(members, [len(rows)])
            known = columns[pivots] - rows[:, len(rows) :] @ columns[others]
            columns[pivots] = linalg.lapack.dtrtrs(rows[:, : len(rows)], known)[0]
        return columns[:-1]

    def mean(self) -> Floats:
        """Return the coefficients."""
        return self._substitute_back(-np.eye(self.size + 1, 1, -self.size))[:, 0]

    def draw(self, n_samples: int, rng: np.random.Generator) -> Floats:
        """Return their errors under unit noise, with shape (features, n_samples)."""
        columns = np.zeros((self.size + 1, n_samples))
        for members, rows in self.panels:
            columns[members[: len(rows)]] = rng.standard_normal((len(rows), n_samples))
        return self._substitute_back(columns)

    def loadings(self, features: sparse.csr_array) -> Floats:
        """Return rows whose inner products are the covariances of some rows of features."""
        columns = np.zeros((self.size + 1, features.shape[0]))
        columns[:-1] = features.T.toarray()
        solved = [columns[:0]]
        for members, rows in self.panels:
            stop_if_cancelled()
            pivots, others = np.split(members, [len(rows)])
            solved.append(linalg.lapack.dtrtrs(rows[:, : len(rows)], columns[pivots], trans=1)[0])
            columns[others] -= rows[:, len(rows) :].T @ solved[-1]
        return np.concatenate(solved).T

    def add_covariance(self, pattern: sparse.csr_array, scale: float) -> None:
        """Add a multiple of the covariance to the entries of a matrix shaped like the products.

        A front's covariance follows from the next one's (Takahashi, Fagan and Chin, 1973).
        """
        later = np.empty(0, dtype=np.intp)
        covariance = np.empty((0, 0))
        places = np.full(self.size + 1, -1)
        for members, rows in reversed(self.panels):
            stop_if_cancelled()
            pivots, others = np.split(members[:-1], [len(rows)])
            held = later.searchsorted(others)
            among_others = covariance[np.ix_(held, held)]
            inverse = linalg.lapack.dtrtri(rows[:, : len(rows)])[0]
            weights = inverse @ rows[:, len(rows) : -1]
            across = -weights @ among_others
            own = inverse @ inverse.T - across @ weights.T
            covariance = np.block([[own, across], [across.T, among_others]])
            later = members[:-1]

            places[later] = np.arange(len(later))
            lengths = pattern.indptr[pivots + 1] - pattern.indptr[pivots]
            owners = np.repeat(np.arange(len(pivots)), lengths)
            entries = (
                np.arange(len(owners)) + (pattern.indptr[pivots + 1] - lengths.cumsum())[owners]
            )
            columns = places[pattern.indices[entries]]
            pattern.data[entries] += scale * covariance[owners, columns] * (columns >= 0)
            places[later] = -1
