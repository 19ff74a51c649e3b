"""Kriging from every point under a tapered covariance, with one sparse factorisation.

A taper T cuts off the dependence over long distances. Inducing points give it back: with U the
points' whitened covariances with those, the covariance is UU' + R, and only the rest is tapered:
R = (K - UU') * T + noise (Sang and Huang, 2012). Without inducing points U has no columns.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from sklgp._core.covariance import Covariance, noise_floor
from sklgp._core.pairs import subtract_products
from sklgp._core.typing import Floats
from sklgp._covariance.sparse_pairs import TaperedPoints, covariances_on
from sklgp._predictive.correlation import Blocks
from sklgp._predictive.covariance_sum import row_blocks
from sklgp._utils.linalg import jittered_cholesky, reduce_rows, solve_lower
from sklgp._utils.parallel import Runner, batches, stop_if_cancelled
from sklgp._utils.validation import check_output_size

from .exact import ExactSolver
from .solver import less_trend
from .sparse_cholesky import SparsePlan
from .trend import in_chunks


class SparseKriging(ExactSolver):
    """The exact posterior under that covariance. `log_determinant` is the covariance's."""

    def __init__(
        self,
        covariance: Covariance,
        tapered: TaperedPoints,
        values: Floats,
        noise: Floats,
        inducing: Floats,
    ) -> None:
        points = tapered.points
        noise = np.maximum(noise, noise_floor(covariance.variance(points)))
        super().__init__(covariance, points, values, noise)
        check_output_size(
            f"{len(inducing):,} inducing points for {len(points):,} rows",
            3 * len(points) * len(inducing),
            "Lower n_inducing.",
        )
        self.tapered = tapered
        self._inducing = inducing
        lower = tapered.lower()
        plan = SparsePlan.of(lower, tapered.footprints.places)
        self._n_linked = 2 * lower.nnz / len(points)
        self._path_cost = plan.tree.path_cost()
        self._diagonal = lower.indptr[1:] - 1
        if len(inducing):
            among = covariance.cross(inducing, inducing)
            # The floor keeps what the inducing points leave positive definite, despite rounding.
            among[np.diag_indices(len(among))] += noise_floor(covariance.variance(inducing))
            self._inducing_factor = jittered_cholesky(among)[0]
        self._features = self._features_at(points)
        rest = self._rest(lower, self._features)
        rest[self._diagonal] += noise
        self.factor = plan.factorize(rest)
        self._condition()

    def _features_at(self, points: Floats) -> Floats:
        """Return U's rows for any points."""
        rank = len(self._inducing)
        out = np.empty((len(points), rank))
        for part in batches(len(points), rank * (rank / 10 + 100)) if rank else []:
            stop_if_cancelled()
            cross = self.covariance.cross(points[part], self._inducing)
            out[part] = solve_lower(self._inducing_factor, cross.T).T
        return out

    def _rest(
        self, pattern: sparse.csr_array, features: Floats, queries: Floats | None = None
    ) -> Floats:
        """Return R without the noise, in a pattern's places."""
        rest = covariances_on(pattern, self.covariance, self.points, queries)
        subtract_products(pattern, features, self._features, rest)
        rest *= pattern.data
        return rest

    def _condition(self) -> None:
        """Solve for the weights on U's columns, and then for what they leave."""
        rank = len(self._inducing)
        residuals = self.factor.whiten(self.values)
        self.log_determinant = self.factor.log_determinant()
        self._weights = np.empty((0, self.values.shape[1]))
        self._inner_factor = np.empty((0, 0))
        self._solved_features = self._features
        if rank:
            whitened = self.factor.whiten(self._features)
            inner = np.eye(rank)
            for part in batches(len(whitened), rank**2 / 20):
                inner += whitened[part].T @ whitened[part]
            self._inner_factor = jittered_cholesky(inner)[0]
            self._weights = linalg.cho_solve((self._inner_factor, True), whitened.T @ residuals)
            residuals -= whitened @ self._weights
            self.log_determinant += 2 * np.log(np.diag(self._inner_factor)).sum()
            self._solved_features = self.factor.finish_solve(whitened)
        self._reduced = reduce_rows([*in_chunks(residuals), self._weights])
        self.dual = self.factor.finish_solve(residuals)

    @property
    def cost(self) -> float:
        rank = len(self._inducing)
        return 1e4 + self._n_linked * (500 + rank) + (self._path_cost + rank**2) / 10

    def _cross(self, queries: Floats) -> tuple[Floats, sparse.csr_array]:
        """Return the queries' rows of U and of R."""
        features = self._features_at(queries)
        rest = self.tapered.across(queries)
        rest.data = self._rest(rest, features, queries)
        return features, rest

    def _loadings(self, rows: Floats) -> Floats:
        """Return how the doubt about the weights enters, given rows of weights on them."""
        return solve_lower(self._inner_factor, rows.T).T if len(self._inducing) else rows

    def predict(self, queries: Floats, with_variance: bool = True) -> tuple[Floats, Floats]:
        features, rest = self._cross(queries)
        means = features @ self._weights + rest @ self.dual
        if not with_variance:
            return means, np.zeros(len(queries))
        loadings = self._loadings(features - rest @ self._solved_features)
        left = self.covariance.variance(queries) - np.einsum("ij,ij->i", features, features)
        left -= self.factor.quadratic_forms(rest)
        return means, np.maximum(left, 0) + np.einsum("ij,ij->i", loadings, loadings)

    def error_covariance(self, queries: Floats) -> tuple[Floats, Blocks]:
        features, rest = self._cross(queries)
        loadings = self._loadings(features - rest @ self._solved_features)
        footprints = self.tapered.tapering.footprints(queries)
        lower = np.zeros((len(queries), len(queries)))
        for part in row_blocks(len(queries), len(self._inducing) + 1000):
            stop_if_cancelled()
            earlier = slice(part.stop)
            block = self.covariance.cross(queries[part], queries[earlier])
            block -= features[part] @ features[earlier].T
            rows, columns = np.mgrid[part, earlier].reshape(2, -1)
            tapers = self.tapered.tapering(footprints.take(rows), footprints.take(columns))
            lower[part, earlier] = block * tapers.reshape(block.shape)
            lower[part, earlier] += loadings[part] @ loadings[earlier].T
        for reached, whitened in self.factor.whiten_sparse(rest):
            lower[np.ix_(reached, reached)] -= whitened @ whitened.T
        variances = np.maximum(lower.diagonal(), 0) + noise_floor(self.covariance.variance(queries))
        np.fill_diagonal(lower, variances)
        parts = row_blocks(len(queries), len(self._inducing) + 1000)
        return np.sqrt(variances), ((part, lower[part, : part.stop]) for part in parts)

    def precision_diagonal(self) -> Floats:
        """Return the diagonal of K's inverse."""
        diagonal = self.factor.inverse_on_pattern()[self._diagonal]
        for part in batches(len(diagonal), len(self._inducing) ** 2 / 10):
            loadings = self._loadings(self._solved_features[part])
            diagonal[part] -= np.einsum("ij,ij->i", loadings, loadings)
        # No point is less sure, given the others, than it is alone.
        return np.maximum(diagonal, 1 / (self.covariance.variance(self.points) + self.noise))

    def whitened(self, runner: Runner) -> Iterator[Floats]:
        yield self._reduced

    def subtract_trend(self, coefficients: Floats) -> None:
        super().subtract_trend(coefficients)
        self._weights = less_trend(self._weights, coefficients)
        self._reduced = less_trend(self._reduced, coefficients)
