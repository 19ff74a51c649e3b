import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from sklgp._core.neighbors import Holes, KDTree

pytestmark = pytest.mark.usefixtures("instruction_set")


def brute_force(distances, k):
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.where(np.isfinite(np.take_along_axis(distances, order, 1)), order, -1)


@pytest.mark.parametrize("n_dims", [1, 2, 3, 8, 20])
@pytest.mark.parametrize(("n_points", "k"), [(1, 1), (33, 33), (65, 7), (5000, 1), (5000, 300)])
def test_equals_scipy(n_points, k, n_dims):
    rng = np.random.default_rng(0)
    points, queries = rng.standard_normal((n_points, n_dims)), rng.normal(0, 2, (50, n_dims))
    expected = cKDTree(points).query(queries, k)[1].reshape(50, k)
    assert_array_equal(KDTree(points).query(queries, k), expected)


def test_only_earlier_rows():
    points = np.random.default_rng(0).random((700, 2))
    distances = cdist(points, points)
    distances[np.triu_indices(700)] = np.inf
    found = KDTree(points).query(points, 12, before=np.arange(700))
    assert_array_equal(found, brute_force(distances, 12))


def test_holes_are_skipped():
    rng = np.random.default_rng(0)
    points, queries = rng.random((3000, 2)), rng.random((100, 2))
    holes = Holes(queries + rng.normal(0, 0.05, (100, 2)), rng.uniform(0, 0.9, 100))
    distances = cdist(queries, points)
    distances[cdist(holes.centers, points) < holes.radii[:, None]] = np.inf
    assert_array_equal(KDTree(points).query(queries, 40, holes=holes), brute_force(distances, 40))


def test_ties_on_a_grid_go_by_row_whatever_the_rounding():
    grid = np.indices((40, 40)).reshape(2, -1).T.astype(float)
    expected = brute_force(cdist(grid, grid, "sqeuclidean"), 30)
    moved = grid * 0.1 + 7.3
    assert_array_equal(KDTree(moved).query(moved, 30), expected)


def test_identical_points():
    assert_array_equal(KDTree(np.ones((5000, 2))).query(np.zeros((1, 2)), 4), [[0, 1, 2, 3]])
