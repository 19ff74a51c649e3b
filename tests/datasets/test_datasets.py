import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern

from sklgp import datasets


@pytest.mark.parametrize(
    ("make", "rows", "values"),
    [
        (datasets.make_sine_then_linear, [[2.5], [15]], [1.2, 0.5]),
        (datasets.make_exp2d, [[1, 0], [-1, 1]], [np.exp(-1), -np.exp(-2)]),
        (datasets.make_blocks, [[0.1, 0.2], [0, 0.9], [0.9, 0.1], [0.5, 0.5]], [0.4, 3, -2, 1.5]),
        (datasets.make_front, [[0.5, 0.5], [0, 0.5]], [2.313397, 0.420735]),
        (datasets.make_ripples, [[0.2, 0], [1, 1]], [np.sin(0.8), 1.304422]),
        (datasets.make_borehole, [[0.5] * 8], [70.8729]),
        (datasets.make_ball_drop, [[0], [2]], [0, 5 / 9.8 * np.arccosh(np.exp(0.784))]),
    ],
)
def test_functions(make, rows, values):
    assert_allclose(make(X=rows, noise=0)[1], values, rtol=1e-5)
    X, y = make(2000, noise=0.5, random_state=0)
    assert_array_equal(y, make(2000, noise=0.5, random_state=0)[1])
    assert_allclose(np.std(y - make(X=X, noise=0)[1]), 0.5, rtol=0.05)
    with pytest.raises(ValueError, match="X must have shape"):
        make(X=np.zeros((3, 5)))


def test_borehole_refuses_physical_units():
    with pytest.raises(ValueError, match="unit cube"):
        datasets.make_borehole(X=[[0.1, 25050, 89335, 1050, 89.6, 760, 1400, 10950]])


def test_a_field_has_its_kernels_covariance():
    kernel = 3.0 * Matern(0.1, nu=0.5)
    X, y = datasets.make_gaussian_field(1000, 3, kernel=kernel, random_state=0)
    whitened = np.linalg.solve(np.linalg.cholesky(kernel(X)), y)
    assert X.shape == (1000, 3)
    assert_allclose([whitened.mean(), whitened.std()], [0, 1], atol=0.08)


def test_each_of_the_overlapping_groups_has_its_line():
    X, y, groups = datasets.make_overlapping_groups(4000, random_state=0)
    lines = [np.polyfit(X[groups == group, 2], y[groups == group], 1) for group in range(4)]
    assert_allclose(lines, [[1, 0], [-1, 3], [0, -3], [2, 6]], atol=0.05)
