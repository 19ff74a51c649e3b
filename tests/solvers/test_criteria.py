import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from common import KERNELS, central_differences, dense_kriging, make_data
from sklgp import KrigingRegressor
from sklgp._covariance.kernel_forms import kernel_form
from sklgp._data.sites import Sites
from sklgp._solvers import criteria
from sklgp._solvers.criteria import ExactLoss
from sklgp.kernels import FreeMatern


def dense_loss(kernel, X, y, terms, noise, criterion):
    matrix = kernel(X) + np.diag(noise)
    if criterion == "reml":
        contrasts = linalg.null_space(terms.T) if terms.size else np.eye(len(X))
        return (
            -multivariate_normal(cov=contrasts.T @ matrix @ contrasts).logpdf(y.T @ contrasts).sum()
        )
    if criterion == "ml":
        weighted = np.linalg.solve(matrix, terms)
        residuals = y - terms @ np.linalg.solve(weighted.T @ terms, weighted.T @ y)
        return -multivariate_normal(cov=matrix).logpdf(residuals.T).sum()
    errors, variances = [], []
    for row, kept in enumerate(~np.eye(len(X), dtype=bool)):
        mean, variance = dense_kriging(
            kernel, X[kept], y[kept], X[[row]], noise[kept], terms[kept], terms[[row]]
        )
        errors.append(y[row] - mean[0])
        variances.append(variance[0] + noise[row])
    squares = np.square(errors)
    weights = 1 / (noise + np.median(noise) + 1e-3 * y.var())
    error = np.average(squares.mean(axis=1), weights=weights)
    return y.size / 2 * (np.log(error) + np.log(np.mean(squares / variances)) ** 2)


def assert_gradient(loss, theta):
    numeric = central_differences(lambda point: loss(point, eval_gradient=False), theta)
    assert_allclose(loss(theta)[1], numeric, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("n_terms", [0, 2])
@pytest.mark.parametrize("criterion", ["ml", "reml", "loo"])
@pytest.mark.parametrize("name", ["matern32", "free_nu", "rational", "rotated", "nonstationary"])
def test_losses_and_gradients(instruction_set, monkeypatch, name, criterion, n_terms):
    monkeypatch.setattr(criteria, "_NATIVE_TILE", 14)
    monkeypatch.setattr(criteria, "_OBJECT_TILE_ENTRIES", 2000)
    kernel, (X, y) = KERNELS[name], make_data(25, 3)
    y, noise = np.column_stack([y, X[:, 2]]), np.linspace(0, 0.05, 25)
    terms = np.column_stack([np.ones(25), X[:, 1] ** 2])[:, :n_terms]
    groups = [Sites.of_rows(X, y, noise, terms)]
    loss = ExactLoss(kernel_form(kernel, X), groups, criterion, False, pins_amplitude=True)
    assert_allclose(
        loss(kernel.theta)[0], dense_loss(kernel, X, y, terms, noise, criterion), rtol=1e-9
    )
    assert_gradient(loss, kernel.theta)


@pytest.mark.parametrize("criterion", ["ml", "loo"])
def test_gradient_across_panels_with_noise_per_target(criterion):
    kernel, (X, y) = KERNELS["two_terms"], make_data(450, 3)
    terms = np.ones((450, 1))
    groups = [
        Sites.of_rows(X, sign * y[:, None], X[:, t] / 10, terms) for t, sign in enumerate([1, -1])
    ]
    assert_gradient(ExactLoss(kernel_form(kernel, X), groups, criterion, True), kernel.theta)


@pytest.mark.parametrize("include_noise", [True, False])
@pytest.mark.parametrize("options", [{}, {"trend": "linear", "spatial_features": [0, 1]}])
def test_leave_one_out_equals_refits(options, include_noise):
    X, y = make_data(30, 3)
    y, noise = np.column_stack([y, X[:, 2]]), X[:, :2] / 50
    model = KrigingRegressor(Matern(0.4) + WhiteKernel(0.01), optimizer=None, **options)
    actual = np.array(model.fit(X, y, noise).loo_predict(include_noise))
    for row, kept in enumerate(~np.eye(30, dtype=bool)):
        model.fit(X[kept], y[kept], noise[kept])
        expected = model.predict(X[[row]], return_std=True, include_noise=include_noise)
        assert_allclose(actual[:, [row]], expected, rtol=0, atol=1e-8)


def test_a_copied_row_is_left_out_with_its_copies():
    X, y = make_data(40)
    expected = np.array(KrigingRegressor().fit(X, y).loo_predict())
    rows = np.r_[0:40, 5, 9]
    model = KrigingRegressor().fit(X[rows], y[rows])
    assert_allclose(model.loo_predict(), expected[:, rows])
    field = model.kernel_(X, model.X_train_) @ model.alpha_
    assert_allclose(model.intercept_ + field, model.predict(X))


@pytest.mark.parametrize("kernel", [None, 1.0 * RBF(0.3) + WhiteKernel(0.01)])
def test_cross_validation_has_the_least_error_and_unit_z_scores(kernel):
    X, y = make_data(80, noise=0.2)
    (mean, std), (other, _) = (
        KrigingRegressor(kernel, criterion=one).fit(X, y).loo_predict() for one in ("loo", "ml")
    )
    assert np.mean((y - mean) ** 2) < np.mean((y - other) ** 2)
    assert_allclose(np.mean(((y - mean) / std) ** 2), 1, rtol=1e-5)


def test_cross_validation_leaves_a_fixed_amplitude_alone():
    X, y = make_data(40)
    assert type(KrigingRegressor(Matern(), criterion="loo", alpha=0.01).fit(X, y).kernel_) is Matern


def test_reml_of_a_linear_model_is_the_unbiased_variance():
    X, y = make_data(12)
    residuals = np.linalg.lstsq(np.column_stack([np.ones(12), X]), y, rcond=None)[1][0]
    for criterion, degrees in [("reml", 9), ("ml", 12)]:
        model = KrigingRegressor(WhiteKernel(), trend="linear", criterion=criterion).fit(X, y)
        assert_allclose(model.noise_level_, residuals / degrees, rtol=1e-4)


def test_smoothness_is_recovered():
    X = np.random.default_rng(0).random((300, 1))
    y = np.linalg.cholesky(Matern(0.1, nu=0.9)(X)) @ np.random.default_rng(1).standard_normal(300)
    assert_allclose(KrigingRegressor(FreeMatern(0.3)).fit(X, y).kernel_.nu, 0.9, atol=0.1)


def test_a_singular_matrix_gets_the_floor():
    X = np.linspace(0, 1, 100)[:, None]
    model = KrigingRegressor(RBF(), alpha=0, optimizer=None).fit(X, X[:, 0])
    assert model.noise_floor_ == 1e-12
    assert_allclose(model.sample_y(X), X, atol=1e-4)
    assert KrigingRegressor(RBF(), alpha=0.1, optimizer=None).fit(X, X[:, 0]).noise_floor_ == 0
