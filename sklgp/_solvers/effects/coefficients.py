"""The posterior of y = F b + Z u + r, where b has a flat prior and u a normal one.

Q is the precision of r, and P is Q with F projected out. With A = Z'PZ and a prior covariance K, u
has the covariance S = (K^-1 + A)^-1 and the mean S Z'Py. Given u, b is a least squares estimate.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from sklgp._core.typing import Floats, Indices
from sklgp._solvers.precision import Matrix, Whitened, as_dense
from sklgp._solvers.trend import COLLINEAR
from sklgp._utils.conjugate_gradients import conjugate_gradients
from sklgp._utils.linalg import jittered_cholesky, solve_lower
from sklgp._utils.parallel import stop_if_cancelled

# The tolerance and the most steps of a solve. What is left of the mean's error is broad, and the
# model's own field takes it up.
_MEAN_LIMITS = (1e-7, 400)
_DRAW_LIMITS = (3e-3, 60)
_LOT_ENTRIES = 1_000_000


def _in_lots(chunks: Iterable[Whitened]) -> Iterator[Whitened]:
    """Join sparse chunks, as each addition to a Gram matrix copies all of it."""
    lot: list[Whitened] = []
    for chunk in chunks:
        lot.append(chunk)
        if sum(one.columns.size for one in lot) > _LOT_ENTRIES:
            yield Whitened.join(lot)
            lot = []
    if lot:
        yield Whitened.join(lot)


class Gram(NamedTuple):
    """The inner products under Q of y, the `n_terms` columns of F, and then those of Z.

    `probes` are random columns whose covariance is that matrix.
    """

    matrix: Matrix
    n_terms: int
    log_std: float
    probes: Floats = np.empty((0, 0))

    @classmethod
    def of(
        cls, chunks: Iterable[Whitened], n_terms: int, intercept_std: float, n_probes: int
    ) -> "Gram":
        rng = np.random.default_rng(0)
        parts: list[Any] = [0, 0.0, 0.0]
        for columns, log_std in _in_lots(chunks):
            stop_if_cancelled()
            signs = 2.0 * rng.integers(2, size=(columns.shape[0], n_probes), dtype=np.int8) - 1
            own = (columns.T @ columns, log_std, columns.T @ signs)
            parts = [part + total for part, total in zip(own, parts, strict=True)]
        matrix, total, probes = parts
        if np.isfinite(intercept_std):
            matrix = matrix + sparse.coo_array(([intercept_std**-2], ([1], [1])), matrix.shape)
            probes[1] += rng.standard_normal(n_probes) / intercept_std
        matrix = sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix
        return cls(matrix, n_terms, total, probes)

    def trend(self) -> tuple[Floats, Floats]:
        """Return T, where b given u has the covariance T T', and T' F'Q times y and then Z."""
        rows = as_dense(self.matrix[1 : 1 + self.n_terms])
        own = rows[:, 1 : 1 + self.n_terms]
        norms = np.sqrt(np.diag(own)) + 1e-300
        values, vectors = np.linalg.eigh(own / norms / norms[:, None])
        is_kept = values > COLLINEAR**2 * values.max(initial=0)
        root = vectors[:, is_kept] / np.sqrt(values[is_kept]) / norms[:, None]
        return root, root.T @ np.delete(rows, np.s_[1 : 1 + self.n_terms], axis=1)

    def without_terms(self) -> Matrix:
        kept = np.delete(np.arange(self.matrix.shape[0]), np.s_[1 : 1 + self.n_terms])
        return self.matrix[kept][:, kept]


class Coefficients(NamedTuple):
    """The mean of b and then u, and the errors of both that come from u: `root` times normals.

    Given u, b has the covariance ``trend_root @ trend_root.T``. `log_evidence` is that of y, up to
    a constant, or NaN if the solve was sparse.
    """

    mean: Floats
    root: Floats
    trend_root: Floats
    log_evidence: float

    @classmethod
    def _given_effects(
        cls, trend: tuple[Floats, Floats], mean: Floats, root: Floats, log_evidence: float
    ) -> "Coefficients":
        trend_root, cross = trend
        slopes = trend_root @ cross[:, 1:]
        terms = trend_root @ cross[:, 0] - slopes @ mean
        roots = np.vstack([-slopes @ root, root])
        return cls(np.append(terms, mean), roots, trend_root, log_evidence)

    @classmethod
    def dense(cls, gram: Gram, prior_roots: Sequence[Floats]) -> "Coefficients":
        """Solve exactly, given a lower triangular root of each block of K."""
        trend_root, cross = trend = gram.trend()
        projected = as_dense(gram.without_terms()) - cross.T @ cross
        prior = linalg.block_diag(np.empty((0, 0)), *prior_roots)
        inner = projected[1:, 1:].copy()
        stop = 0
        for own in prior_roots:
            stop_if_cancelled()
            block = slice(stop, stop := stop + len(own))
            inner[:, block] = linalg.blas.dtrmm(1, own, inner[:, block], side=True, lower=True)
            inner[block] = linalg.blas.dtrmm(1, own, inner[block], lower=True, trans_a=True)
        root = prior
        log_determinant = gram.log_std - np.linalg.slogdet(trend_root.T @ trend_root)[1] / 2
        if stop:
            factor, _ = jittered_cholesky(inner + np.eye(stop))
            root = solve_lower(factor, prior.T).T
            log_determinant += np.log(np.diag(factor)).sum()
        scores = root.T @ projected[1:, 0]
        log_evidence = (scores @ scores - projected[0, 0]) / 2 - log_determinant
        return cls._given_effects(trend, root @ scores, root, float(log_evidence))

    @classmethod
    def sparse(
        cls, gram: Gram, prior_whitenings: Sequence[Matrix], clusters: Sequence[Indices]
    ) -> "Coefficients":
        """Solve by conjugate gradients, and draw the errors: one for each of the Gram's probes.

        K^-1 is W'W, for each block's W. `clusters` split u into sets that are closely tied. A
        vector whose covariance is the precision, times S, has the covariance S.
        """
        trend_root, cross = trend = gram.trend()
        matrix = sparse.csr_array(gram.without_terms())
        whitening = sparse.block_diag(prior_whitenings, format="csr")
        precision = sparse.csr_array(matrix[1:, 1:] + whitening.T @ whitening)
        border = cross[:, 1:]
        blocks = [(rows, np.linalg.inv(precision[rows][:, rows].toarray())) for rows in clusters]

        def multiply(columns: Floats) -> Floats:
            return precision @ columns - border.T @ (border @ columns)

        products = as_dense(matrix[[0], 1:]).T - border.T @ cross[:, :1]
        mean = conjugate_gradients(multiply, blocks, products, *_MEAN_LIMITS)[:, 0]
        of_terms, probes = np.split(gram.probes[1:], [gram.n_terms])
        probes = probes - border.T @ (trend_root.T @ of_terms)
        probes += whitening.T @ np.random.default_rng(1).standard_normal(probes.shape)
        root = conjugate_gradients(multiply, blocks, probes, *_DRAW_LIMITS)
        return cls._given_effects(trend, mean, root / np.sqrt(root.shape[1]), np.nan)
