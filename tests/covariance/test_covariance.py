import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Matern

from common import KERNELS, NATIVE_KERNELS, make_data
from sklgp._covariance.kernel_forms import NativeForm, kernel_form

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.mark.parametrize("name", KERNELS)
def test_covariance_equals_the_kernel_object(name):
    kernel, (X, _), (Z, _) = KERNELS[name], make_data(37, 3), make_data(11, 3, seed=1)
    form = kernel_form(kernel, X)
    assert isinstance(form, NativeForm) == (name in NATIVE_KERNELS)
    theta = kernel.theta + 0.1
    covariance, kernel = form.covariance(theta), kernel.clone_with_theta(theta)
    assert_allclose(covariance.cross(Z, X), kernel(Z, X), rtol=1e-12)
    assert_allclose(covariance.variance(X) + covariance.noise(X), kernel.diag(X), rtol=1e-12)
    assert_allclose(covariance.variance(X), np.diag(kernel(X, X)), rtol=1e-12)


def test_a_subclass_is_never_taken_for_its_parent():
    class Rounded(Matern):
        pass

    assert not isinstance(kernel_form(Rounded(), np.zeros((2, 1))), NativeForm)
