import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process.kernels import RBF, Matern, RationalQuadratic, WhiteKernel

from common import central_differences, dense_kriging, random_field, rmse
from sklgp import FourierSVGPRegressor, KrigingRegressor, LocalApproxGPRegressor
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.sites import Sites
from sklgp._models.fourier.bound import WaveLoss, WaveSums
from sklgp._models.fourier.spectrum import choose_waves, feature_variances
from sklgp._utils.parallel import Runner
from sklgp.kernels import FreeMatern, RotatedMatern

SIGNALS = {
    "line": (1, 1.3 * Matern(0.2, nu=1.5)),
    "plane": (2, 0.8 * Matern([0.2, 0.4], nu=2.5)),
    "rotated": (2, 1.2 * RotatedMatern([0.3, 0.4], [0.8], 3.5)),
    "sum": (2, 0.5 * RBF(0.4) + 0.3 * FreeMatern([0.3, 0.2], 2.2)),
    "cube": (3, 1.1 * RBF([0.4, 0.5, 0.6])),
}
signals = pytest.mark.parametrize(("n_columns", "signal"), SIGNALS.values(), ids=SIGNALS)


def rows(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_columns))
    return X, np.sin(6 * X[:, 0]) + X[:, -1] + rng.normal(0, 0.1, n_rows)


def laid_out(kernel, X, n_features):
    covariance = covariance_of_kernel(kernel, X)
    box = np.array([X.min(axis=0), X.max(axis=0)])
    waves = choose_waves(covariance, np.arange(X.shape[1]), box, n_features, None)
    return waves, feature_variances(covariance, waves)


def plain_features(waves, X):
    angles = 2 * np.pi * (X - waves.center) @ (waves.cycles / waves.periods).T
    return np.hstack([np.cos(angles), np.sin(angles[:, 1:])])


def fixed(kernel, n_inducing, **options):
    return FourierSVGPRegressor(
        kernel, n_inducing=n_inducing, optimizer=None, normalize_y=False, alpha=0, **options
    )


@signals
def test_the_features_add_up_to_the_kernel_repeated_with_their_periods(n_columns, signal):
    X = rows(30, n_columns)[0]
    waves, variances = laid_out(signal, X, 3001)
    features = plain_features(waves, X)
    copies = np.indices([5] * n_columns).reshape(n_columns, -1).T - 2
    repeated = sum(signal(X, X + copy * waves.periods) for copy in copies)
    rest = repeated - features * variances[:-1] @ features.T
    assert_allclose(rest.diagonal(), variances[-1], atol=1e-7)
    assert np.abs(rest).max() < 1e-3
    assert np.abs(repeated - signal(X)).max() < 0.02


@signals
@pytest.mark.parametrize("is_noise", [False, True])
def test_the_bound_and_its_gradient_equal_their_dense_forms(n_columns, signal, is_noise):
    X, y = rows(150, n_columns)
    kernel = signal + WhiteKernel(0.1)
    waves, _ = laid_out(kernel, X, 101)
    features = plain_features(waves, X)

    def dense(theta):
        moved = kernel.clone_with_theta(theta)
        variances = feature_variances(covariance_of_kernel(moved, X), waves)
        noise = moved.k2.noise_level + 0.02 + is_noise * variances[-1]
        matrix = features * variances[:-1] @ features.T + noise * np.eye(len(X))
        trace = 0 if is_noise else len(X) * variances[-1] / noise
        return trace / 2 - stats.multivariate_normal(cov=matrix).logpdf(y)

    sums = WaveSums.of(waves, Sites.of_rows(X, y[:, None], np.full(len(X), 0.02)), 0.3, Runner())
    sums = replace(sums, is_noise=is_noise)
    value, gradient = WaveLoss(sums, waves.columns, n_columns, kernel)(kernel.theta)
    assert_allclose(value, dense(kernel.theta), atol=1e-6)
    assert_allclose(gradient, central_differences(dense, kernel.theta), atol=1e-4)


@signals
@pytest.mark.parametrize("trend", [None, "linear"])
def test_predictions_equal_their_dense_form(n_columns, signal, trend):
    X, y = rows(200, n_columns)
    queries = 0.1 + 0.8 * rows(30, n_columns, seed=1)[0]
    known = np.linspace(0, 0.2, len(X))
    model = fixed(signal + WhiteKernel(0.1), 121, trend=trend).fit(X, y, noise_variance=known)
    waves, variances = laid_out(signal, X, 121)

    def kernel(first, second=None):
        other = plain_features(waves, first if second is None else second)
        return plain_features(waves, first) * variances[:-1] @ other.T

    bases = [np.column_stack([np.ones(len(one)), one]) for one in (X, queries)] if trend else []
    mean, covariance = dense_kriging(kernel, X, y, queries, 0.1 + known, *bases)
    covariance += variances[-1] * np.eye(len(queries))
    tolerance = 1e-4 if trend else 1e-8
    found, std = model.predict(queries, return_std=True, include_noise=False)
    assert_allclose([found, std**2], [mean, covariance.diagonal()], atol=tolerance)
    found = model.predict(queries, return_cov=True, include_noise=False)[1]
    assert_allclose(found, covariance, atol=tolerance)
    groups = np.arange(30) % 3
    shares = (groups == np.arange(3)[:, None]) / 10
    std = model.predict_average(queries, groups, return_std=True)[1]
    assert_allclose(std**2, np.diag(shares @ covariance @ shares.T), atol=tolerance)
    draws = model.sample_y(queries, 4000, random_state=0, include_noise=False)
    assert_allclose(np.cov(draws), covariance, atol=0.1 * covariance.max())


def test_the_bound_rises_to_the_exact_likelihood():
    rng = np.random.default_rng(0)
    X = rng.random((300, 2))
    kernel = 1.0 * Matern(0.15, nu=2.5) + WhiteKernel(0.1)
    y = np.linalg.cholesky(kernel(X)) @ rng.standard_normal(300)
    exact = KrigingRegressor(kernel, optimizer=None).fit(X, y).log_marginal_likelihood_value_
    gaps = [exact - fixed(kernel, size).fit(X, y).elbo_ for size in (200, 800, 2400)]
    assert gaps[0] > 10 * gaps[1] > 50 * abs(gaps[2])
    assert abs(gaps[2]) < 0.1


@pytest.fixture(scope="module")
def noisy():
    rng = np.random.default_rng(0)
    X = rng.random((21000, 2))
    field = random_field(X, rng, 0.25, 3.5)
    y = field + rng.standard_normal(len(X))
    return X[:20000], y[:20000], X[20000:], field[20000:]


def test_many_noisy_rows_are_averaged_with_honest_errors(noisy):
    X, y, queries, truth = noisy
    model = FourierSVGPRegressor().fit(X, y)
    mean, std = pickle.loads(pickle.dumps(model)).predict(queries, True, include_noise=False)
    assert 50 < model.n_inducing_ < 1500
    assert rmse(mean, truth) < 1.03 * rmse(
        LocalApproxGPRegressor().fit(X, y).predict(queries), truth
    )
    assert 0.75 < rmse((mean - truth) / std, 0) < 1.3
    other = FourierSVGPRegressor().fit(X * [1e6, 1e-3] + [1e9, 5], 1e4 * y - 7)
    assert_allclose(other.predict(queries * [1e6, 1e-3] + [1e9, 5]), 1e4 * mean - 7, atol=50)


def test_the_waves_do_not_repeat_beyond_the_data(noisy):
    X, y, *_ = noisy
    model = FourierSVGPRegressor().fit(X[:5000], y[:5000])
    line = np.column_stack([np.append(np.linspace(0.9, 12, 4000), 1e300), np.full(4001, 0.5)])
    mean, std = model.predict(line, return_std=True, include_noise=False)
    assert np.abs(np.diff(mean)).max() < 0.1
    assert np.ptp(mean[1000:]) < 0.01
    assert std[1000:].min() > 0.5


def test_kriging_takes_over_on_a_rough_field_unless_features_are_asked_for():
    rng = np.random.default_rng(0)
    X = rng.random((5000, 2))
    y = random_field(X, rng, 0.1, 0.5) + rng.normal(0, 0.02, len(X))
    model = FourierSVGPRegressor().fit(X, y)
    assert model.n_inducing_ == 0
    assert np.isnan(model.elbo_)
    assert FourierSVGPRegressor(n_inducing=99).fit(X, y).n_inducing_ == 99


@pytest.mark.parametrize(("kernel", "n_columns"), [(None, 4), (RationalQuadratic(), 2)])
def test_features_that_cannot_be_made_are_refused(kernel, n_columns):
    with pytest.raises(ValueError, match="n_inducing asks for Fourier features"):
        FourierSVGPRegressor(kernel, n_inducing=50, optimizer=None).fit(*rows(50, n_columns))


def test_a_faint_fine_wave_beyond_the_kernels_spectrum_is_found():
    rng = np.random.default_rng(0)
    X = rng.random((40000, 1))
    truth = 2 * np.sin(9 * X[:, 0]) + 0.08 * np.sin(70 * X[:, 0])
    model = FourierSVGPRegressor().fit(X, truth + rng.standard_normal(len(X)))
    assert rmse(model.predict(X), truth) < 0.04


def test_a_tiny_length_scale_needs_no_more_candidates_than_any_other():
    waves, _ = laid_out(Matern(1e-6), rows(20, 2)[0], 101)
    assert waves.size == 101
    assert waves.table.limits.max() < 6
