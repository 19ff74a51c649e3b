"""Numbers that a user gives or reads are in the units of y, as in scikit-learn's GP."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.gaussian_process.kernels import ConstantKernel as C

from common import rmse
from estimators import DEFAULTS
from sklgp import KrigingRegressor
from sklgp.metrics import interval_coverage

pytestmark = [
    pytest.mark.parametrize("make", DEFAULTS),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
RNG = np.random.default_rng(0)
ROWS = RNG.random((600, 2))
VALUES = 300 + 40 * np.sin(6 * ROWS[:, 0]) * ROWS[:, 1] + RNG.normal(0, 2, 600)
X, Z = ROWS[:100], ROWS[100:]
y, z = VALUES[:100], VALUES[100:]


def test_alpha_and_a_kernel(make):
    peer = GaussianProcessRegressor(1e4 * RBF(0.3), alpha=4.0).fit(X, y)
    model = make(1e4 * RBF(0.3), alpha=4.0).fit(X, y)
    assert rmse(model.predict(Z), z) < 1.15 * rmse(peer.predict(Z), z)
    assert model.known_noise_ == pytest.approx(4)


def test_alpha_is_the_same_as_noise_variance(make):
    with_alpha = make(alpha=4.0).fit(X, y).predict(Z, return_std=True)
    assert_allclose(with_alpha, make().fit(X, y, 4.0).predict(Z, return_std=True))


@pytest.mark.parametrize("optimizer", [None, "fmin_l_bfgs_b"])
@pytest.mark.parametrize("slope", [0, 50])
def test_a_fitted_kernel_can_be_handed_on(make, optimizer, slope):
    linear = np.random.default_rng(1).random(600)
    rows = np.column_stack([ROWS, linear]) if slope else ROWS
    values = VALUES + slope * linear
    first = make().fit(rows[:100], values[:100])
    assert 2.5 < first.kernel_.k2.noise_level < 6.5
    second = make(first.kernel_, optimizer=optimizer).fit(rows[:100], values[:100])
    mean, std = second.predict(rows[100:], return_std=True)
    assert rmse(mean, z + slope * linear[100:]) < 1.15 * rmse(
        first.predict(rows[100:]), values[100:]
    )
    assert interval_coverage(values[100:], mean, std) > 0.9


def test_a_fitted_kernel_suits_scikit_learn(make):
    kernel = make().fit(X, y).kernel_
    peer = GaussianProcessRegressor(kernel, optimizer=None).fit(X, y - y.mean())
    assert 0.9 < interval_coverage(z - y.mean(), *peer.predict(Z, return_std=True)) < 0.99


@pytest.mark.parametrize("family", [Matern() + WhiteKernel(), C() * RBF() + WhiteKernel()])
@pytest.mark.parametrize("unit", [1e-7, 1e5])
def test_a_family_follows_the_scale_of_y(make, family, unit):
    if make is KrigingRegressor:
        pytest.skip("With a given kernel it returns scikit-learn's numbers.")
    model = make(family).fit(X, unit * y)
    assert rmse(model.predict(Z) / unit, z) < 2.7
    assert 2 < model.kernel_.k2.noise_level / unit**2 < 6.5


@pytest.mark.parametrize("white", [WhiteKernel(9.0, "fixed"), WhiteKernel(20.0, (9.0, 100.0))])
def test_fixed_values_and_bounds_bind(make, white):
    if "leaf_priors" in make().get_params() and white.n_dims:
        pytest.skip("Its chains only start from a noise that is not fixed.")
    model = make(C(100.0) * RBF(0.3) + white).fit(X, y - 300)
    assert model.kernel_.k2.noise_level == pytest.approx(9)


def test_true_asks_for_normalised_units(make):
    model = make(alpha=0.01, normalize_y=True).fit(X, y)
    assert model.known_noise_ == pytest.approx(0.01 * y.var())
    assert model.kernel_.diag(X).mean() < 100
