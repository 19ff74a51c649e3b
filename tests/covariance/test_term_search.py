"""Neighbours that follow each term of a kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Kernel, WhiteKernel
from sklearn.gaussian_process.kernels import ConstantKernel as C

from common import dense_kriging, rmse
from sklgp import LocalApproxGPRegressor
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.term_search import TermSearch, in_turn, search_by_term
from sklgp._covariance.views import distortion

DAYS_AND_SITES = (
    C(1.0) * RBF([1e4, 1e4, 0.01]) + C(0.09) * RBF([1e-4, 1e-4, 1e5]) + WhiteKernel(0.04)
)


class Tanimoto(Kernel):
    def __init__(self):
        pass

    def __call__(self, X, Y=None, eval_gradient=False):
        Y = X if Y is None else Y
        shared = X @ Y.T
        K = shared / ((X * X).sum(axis=1)[:, None] + (Y * Y).sum(axis=1) - shared)
        return (K, np.empty((*K.shape, 0))) if eval_gradient else K

    def diag(self, X):
        return np.ones(len(X))

    def is_stationary(self):
        return False


def test_lists_are_merged_by_rank_without_repeats():
    lists = [np.array([[4, 2, 9, 1], [3, -1, -1, -1]]), np.array([[4, 7, 2, 8], [3, 5, -1, -1]])]
    assert_array_equal(in_turn(lists), [[4, 2, 7, 9], [3, 5, -1, -1]])


def test_distortion_ignores_size_and_sees_shape():
    metric = np.array([[2.0, 1.0], [0.0, 1e-6]])
    assert_allclose(distortion(metric, 50 * metric), 1, 1e-3)
    assert_allclose(distortion(np.diag([3.0, 1.0]) @ metric, metric), 3, 1e-3)


@pytest.mark.parametrize(
    ("kernel", "has_terms"),
    [
        (RBF([0.1, 0.2, 5]) + RBF([1, 3, 40]), False),
        (RBF(0.5) ** 1.5, False),
        (DAYS_AND_SITES, True),
        (ExpSineSquared(1, 0.3) ** 1.5, True),
    ],
)
def test_only_terms_that_disagree_get_searches_of_their_own(kernel, has_terms):
    points = np.random.default_rng(0).random((600, 3))
    search = search_by_term(points, covariance_of_kernel(kernel, points))
    assert isinstance(search, TermSearch) == has_terms


def test_the_time_mean_at_a_new_station_has_the_exact_std():
    rng = np.random.default_rng(0)
    station, day = np.divmod(np.arange(33 * 150), 150)
    X = np.column_stack([rng.random((33, 2))[station], day])
    y = rng.normal(size=150)[day] + rng.normal(0, 0.3, 33)[station] + rng.normal(0, 0.2, len(X))
    is_new = station >= 30
    model = LocalApproxGPRegressor(DAYS_AND_SITES, optimizer=None).fit(X[~is_new], y[~is_new])
    draws = model.sample_y(X[is_new], 1000, include_noise=False).reshape(3, 150, -1).mean(axis=1)
    _, std = model.predict_average(X[is_new], station[is_new], return_std=True)
    # The new station's own effect, and the mean of the thirty that the days are measured by.
    exact = np.sqrt(0.09 + 0.09 / 30 + 0.04 / 4500)
    assert_allclose([draws.std(axis=1), std], exact, rtol=0.1)


def test_a_periodic_kernel_forecasts_as_the_exact_one_does():
    t = np.arange(9 * 280)[:, None] / 280
    f = 0.4 * t[:, 0] + 2 * np.sin(2 * np.pi * t[:, 0]) + 0.6 * np.cos(4 * np.pi * t[:, 0])
    y = f + np.random.default_rng(0).normal(0, 0.3, len(f))
    kernel = C(4.0) * RBF(10.0) + C(2.0) * RBF(30.0) * ExpSineSquared(1.0, 1.0) + WhiteKernel(0.09)
    past, future = slice(8 * 280), slice(8 * 280, None, 4)
    exact = dense_kriging(kernel, t[past], y[past], t[future], 0)[0]
    model = LocalApproxGPRegressor(kernel, optimizer=None).fit(t[past], y[past])
    assert rmse(model.predict(t[future]), y[future]) < 1.15 * rmse(exact, y[future])
    years = np.floor(t[model.local_neighbors(t[[-140]])[0], 0])
    assert len(set(years)) >= 5


def test_more_fingerprints_do_no_harm():
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((2500, 256)) < 0.1)
    y = X @ rng.standard_normal(256) + rng.normal(0, 0.3, len(X))
    model = LocalApproxGPRegressor(C(20.0) * Tanimoto() + WhiteKernel(0.1), optimizer=None)
    errors = [rmse(model.fit(X[:n], y[:n]).predict(X[2300:]), y[2300:]) for n in (2000, 2300)]
    assert errors[1] < 1.05 * errors[0]
