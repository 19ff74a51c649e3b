"""The posterior of y = F b + Z u + r, where b has a flat prior and u a normal one.

Q is the precision of r, and P is Q with F projected out. With A = Z'PZ and a prior covariance K, u
has the covariance S = (K^-1 + A)^-1 and the mean S Z'Py. Given u, b is a least squares estimate.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from sklgp._core.typing import Floats
from sklgp._solvers.precision import Matrix, Whitened, as_dense
from sklgp._solvers.trend import COLLINEAR
from sklgp._utils.linalg import jittered_cholesky, solve_lower
from sklgp._utils.parallel import batches, stop_if_cancelled

# Where S is too large to hold, so many draws stand for it. A std is then good to 4%.
_N_DRAWS = 256


class Gram(NamedTuple):
    """The inner products under Q of y, the `n_terms` columns of F, and then those of Z."""

    matrix: Matrix
    n_terms: int
    log_std: float

    @classmethod
    def of(cls, chunks: Iterable[Whitened], n_terms: int, intercept_std: float = np.inf) -> "Gram":
        matrix = None
        total = 0.0
        for columns, log_std in chunks:
            stop_if_cancelled()
            matrix = columns.T @ columns if matrix is None else matrix + columns.T @ columns
            total += log_std
        assert matrix is not None
        if np.isfinite(intercept_std):
            matrix = matrix + sparse.coo_array(([intercept_std**-2], ([1], [1])), matrix.shape)
        return cls(sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix, n_terms, total)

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
    def sparse(cls, gram: Gram, prior_whitenings: Sequence[Matrix]) -> "Coefficients":
        """Solve for the mean exactly, and draw the errors. K^-1 is W'W, for each block's W."""
        _, cross = trend = gram.trend()
        matrix = sparse.csr_array(gram.without_terms())
        whitening = sparse.block_diag(prior_whitenings, format="csr")
        border = sparse.csr_array(cross[:, 1:])
        precision = sparse.block_array(
            [
                [matrix[1:, 1:] + whitening.T @ whitening, border.T],
                [border, sparse.eye_array(len(cross))],
            ],
            format="csc",
        )
        # With no pivoting, the factors of a symmetric matrix are L and D L'.
        factors = splu(precision, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        n_effects = whitening.shape[1]
        mean = factors.solve(np.append(as_dense(matrix[[0], 1:]), cross[:, 0]))[:n_effects]
        lower = factors.L @ sparse.diags_array(np.sqrt(np.abs(factors.U.diagonal()) / _N_DRAWS))
        rng = np.random.default_rng(0)
        root = np.empty((n_effects, _N_DRAWS))
        for part in batches(_N_DRAWS, 30 * lower.nnz):
            stop_if_cancelled()
            signs = rng.choice([-1.0, 1.0], (lower.shape[1], part.stop - part.start))
            root[:, part] = factors.solve((lower @ signs)[factors.perm_r])[:n_effects]
        return cls._given_effects(trend, mean, root, np.nan)
