import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import GenericKernelMixin, Kernel, Matern, WhiteKernel
from sklearn.preprocessing import PolynomialFeatures

from common import KERNELS, dense_kriging, make_data, rmse
from sklgp import LocalApproxGPRegressor

TIGHT = {"rtol": 0, "atol": 1e-8}


@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize("normalize_y", [False, True])
@pytest.mark.parametrize("name", KERNELS)
def test_all_rows_as_neighbors_is_the_exact_gp(instruction_set, name, normalize_y, n_targets):
    (X, y), (Z, _) = make_data(60, 3), make_data(45, 3, seed=1)
    X[:5], Z[:2], y = X[5], X[7], np.column_stack([y, 3 * X[:, 2] + 1])[:, :n_targets]
    options = {"optimizer": None, "normalize_y": normalize_y, "alpha": np.linspace(0, 0.01, 60)}
    ours = LocalApproxGPRegressor(KERNELS[name], n_neighbors=60, **options).fit(X, y)
    theirs = GaussianProcessRegressor(KERNELS[name], **options).fit(X, y)
    for flag in ("return_std", "return_cov"):
        pairs = zip(ours.predict(Z, **{flag: True}), theirs.predict(Z, **{flag: True}), strict=True)
        for actual, expected in pairs:
            assert_allclose(actual, expected, **TIGHT, strict=True)


@pytest.mark.parametrize("method", ["nn", "alc", "mspe"])
@pytest.mark.parametrize("name", KERNELS)
def test_each_row_is_the_exact_gp_on_its_design(instruction_set, name, method):
    kernel, (X, y), (Z, _) = KERNELS[name], make_data(150, 3), make_data(4, 3, seed=1)
    noise = np.linspace(0, 0.05, 150)
    model = LocalApproxGPRegressor(
        kernel, method=method, n_neighbors=23, optimizer=None, normalize_y=False, alpha=0
    ).fit(X, y, noise_variance=noise)
    means, stds = model.predict(Z, return_std=True)
    for site, rows, mean, std in zip(Z, model.local_neighbors(Z), means, stds, strict=True):
        assert len(set(rows)) == 23
        expected, variance = dense_kriging(kernel, X[rows], y[rows], site[None], noise[rows])
        assert_allclose([mean, std**2], [expected[0], variance[0, 0]], **TIGHT)


@pytest.mark.parametrize(("trend", "degree"), [(None, 0), ("linear", 1), ("quadratic", 2)])
def test_trend_and_covariates_are_universal_kriging(trend, degree):
    (X, y), (Z, _) = make_data(80, 4), make_data(20, 4, seed=1)
    X[:6, :2] = X[6, :2]
    y += 3 * X[:, 2] - X[:, 3]
    kernel = Matern(0.3) + WhiteKernel(0.05)
    model = LocalApproxGPRegressor(
        kernel, trend=trend, spatial_features=[0, 1], optimizer=None, normalize_y=False, alpha=0
    ).fit(X, y)
    basis, query_basis = (
        np.hstack([PolynomialFeatures(degree).fit_transform(A[:, :2]), A[:, 2:]]) for A in (X, Z)
    )
    mean, covariance = dense_kriging(kernel, X[:, :2], y, Z[:, :2], 0, basis, query_basis)
    assert_allclose(model.predict(Z, return_std=True), [mean, np.diag(covariance) ** 0.5], **TIGHT)
    assert_allclose(model.predict(Z, return_cov=True)[1], covariance, **TIGHT)

    weighted = np.linalg.solve(kernel(X[:, :2]), basis)
    spread = np.linalg.inv(basis.T @ weighted)
    coefficients = spread @ weighted.T @ y
    assert_allclose(model.coef_, coefficients[-2:], **TIGHT)
    assert_allclose(model.coef_std_, np.diag(spread)[-2:] ** 0.5, **TIGHT)
    if degree == 0:
        assert_allclose(model.intercept_, coefficients[0], **TIGHT)


def test_known_noise_is_in_the_units_of_each_target():
    (X, y), (Z, _) = make_data(50), make_data(9, seed=1)
    y, noise = np.column_stack([y, 30 * y + 5]), np.linspace(0.01, 1, 50)
    kernel = Matern(0.4)
    model = LocalApproxGPRegressor(kernel, optimizer=None, normalize_y=True)
    mean, std = model.fit(X, y, noise).predict(Z, True)
    for t, column in enumerate(y.T):
        reference = GaussianProcessRegressor(
            kernel, alpha=1e-10 + noise / column.var(), optimizer=None, normalize_y=True
        )
        assert_allclose([mean[:, t], std[:, t]], reference.fit(X, column).predict(Z, True), **TIGHT)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["rbf", "product"])
def test_small_fits_reach_the_maximum_likelihood(name):
    X, y = make_data(80, 3)
    theirs = GaussianProcessRegressor(KERNELS[name], normalize_y=True)
    theirs.set_params(kernel__k1__k2__length_scale_bounds=(0.01, 50))
    ours = LocalApproxGPRegressor(theirs.kernel, normalize_y=True)
    theta = ours.fit(X, y).kernel_.theta
    best = theirs.fit(X, y).log_marginal_likelihood_value_
    assert theirs.log_marginal_likelihood(theta) > best - 1e-4


def test_large_fits_recover_the_simulated_kernel():
    rng = np.random.default_rng(0)
    X, true = rng.random((2500, 2)), 2.0 * Matern([0.05, 0.15]) + WhiteKernel(0.1)
    y = np.linalg.cholesky(true(X)) @ rng.standard_normal(2500)
    start = 1.0 * Matern([1.0, 1.0]) + WhiteKernel(1.0)
    fitted = LocalApproxGPRegressor(start, normalize_y=False).fit(X, y).kernel_
    assert_allclose(fitted.theta, true.theta, atol=0.3)


class LetterCounts(GenericKernelMixin, Kernel):
    def __init__(self):
        pass

    def __call__(self, X, Y=None, eval_gradient=False):
        left, right = (
            np.array([[word.count(letter) for letter in "abc"] for word in words])
            for words in (X, X if Y is None else Y)
        )
        matrix = np.exp(-((left[:, None] - right) ** 2).sum(axis=2) / 8)
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    def diag(self, X):
        return np.ones(len(X))

    def is_stationary(self):
        return False


@pytest.mark.parametrize("n_neighbors", [None, 25])
def test_kernel_on_strings(n_neighbors):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abc"), rng.integers(1, 9))) for _ in range(130)]
    y = np.array([word.count("a") - word.count("b") for word in words]) + rng.normal(0, 0.1, 130)
    kernel = 1.0 * LetterCounts() + WhiteKernel(0.1)
    model = LocalApproxGPRegressor(kernel, n_neighbors=n_neighbors).fit(words[:120], y[:120])
    reference = GaussianProcessRegressor(kernel, normalize_y=True).fit(words[:120], y[:120])
    mean, covariance = model.predict(words[120:], return_cov=True)
    assert rmse(mean, reference.predict(words[120:])) < (0.2 if n_neighbors else 1e-4)
    assert np.linalg.eigvalsh(covariance).min() > 0
    errors = model.predict_average(words[120:], np.arange(10) % 2, None, True, True)[1]
    expected = [np.sqrt(covariance[first::2, first::2].mean()) for first in (0, 1)]
    assert_allclose(errors, expected, rtol=0.05)
