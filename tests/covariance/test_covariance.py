import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import ExpSineSquared, Matern

from common import KERNELS, NATIVE_KERNELS, OBJECT_KERNELS, central_differences, make_data
from sklgp._covariance.kernel_forms import NativeForm, ObjectForm, kernel_form
from sklgp._covariance.slopes import covariance_slopes

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.mark.parametrize("name", KERNELS)
def test_covariance_equals_the_kernel_object(name):
    kernel, (X, _), (Z, _) = KERNELS[name], make_data(37, 3), make_data(11, 3, seed=1)
    form = kernel_form(kernel, X)
    assert isinstance(form, NativeForm) == (name in NATIVE_KERNELS)
    assert isinstance(form, ObjectForm) == (name in OBJECT_KERNELS)
    theta = kernel.theta + 0.1
    covariance, kernel = form.covariance(theta), kernel.clone_with_theta(theta)
    assert_allclose(covariance.cross(Z, X), kernel(Z, X), rtol=1e-12)
    assert_allclose(covariance.variance(X) + covariance.noise(X), kernel.diag(X), rtol=1e-12)
    assert_allclose(covariance.variance(X), np.diag(kernel(X, X)), rtol=1e-12)


def test_a_subclass_is_never_taken_for_its_parent():
    class Rounded(Matern):
        pass

    assert not isinstance(kernel_form(Rounded(), np.zeros((2, 1))), NativeForm)


def test_a_periodic_kernel_keeps_its_phase_over_many_periods():
    kernel, X = ExpSineSquared(0.7, 1.3), np.random.default_rng(0).uniform(0, 3000, (200, 1))
    assert_allclose(kernel_form(kernel, X).covariance().cross(X, X), kernel(X), atol=1e-11)


@pytest.mark.parametrize("name", KERNELS)
def test_slopes_match_finite_differences(name):
    kernel, (X, _), rng = KERNELS[name], make_data(20, 3), np.random.default_rng(1)
    query, direction = rng.random((1, 3)), rng.standard_normal((1, 3))
    found = covariance_slopes(kernel_form(kernel, X).covariance(), query, direction[None], X)
    others = np.vstack([X, query])
    (expected,) = central_differences(lambda t: kernel(query + t * direction, others)[0], [0.0])
    assert_allclose(np.append(found.points, found.value), expected, atol=1e-5)

    def difference_variance(step):
        ends = query + step * np.array([[1], [-1]]) * direction
        return [1, -1] @ kernel(ends, ends) @ [1, -1] / (2 * step) ** 2

    is_rough = difference_variance(1e-5) > 2 * difference_variance(1e-3)
    assert_allclose(found.itself, np.inf if is_rough else difference_variance(1e-5), rtol=1e-3)
