import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import central_differences, make_data
from sklgp.kernels import FreeMatern, RotatedMatern

X, _ = make_data(15, 3)


@pytest.mark.parametrize("nu", [0.5, 0.8, 1.5, 2.5, 3.5, np.inf])
def test_rotated_matern_is_matern_along_its_axes(nu):
    kernel = RotatedMatern([0.5, 0.9, 0.7], [0.6, -0.4, 0.3], nu)
    lengths, directions = kernel.principal_axes()
    assert_allclose(kernel(X), Matern(lengths, nu=nu)(X @ directions.T), rtol=1e-10)
    assert_allclose(kernel(X[:4], X), kernel(X)[:4], rtol=1e-12)


@pytest.mark.parametrize(
    "kernel",
    [
        RotatedMatern([0.5, 0.9, 0.7], -0.4),
        RotatedMatern([0.5, 0.9, 0.7], -0.4, shear_bounds="fixed"),
        RotatedMatern([0.5, 0.9, 0.7], -0.4, length_scale_bounds="fixed"),
        FreeMatern(0.5, 0.5),
        FreeMatern([0.5, 0.9, 0.7], 7.0),
        FreeMatern(0.5, 1.2, "fixed"),
        FreeMatern(0.5, 1.2, nu_bounds="fixed"),
    ],
    ids=repr,
)
def test_gradient(kernel):
    kernel = 2.0 * clone(kernel)
    assert kernel.bounds.shape == (len(kernel.theta), 2)
    numeric = central_differences(lambda theta: kernel.clone_with_theta(theta)(X), kernel.theta)
    assert_allclose(kernel(X, eval_gradient=True)[1], np.moveaxis(numeric, 0, 2), atol=1e-7)


def test_scikit_learn_finds_the_direction_of_a_ridge():
    rows, noise = make_data(80)[0], np.random.default_rng(1).normal(0, 0.05, 80)
    y = np.sin(5 * (rows[:, 0] - rows[:, 1])) + 0.2 * np.sin(3 * rows.sum(axis=1)) + noise
    model = GaussianProcessRegressor(RotatedMatern([0.3, 0.3]) + WhiteKernel(0.01)).fit(rows, y)
    assert abs(model.kernel_.k1.principal_axes()[1][0] @ [1, 1]) > 0.99 * np.sqrt(2)


def test_rotated_matern_rejects_wrong_sizes():
    for kernel in (RotatedMatern([1, 1]), RotatedMatern([1, 1, 1], [0, 0]), RotatedMatern(1.0)):
        with pytest.raises(ValueError, match="length"):
            kernel(X)
