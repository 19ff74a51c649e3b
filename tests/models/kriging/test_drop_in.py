import numpy as np
import pytest
from bayes_opt import BayesianOptimization
from numpy.testing import assert_allclose
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel
from sklearn.impute import IterativeImputer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import PolynomialFeatures

from common import KERNELS, dense_kriging, make_data, rmse, truth
from sklgp import KrigingRegressor

ignore_bounds = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("normalize_y", [False, True])
@pytest.mark.parametrize("name", KERNELS)
def test_a_fixed_kernel_gives_the_same_numbers(name, normalize_y):
    (X, y), (Z, _) = make_data(230, 3), make_data(20, 3, seed=1)
    y = np.column_stack([y, 3 * X[:, 2] + 1])
    options = {"optimizer": None, "normalize_y": normalize_y, "alpha": np.linspace(0, 0.01, 230)}
    ours, theirs = (
        kind(KERNELS[name], **options).fit(X, y)
        for kind in (KrigingRegressor, GaussianProcessRegressor)
    )
    for attribute in ("L_", "alpha_", "y_train_", "X_train_", "log_marginal_likelihood_value_"):
        assert_allclose(
            getattr(ours, attribute), getattr(theirs, attribute), atol=1e-8, strict=True
        )
    assert_allclose(ours.predict(Z, return_std=True), theirs.predict(Z, return_std=True), atol=1e-8)
    assert_allclose(*(one.predict(Z, return_cov=True)[1] for one in (ours, theirs)), atol=1e-8)


@ignore_bounds
@pytest.mark.parametrize("name", ["rbf", "matern32", "rational", "product"])
def test_the_search_ends_where_scikit_learns_does(name):
    X, y = make_data(50, 3)
    ours, theirs = (
        kind(KERNELS[name], n_restarts_optimizer=2, random_state=3).fit(X, y)
        for kind in (KrigingRegressor, GaussianProcessRegressor)
    )
    assert_allclose(ours.log_marginal_likelihood(), theirs.log_marginal_likelihood(), atol=1e-4)
    assert_allclose(ours.predict(X + 0.02), theirs.predict(X + 0.02), atol=1e-3)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_the_default_solves_easy_problems(noise):
    Z = make_data(200, seed=100)[0]
    models = [KrigingRegressor().fit(*make_data(60, noise=noise, seed=seed)) for seed in range(10)]
    assert min(model.score(Z, truth(Z)) for model in models) > 0.99


def test_universal_kriging():
    (X, y), (Z, _) = make_data(60, 3), make_data(20, 3, seed=1)
    kernel = Matern(0.3) + WhiteKernel(0.05)
    model = KrigingRegressor(
        kernel, trend="quadratic", spatial_features=[0, 1], optimizer=None, alpha=0
    )
    basis, query_basis = (
        np.hstack([PolynomialFeatures().fit_transform(A[:, :2]), A[:, 2:]]) for A in (X, Z)
    )
    mean, covariance = dense_kriging(kernel, X[:, :2], y, Z[:, :2], 0, basis, query_basis)
    model.fit(X, y)
    assert_allclose(
        model.predict(Z, return_std=True), [mean, np.diag(covariance) ** 0.5], atol=1e-8
    )
    assert_allclose(model.predict(Z, return_cov=True)[1], covariance, atol=1e-8)
    spread = np.linalg.inv(basis.T @ np.linalg.solve(kernel(X[:, :2]), basis))
    assert_allclose(model.coef_std_**2, spread[-1, -1])


def test_the_prior_of_one_row_and_of_a_long_path():
    model = KrigingRegressor(4.0 * Matern(0.002))
    assert_allclose(model.predict([[0.3]], return_std=True), [[0], [2]])
    assert model.sample_y([[0.3]], 5).shape == (1, 5)
    path = model.sample_y(np.linspace(0, 1, 6001)[:, None], 20)
    assert_allclose([path.var(), np.mean(path[12:] * path[:-12])], [4, 4 * 0.4834], rtol=0.1)


def test_too_many_rows_are_refused_at_once():
    X = np.random.default_rng(0).random((500_000, 2))
    with pytest.raises(ValueError, match=r"500,000 rows.*GiB.*LocalApproxGPRegressor"):
        KrigingRegressor().fit(X, X[:, 0])


def test_model_selection():
    X, y = make_data(80)
    model = KrigingRegressor(RBF(), alpha=0.003, optimizer=None)
    search = GridSearchCV(model, {"kernel__length_scale": [0.01, 0.4, 50]}).fit(X, y)
    assert search.best_params_ == {"kernel__length_scale": 0.4}
    assert cross_val_score(KrigingRegressor(), X, y, cv=3).min() > 0.98


@ignore_bounds
def test_iterative_imputer_samples_the_posterior():
    table = np.column_stack(make_data(60))
    holed = table.copy()
    holed[:10, 2] = np.nan
    imputer = IterativeImputer(
        KrigingRegressor(), sample_posterior=True, max_iter=1, skip_complete=True
    )
    one, other = (imputer.set_params(random_state=seed).fit_transform(holed) for seed in (0, 1))
    assert 0.01 < rmse(one[:10, 2], other[:10, 2]) < 0.2
    assert rmse(one[:10, 2], table[:10, 2]) < 0.2


@ignore_bounds
def test_inside_bayesian_optimization():
    search = BayesianOptimization(
        lambda a, b: -((a - 1) ** 2) - (b + 0.5) ** 2,
        {"a": (-2, 2), "b": (-2, 2)},
        random_state=0,
        verbose=0,
    )
    search._gp = KrigingRegressor(**search._gp.get_params(deep=False) | {"n_restarts_optimizer": 0})
    search.maximize(init_points=5, n_iter=8)
    assert search._gp.X_train_.shape == (12, 2)
    assert search.max["target"] > -0.02
