import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import splu
from sklearn.gaussian_process.kernels import Matern

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._solvers.sparse_cholesky import SparsePlan
from sklgp._utils import validation
from sklgp.kernels import Taper


def layouts():
    rng = np.random.default_rng(0)
    grid = np.indices((30, 30)).reshape(2, -1).T / 30
    apart = np.vstack([rng.random((300, 2)), 5 + rng.random((300, 2))])
    return {
        "line": (rng.random((700, 1)), 0.02),
        "plane": (rng.random((900, 2)), 0.1),
        "cube": (rng.random((800, 3)), 0.2),
        "grid": (grid, 0.1),
        "apart": (apart, 0.15),
        "unlinked": (rng.random((400, 2)), 1e-6),
        "full": (rng.random((300, 2)), 10.0),
        "one place": (np.zeros((200, 2)), 1.0),
        "one row": (np.zeros((1, 2)), 1.0),
    }


def factorized(points, support):
    kernel = Matern(0.3, nu=0.5) * Taper(support)
    matrix = kernel(points) + 0.1 * np.eye(len(points))
    lower = sparse.csr_array(np.tril(matrix))
    return kernel, matrix, lower, SparsePlan.of(lower, points).factorize(lower.data)


@pytest.mark.parametrize("name", layouts())
def test_the_factor_equals_dense_algebra(name, instruction_set):
    points, support = layouts()[name]
    kernel, matrix, lower, factor = factorized(points, support)
    rng = np.random.default_rng(1)
    columns = rng.standard_normal((len(points), 3))
    inverse = np.linalg.inv(matrix)
    assert_allclose(factor.log_determinant(), np.linalg.slogdet(matrix)[1], atol=1e-9)
    assert_allclose(factor.solve(columns), inverse @ columns, atol=1e-9)
    assert_allclose(factor.inverse_on_pattern(), inverse[lower.nonzero()], atol=1e-10)
    cross = kernel(points[:50] + rng.normal(0, 0.02, points[:50].shape), points)
    found = factor.quadratic_forms(sparse.csr_array(cross))
    assert_allclose(found, np.diag(cross @ inverse @ cross.T), atol=1e-10)


def test_the_factor_agrees_with_superlu():
    points = np.random.default_rng(0).random((2500, 2))
    _, matrix, _, factor = factorized(points, 0.06)
    oracle = splu(sparse.csc_array(matrix))
    assert_allclose(factor.log_determinant(), np.log(np.abs(oracle.U.diagonal())).sum())
    assert_allclose(factor.solve(points), oracle.solve(points), atol=1e-10)
    assert len(factor.panels) < matrix.size / 10


def test_an_indefinite_matrix_is_an_error():
    _, _, lower, factor = factorized(*layouts()["plane"])
    values = lower.data.copy()
    values[lower.indptr[1:] - 1] = 0.2
    with pytest.raises(IndefiniteKernelError):
        factor.plan.factorize(values)


def test_a_large_factor_is_refused_from_its_plan(monkeypatch):
    points, support = layouts()["cube"]
    lower = sparse.csr_array(np.tril(Taper(support)(points)))
    monkeypatch.setattr(validation, "MAX_OUTPUT_BYTES", 2**19)
    with pytest.raises(ValueError, match=r"sparse factor of 800 rows.*Lower n_neighbors"):
        SparsePlan.of(lower, points)
