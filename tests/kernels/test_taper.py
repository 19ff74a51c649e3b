import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import central_differences, dense_kriging, make_data
from sklgp import KrigingRegressor
from sklgp.kernels import Taper

FORMULAS = {
    "spherical": lambda t: (1 - t) ** 2 * (1 + t / 2),
    "wendland1": lambda t: (1 - t) ** 4 * (1 + 4 * t),
    "wendland2": lambda t: (1 - t) ** 6 * (1 + 6 * t + 35 * t**2 / 3),
    "bohman": lambda t: (1 - t) * np.cos(np.pi * t) + np.sin(np.pi * t) / np.pi,
    "power1": lambda t: 1 - t,
    "power2": lambda t: (1 - t**1.5) ** 2,
    "power3": lambda t: (1 - t ** (5 / 3)) ** 3,
}
families = pytest.mark.parametrize("family", FORMULAS)


@families
def test_values_follow_the_formula(family, instruction_set):
    X = make_data(60, 3)[0]
    kernel = Taper([0.5, 0.9, 0.7], family)
    steps = np.abs(X[:, None] - X) / kernel.support
    steps = np.linalg.norm(steps, axis=2, keepdims=True) if kernel.is_radial else steps
    assert_allclose(kernel(X), FORMULAS[family](np.minimum(steps, 1)).prod(axis=2), atol=1e-13)
    assert not kernel(X)[(steps >= 1).any(axis=2)].any()


@families
@pytest.mark.parametrize("support", [0.6, [0.5, 0.9, 0.7]])
def test_the_gradient_equals_differences(family, support):
    X = make_data(20, 3)[0]
    kernel = Taper(support, family)
    expected = central_differences(lambda at: kernel.clone_with_theta(at)(X), kernel.theta, 1e-7)
    assert_allclose(kernel(X, eval_gradient=True)[1], np.moveaxis(expected, 0, 2), atol=1e-6)


@families
def test_it_is_a_factor_like_any_other_in_exact_kriging(family):
    X, y = make_data(80, 2)
    kernel = 1.3 * Matern(0.5) * Taper([0.4, 0.7], family) + WhiteKernel(0.05)
    model = KrigingRegressor(kernel, optimizer=None).fit(X[:70], y[:70])
    mean, covariance = dense_kriging(kernel, X[:70], y[:70], X[70:], 1e-10)
    assert_allclose(model.predict(X[70:]), mean, atol=1e-9)
    assert_allclose(model.predict(X[70:], return_cov=True)[1], covariance, atol=1e-9)
    expected = central_differences(model.log_marginal_likelihood, kernel.theta, 1e-7)
    found = model.log_marginal_likelihood(kernel.theta, eval_gradient=True)[1]
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("family", ["wendland1", "wendland2", "bohman"])
def test_it_stays_valid_in_many_columns(family):
    X = np.indices([3] * 6).reshape(6, -1).T
    assert min(np.linalg.eigvalsh(Taper(one, family)(X))[0] for one in (1.5, 2.5, 4.0)) > 0


def test_a_family_that_is_invalid_or_unknown_is_refused():
    with pytest.raises(ValueError, match="up to 3 columns"):
        Taper(family="spherical")(np.eye(4))
    with pytest.raises(ValueError, match="family must be"):
        Taper(family="cubic")(np.eye(2))
