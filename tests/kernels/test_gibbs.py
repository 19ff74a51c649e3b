import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from common import central_differences, dense_kriging, make_data, random_field, rmse, truth
from sklgp import KrigingRegressor, LocalApproxGPRegressor
from sklgp._core.lattice import Lattice
from sklgp._covariance.kernel_forms import GibbsForm, ObjectForm, kernel_form
from sklgp._data.labels import label_rows, label_sites
from sklgp._data.sites import Sites
from sklgp._fitting.gibbs_gaps import gap_optimism
from sklgp._fitting.optimize import Optimizer
from sklgp._models.tapered.criteria import Pattern, TaperedLoss
from sklgp._models.tapered.layout import TaperLayout
from sklgp._solvers.blocks import exact_block
from sklgp._solvers.criteria import ExactLoss
from sklgp._solvers.vecchia import VecchiaLikelihood
from sklgp.kernels import Gibbs, Taper

both_estimators = pytest.mark.parametrize("kind", [KrigingRegressor, LocalApproxGPRegressor])


def bumpy(n_columns, **options):
    """Return rows, and a kernel with random fields."""
    X, rng = make_data(23, max(n_columns, 2))[0][:, :n_columns].copy(), np.random.default_rng(1)
    kernel = Gibbs(variance=1.3, n_nodes=30 if n_columns > 1 else 6, **options).adapted_to(X)
    fields = rng.normal(0, 0.5, (2, len(kernel.length_field)))
    return X, kernel.set_params(amplitude_field=fields[0], length_field=fields[1])


CASES = {
    "line": bumpy(1, nu=0.5),
    "plane": bumpy(2, nu=np.inf),
    "cube": bumpy(3, nu=2.5, length_scale=0.7),
    "sum": bumpy(5, nu=1.2),
    "fixed": bumpy(2, amplitude_field_bounds="fixed", variance_bounds="fixed"),
    "ignored column": bumpy(3, domain=[[0, 0.5, 0], [1, 0.5, 0.8]]),
}


def chirp(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 1))
    return X, np.sin(3 / (X[:, 0] + 0.1)) + rng.normal(0, 0.05, n_rows)


def test_a_lattice_is_a_product_of_b_splines():
    points = np.random.default_rng(0).uniform(-0.5, 2.5, (40, 2))
    lattice = Lattice(np.zeros(2), np.array([1.0, 2.0]), (5, 4))
    first, second = (
        BSpline.design_matrix(np.clip(column, 0, 1) * (n - 2), np.arange(-2.0, n + 1), 2).toarray()
        for column, n in zip((points / [1, 2]).T, lattice.shape, strict=True)
    )
    expected = (first[:, :, None] * second[:, None]).reshape(40, -1)
    assert_allclose(lattice.matrix(points).toarray(), expected, atol=1e-14)
    assert_allclose(lattice.evaluate(points, np.arange(20.0)), expected @ np.arange(20))


@pytest.mark.parametrize("name", CASES)
def test_it_is_pacioreks_kernel(name):
    X, kernel = CASES[name]
    lengths, amplitudes = kernel.local_length_scale(X), kernel.local_amplitude(X)
    used = np.isfinite(lengths[0])
    points, squares = X[:, used], lengths[:, used] ** 2
    mixed = (squares[:, None] + squares) / 2
    distances = np.sqrt(((points[:, None] - points) ** 2 / mixed).sum(axis=2))
    scales = amplitudes * squares.prod(axis=1) ** 0.25
    correlations = Matern(nu=kernel.smoothness)([[0]], distances.reshape(-1, 1)).reshape(23, 23)
    expected = np.outer(scales, scales) / np.sqrt(mixed.prod(axis=2)) * correlations
    assert_allclose(kernel(X), expected, rtol=1e-9)
    assert_allclose(kernel(X[:4], X), expected[:4], rtol=1e-9)
    assert_allclose(kernel.diag(X), np.diag(expected), rtol=1e-9)
    assert np.linalg.eigvalsh(kernel(X)).min() > -1e-12


@pytest.mark.parametrize("name", CASES)
def test_gradient_of_the_object(name):
    X, kernel = CASES[name]
    X, kernel = X[:8], clone(kernel)
    assert kernel.bounds.shape == (len(kernel.theta), 2)
    numeric = central_differences(lambda theta: kernel.clone_with_theta(theta)(X), kernel.theta)
    assert_allclose(kernel(X, eval_gradient=True)[1], np.moveaxis(numeric, 0, 2), atol=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_the_native_form_equals_the_object(name, instruction_set):
    X, gibbs = CASES[name]
    kernel, Z = WhiteKernel(0.05) + 0.7 * gibbs, X[:9] * 1.5 - 0.2
    form = kernel_form(kernel, X)
    assert isinstance(form, GibbsForm)
    assert_allclose(form.covariance().cross(Z, X), kernel(Z, X), rtol=1e-10, atol=1e-30)
    assert_allclose(form.covariance().variance(Z) + 0.05, kernel.diag(Z), rtol=1e-12)

    rows, known = X[np.r_[0:23, 0:5]], np.full(28, 0.01)
    y, theta = np.random.default_rng(0).standard_normal((28, 2)), kernel.theta + 0.1
    sites = Sites.of_rows(rows, y, known).pool_equals(label_sites(rows))
    value, gradient = VecchiaLikelihood(sites, [exact_block(23)])(kernel)(theta)
    matrix, derivatives = kernel.clone_with_theta(theta)(rows, eval_gradient=True)
    inverse = np.linalg.inv(matrix + np.diag(known))
    assert_allclose(-value, multivariate_normal(cov=matrix + np.diag(known)).logpdf(y.T).sum())
    weights = inverse - inverse @ y @ y.T @ inverse / 2
    assert_allclose(gradient, np.tensordot(weights, derivatives), rtol=1e-7, atol=1e-8)


def test_other_combinations_go_through_the_object():
    X, gibbs = CASES["plane"]
    for kernel in (gibbs + RBF(), gibbs * gibbs, gibbs + 1.0, gibbs**2, gibbs * WhiteKernel()):
        assert isinstance(kernel_form(kernel, X), ObjectForm)
    model = LocalApproxGPRegressor(Gibbs(nu=2.5, stiffness=16) + RBF(9, "fixed") + WhiteKernel())
    (X, y), (Z, _) = make_data(40), make_data(50, seed=1)
    assert rmse(model.fit(X, y).predict(Z), truth(Z)) < 0.15


@pytest.mark.parametrize("method", ["nn", "alc", "mspe"])
def test_local_designs_krige_with_it(method):
    (X, y), kernel = make_data(120), CASES["fixed"][1] + WhiteKernel(0.01)
    options = {"n_neighbors": 15, "optimizer": None, "normalize_y": False, "alpha": 0}
    model, Z = LocalApproxGPRegressor(kernel, method=method, **options).fit(X, y), X[:3] + 0.01
    for query, rows in zip(Z[:, None], model.local_neighbors(Z), strict=True):
        mean, covariance = dense_kriging(kernel, X[rows], y[rows], query, 0)
        assert_allclose(model.predict(query, return_std=True), [mean, covariance[0] ** 0.5])


def test_with_flat_fields_a_local_refit_is_that_of_the_matern_kernel():
    (X, y), (Z, _) = make_data(100), make_data(10, seed=1)
    options = {"local_fit": "both", "local_anisotropy": True, "n_neighbors": 20, "method": "nn"}
    gibbs, matern = (
        LocalApproxGPRegressor(kernel + WhiteKernel(0.01), optimizer=None, **options).fit(X, y)
        for kernel in (Gibbs([0.3, 0.5], nu=2.5), Matern([0.3, 0.5], nu=2.5))
    )
    assert_allclose(gibbs.predict(Z, return_std=True), matern.predict(Z, return_std=True), 1e-6)


@both_estimators
def test_with_no_settings_it_beats_a_stationary_kernel_in_any_units(kind):
    (X, y), (Z, z) = chirp(160, 0), chirp(500, 1)
    stationary = kind(1.0 * Matern(0.1) + WhiteKernel(0.01)).fit(X, y)
    model = kind(Gibbs() + WhiteKernel()).fit(X, y)
    gain = model.log_predictive_density(Z, z) - stationary.log_predictive_density(Z, z)
    assert gain.mean() > 0.1
    assert model.kernel.k1.domain is None

    moved = kind(Gibbs() + WhiteKernel()).fit(np.c_[X * 1e7 + 1e9, np.ones(160)], y)
    assert rmse(moved.predict(np.c_[Z * 1e7 + 1e9, np.zeros(500)]), model.predict(Z)) < 0.01
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(Z), model.predict(Z))
    assert np.isfinite(model.predict([[1e300]], return_std=True)).all()


def test_the_stiffness_flattens_the_fields():
    X, y = chirp(100, 0)
    kernels = [Gibbs(nu=2.5, stiffness=value) + WhiteKernel() for value in (1, 1e6)]
    loose, stiff = (LocalApproxGPRegressor(one).fit(X, y).kernel_.k1 for one in kernels)
    assert np.ptp(stiff.length_field) < 0.01 < 1 < np.ptp(loose.length_field)


def test_with_no_varying_column_it_is_a_constant():
    X = np.ones((3, 2))
    values, gradient = Gibbs(variance=2.0).adapted_to(X)(X, eval_gradient=True)
    assert_allclose(values, 2)
    assert_allclose(gradient[0, 1], [0, 0, 2])


def test_one_wild_entry_does_not_stretch_the_box():
    X, _ = make_data()
    X[3] = 1e9
    assert Gibbs().adapted_to(X).domain.max() < 2


def test_scikit_learn_fits_it_once_it_is_adapted():
    X, y = chirp(80, 0)
    with pytest.raises(ValueError, match="adapted_to"):
        GaussianProcessRegressor(Gibbs()).fit(X, y)
    kernel = Gibbs(0.1, n_nodes=4, amplitude_field_bounds="fixed").adapted_to(X)
    fitted = GaussianProcessRegressor(kernel, alpha=0.0025).fit(X, y).kernel_
    left, right = fitted.local_length_scale([[0.1], [0.9]])[:, 0]
    assert right > 5 * left


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "nu": [0, 99, "rough"],
        "variance": [0, np.nan, None],
        "stiffness": [-1, "high"],
        "n_nodes": [0, 2.5, 10**6, (3,), (2, 9), (500, 500)],
        "domain": [[0, 1], [[1, 1], [0, 0]], [[0], [1]]],
        "length_scale": [-1.0, [1, 2, 3]],
        "length_field": [[0.0, 1.0], np.nan],
        "amplitude_field_bounds": [(0, 1)],
    }.items(),
)
def test_bad_settings_are_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            LocalApproxGPRegressor(Gibbs(**{name: value}) + WhiteKernel()).fit(*make_data())


def with_noise_field(name):
    X, kernel = CASES[name]
    nodes = np.random.default_rng(2).normal(-1, 0.5, kernel.lattice.size)
    return X, clone(kernel).set_params(noise_field=nodes / len(kernel.lattice.columns))


@pytest.mark.parametrize("name", ["plane", "sum", "fixed"])
def test_a_noise_field_is_white_and_has_the_right_gradient(name):
    X, kernel = with_noise_field(name)
    noise = 1.3 * np.exp(2 * kernel.lattice.matrix(X) @ kernel.noise_field)
    assert_allclose(kernel.local_noise(X), noise)
    assert_allclose(kernel(X) - kernel(X, X), np.diag(noise), atol=1e-12)
    assert_allclose(kernel.diag(X), np.diag(kernel(X)))
    expected = central_differences(lambda theta: kernel.clone_with_theta(theta)(X), kernel.theta)
    assert_allclose(kernel(X, eval_gradient=True)[1], np.moveaxis(expected, 0, 2), atol=1e-6)


@pytest.mark.parametrize("name", ["plane", "sum", "fixed"])
def test_native_likelihoods_of_a_noise_field_equal_the_dense_one(name):
    X, gibbs = with_noise_field(name)
    X = np.vstack([X, X[:6], X[:2]])
    y = np.random.default_rng(3).normal(size=len(X))
    kernel = 0.7 * gibbs + WhiteKernel(0.05)

    def dense(theta):
        return -multivariate_normal(cov=kernel.clone_with_theta(theta)(X)).logpdf(y)

    expected = np.append(dense(kernel.theta), central_differences(dense, kernel.theta))
    rows = Sites.of_rows(X, y[:, None], np.zeros(len(X)))
    sites = rows.pool_equals(label_rows(X))
    pattern = Pattern(TaperLayout.of(Taper(1e6), 0, kernel, X).over(kernel, sites.points))
    losses = [
        VecchiaLikelihood(sites, [exact_block(len(sites))])(kernel),
        ExactLoss(kernel_form(kernel, X), [rows], "ml", always_floor=True),
        TaperedLoss(sites, lambda _: pattern, "one-taper", kernel),
    ]
    for loss in losses:
        assert_allclose(np.append(*loss(kernel.theta)), expected, atol=1e-5)


@both_estimators
def test_noise_that_changes_gets_a_field_and_even_noise_does_not(kind):
    rng = np.random.default_rng(0)
    X = rng.random((600, 1))
    signal = np.sin(6 * X[:, 0])
    errors = rng.standard_normal(600)
    model = kind(Gibbs() + WhiteKernel()).fit(X, signal + (0.03 + 0.5 * X[:, 0] ** 2) * errors)
    assert model.kernel_.k1.noise_field is not None
    queries = np.array([[0.1], [0.5], [0.9]])
    _, std = pickle.loads(pickle.dumps(model)).predict(queries, return_std=True)
    assert_allclose(std, 0.03 + 0.5 * queries[:, 0] ** 2, rtol=0.3)
    assert model.predict(queries, return_std=True, include_noise=False)[1][2] < 0.4 * std[2]
    assert (
        kind(Gibbs() + WhiteKernel()).fit(X, signal + 0.2 * errors).kernel_.k1.noise_field is None
    )


def test_fields_that_have_seen_a_gap_are_found_to_flatter_it():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 2))
    y = random_field(X, rng, 0.08, 2.5) * np.exp(3 * X[:, 0] - 2) + rng.normal(0, 0.03, 1500)
    kernel = Gibbs(nu=2.5, stiffness=0.1) + WhiteKernel()
    kernel = LocalApproxGPRegressor(kernel, normalize_y=False).fit(X, y).kernel_
    sites = Sites.of_rows(X, y[:, None], np.zeros(1500))
    knots = np.log([0.1, 0.3, 0.7])
    raised = gap_optimism(kernel, sites, knots, Optimizer("fmin_l_bfgs_b"))
    assert raised[0] == 0
    assert 0.05 < raised.max() < 1.5
