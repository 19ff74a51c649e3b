import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.gaussian_process.kernels import ConstantKernel as C

from common import KERNELS, make_data
from sklgp._covariance.variances import as_relative_start, multiplied, with_noise

X = make_data(12, 3)[0]


@pytest.mark.parametrize("name", KERNELS)
def test_a_multiple_has_the_same_free_parameters(name):
    kernel = KERNELS[name]
    multiple = multiplied(kernel, 1e7)
    assert_allclose(multiple(X), 1e7 * kernel(X))
    assert_allclose(
        multiple.bounds - multiple.theta[:, None], kernel.bounds - kernel.theta[:, None]
    )


def test_what_binds_is_converted_and_a_start_goes_by_its_size():
    family = C(1.0) * RBF() + WhiteKernel(4.0, "fixed")
    start = as_relative_start(family, 400.0, X)
    assert (start.k1.k1.constant_value, start.k2.noise_level) == (1.0, 0.01)
    assert as_relative_start(C(800.0) * RBF(), 400.0, X).k1.constant_value == 2


def test_fixed_noise_replaces_the_kernels_own():
    kernel = with_noise(RBF() + C(2.0) * WhiteKernel(), 0.5)
    assert_allclose(kernel(X), RBF()(X) + 0.5 * np.eye(12))
