"""A field's inverse covariance Q and its kriging weights, for columns too many to hold densely."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from sklgp._core.covariance import Covariance, noise_floor
from sklgp._core.typing import Floats, Indices
from sklgp._utils.linalg import solve_lower
from sklgp._utils.parallel import Runner, batches

from .dense import DenseKriging
from .neighbors import NeighborKriging

# An array, or a sparse one in rows.
Matrix: TypeAlias = Floats | sparse.csr_array

# The usual size of a Vecchia conditioning set. The work on sparse columns grows with its square.
_N_GIVEN = 24


def as_dense(matrix: Matrix) -> Floats:
    """Return a matrix as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


class Whitened(NamedTuple):
    """Some rows of W times the columns, where Q = W'W, and their share of ``-log(det(W))``."""

    columns: Matrix
    log_std: float

    @classmethod
    def join(cls, parts: Sequence["Whitened"]) -> "Whitened":
        """Return one part's rows after another's."""
        chunks, logs = zip(*parts, strict=True)
        return cls(chunks[0] if len(chunks) == 1 else sparse.vstack(chunks, "csr"), sum(logs))


class DensePrecision:
    """Exact, from one factorisation."""

    def __init__(self, solver: DenseKriging) -> None:
        self.solver = solver
        self.cost = 2 * solver.cost

    def whitened(self, columns: Matrix, runner: Runner) -> Iterator[Whitened]:
        """Yield the whitened columns, in chunks of rows."""
        factor = self.solver.factor
        yield Whitened(solve_lower(factor, as_dense(columns)), np.log(np.diag(factor)).sum())

    def solve(self, columns: Floats) -> Floats:
        """Return Q times some columns."""
        factor = self.solver.factor
        return solve_lower(factor, solve_lower(factor, columns), transposed=True)

    def weights(self, queries: Floats) -> tuple[Matrix, Floats]:
        """Return each query's weights on the points, and its noise-free variance."""
        solver = self.solver
        whitened = solver.whiten(solver.covariance.cross(queries, solver.points))
        explained = np.einsum("ij,ij->j", whitened, whitened)
        variances = np.maximum(solver.covariance.variance(queries) - explained, 0)
        return solve_lower(solver.factor, whitened, transposed=True).T, variances


class NeighborPrecision:
    """Vecchia's, for points in random order. Its methods are those of `DensePrecision`."""

    def __init__(self, solver: NeighborKriging) -> None:
        self.solver = solver
        self.cost = solver.cost

    def _weights(self, queries: Floats, neighbors: Indices) -> tuple[sparse.csr_array, Floats]:
        weights, variances = self.solver.weights(queries, neighbors)
        is_used = neighbors >= 0
        edges = np.append(0, np.cumsum(is_used.sum(axis=1)))
        shape = (len(queries), len(self.solver.points))
        return sparse.csr_array((weights[is_used], neighbors[is_used], edges), shape), variances

    def _whiten(self, columns: Matrix, part: slice) -> Whitened:
        solver = self.solver
        points = solver.points[part]
        before = np.arange(part.start, part.stop)
        neighbors = solver.search.query(points, solver.n_neighbors, before)
        weights, field = self._weights(points, neighbors)
        floor = noise_floor(solver.covariance.variance(points))
        std = np.sqrt(field + np.maximum(solver.noise[part], floor))
        errors = sparse.diags_array(1 / std) @ (columns[part] - weights @ columns)
        return Whitened(errors, np.log(std).sum())

    def whitened(self, columns: Matrix, runner: Runner) -> Iterator[Whitened]:
        tasks = [(columns, part) for part in batches(len(self.solver.points), self.cost)]
        return runner.local.stream(self._whiten, tasks, "Whitening")

    def weights(self, queries: Floats) -> tuple[Matrix, Floats]:
        return self._weights(queries, self.solver.neighbors(queries))


Precision = DensePrecision | NeighborPrecision


def precision_of(
    covariance: Covariance,
    points: Floats,
    noise: Floats,
    is_exact: bool,
    n_neighbors: int = _N_GIVEN,
) -> Precision:
    """Return the precision of a field with noise, at points in random order."""
    system = (covariance, points, np.empty((len(points), 0)), noise)
    if is_exact:
        return DensePrecision(DenseKriging(*system))
    return NeighborPrecision(NeighborKriging(*system, n_neighbors))


def whitening(precision: Precision, runner: Runner) -> Whitened:
    """Return W itself."""
    identity = sparse.eye_array(len(precision.solver.points), format="csr")
    return Whitened.join(list(precision.whitened(identity, runner)))
