import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from common import dense_kriging, make_data
from sklgp import LocalApproxGPRegressor


def with_a_hole(n_rows, noise=0.05):
    X, y = make_data(n_rows, noise=noise)
    outside = np.hypot(*(X - 0.5).T) > 0.15
    return X[outside], y[outside]


def grid(n_per_side, low=0.0, high=1.0):
    return np.stack(np.meshgrid(*[np.linspace(low, high, n_per_side)] * 2), axis=2).reshape(-1, 2)


@pytest.mark.parametrize(
    "kernel", [Matern(0.1, nu=0.5), Matern(0.15) + WhiteKernel(0.01), RBF(0.06) + WhiteKernel(1e-3)]
)
def test_covariance_is_close_to_the_exact_one(instruction_set, kernel):
    (X, y), Z = with_a_hole(1200), grid(16, 0.3, 0.7)
    model = LocalApproxGPRegressor(kernel, n_neighbors=80, optimizer=None, normalize_y=False)
    covariance = model.fit(X, y).predict(Z, return_cov=True)[1]
    exact = dense_kriging(kernel, X, y, Z, 1e-10)[1]
    assert np.linalg.norm(covariance - exact) < 0.1 * np.linalg.norm(exact)
    assert_allclose(covariance.sum(), exact.sum(), rtol=0.15)


@pytest.mark.parametrize(
    "options", [{"n_neighbors": 30}, {"local_fit": "both", "n_neighbors": 20}, {"trend": "linear"}]
)
def test_draws_have_the_predicted_covariance(options):
    (X, y), Z = with_a_hole(300), np.vstack([grid(6, 0.35, 0.65), [[1.5, 1.5]]])
    model = LocalApproxGPRegressor(**options).fit(X, y)
    mean, covariance = model.predict(Z, return_cov=True)
    draws, std = model.sample_y(Z, 40000), np.sqrt(np.diag(covariance))
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.025)
    assert_allclose((np.cov(draws) - covariance) / np.outer(std, std), 0, atol=0.035)
    upper = model.predict_quantiles(Z, 0.99)
    assert_allclose((draws > upper).mean(), 0.01, atol=0.001)


@pytest.mark.parametrize("noise", [0.002, 0.05])
def test_draws_on_a_fine_grid_are_smooth_and_have_the_predicted_std(noise):
    (X, y), Z = with_a_hole(150, noise), grid(100, 0.2, 0.8)
    model = LocalApproxGPRegressor().fit(X, y)
    mean, std = model.predict(Z, return_std=True, include_noise=False)
    z = (model.sample_y(Z, 600, include_noise=False) - mean[:, None]) / std[:, None]
    assert_allclose(z.std(axis=1), 1, atol=0.2)
    assert np.diff(z.reshape(100, 100, -1), axis=0).std() < 0.3


@pytest.mark.thorough
def test_a_whole_map_is_drawn_in_little_memory():
    (X, y), Z = with_a_hole(4000), grid(317)
    kernel = Matern(0.02, nu=0.5)
    model = LocalApproxGPRegressor(kernel, method="nn", n_neighbors=30, optimizer=None).fit(X, y)
    mean, std = model.predict(Z, return_std=True)
    tracemalloc.start()
    draws = model.sample_y(Z, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    z = ((draws - mean[:, None]) / std[:, None]).reshape(317, 317, 2)
    assert_allclose([z.mean(), z.std()], [0, 1], atol=0.05)
    assert np.mean(z[1:] * z[:-1]) > 0.5


def test_repeated_queries_share_their_field_but_not_their_noise():
    model = LocalApproxGPRegressor(n_neighbors=20).fit(*make_data())
    Z = np.tile([[0.2, 0.3], [0.7, 0.1]], (2, 1))
    latent, noisy = (model.sample_y(Z, 3, include_noise=flag) for flag in (False, True))
    assert_allclose(latent[:2], latent[2:], rtol=1e-12)
    assert (noisy[:2] != noisy[2:]).all()
