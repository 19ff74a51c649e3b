import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from common import dense_kriging, make_data, rmse, truth
from sklgp import LocalApproxGPRegressor

KERNEL = Matern(0.3, nu=2.5) + WhiteKernel(0.01)
X, y = make_data(120)
STEPS = np.linspace(0.1, 0.9, 12)
PATH = np.column_stack([STEPS, STEPS**2])


@pytest.fixture(scope="module")
def model():
    return LocalApproxGPRegressor(KERNEL, optimizer=None, normalize_y=False).fit(X, y)


def test_picks_are_added_and_then_dropped_as_brute_force_would(model):
    def variance_left(rows):
        return np.trace(dense_kriging(KERNEL, X[rows], y[rows], PATH, 0)[1])

    picks = []
    for _ in range(9):
        others = set(range(len(X))) - set(picks)
        picks.append(min(others, key=lambda row: variance_left([*picks, row])))
    for _ in range(3):
        picks.remove(
            min(picks, key=lambda row: variance_left([one for one in picks if one != row]))
        )
    assert_array_equal(model.path_neighbors(PATH, 6), picks)


def test_the_result_is_exact_kriging_from_the_picks(model):
    rows = model.path_neighbors(PATH, 25)
    mean, covariance = dense_kriging(KERNEL, X[rows], y[rows], PATH, 0)
    found = model.predict_path(PATH, 25)
    assert_allclose(found[0], mean, atol=1e-7)
    assert_allclose(found[1], covariance, atol=1e-7)
    noise_free = model.predict_path(PATH, 25, include_noise=False)[1]
    assert_allclose(noise_free, covariance - 0.01 * np.eye(12), atol=1e-7)


def test_a_path_is_smoother_than_rows_with_their_own_designs():
    X, y = make_data(3000, noise=0.01)
    kernel = RBF(0.3) + WhiteKernel(1e-4)
    model = LocalApproxGPRegressor(kernel, optimizer=None, method="alc").fit(X, y)
    steps = np.linspace(0.2, 0.5, 60)
    path = np.column_stack([steps, steps**2])
    before = model.predict(path)
    shared, own = (np.diff(mean - truth(path), 2) for mean in (model.predict_path(path)[0], before))
    assert rmse(shared, 0) < 0.1 * rmse(own, 0)
    assert_array_equal(model.predict(path), before)


def test_units_covariates_and_targets_carry_through():
    covariate = np.random.default_rng(1).random(132)
    values = 1000 + 50 * np.column_stack([y + covariate[:120], -y])
    model = LocalApproxGPRegressor(spatial_features=[0, 1])
    model.fit(np.column_stack([X, covariate[:120]]), values)
    path = np.column_stack([PATH, covariate[120:]])
    mean, covariance = model.predict_path(path, 60)
    expected, std = model.predict(path, return_std=True)
    assert covariance.shape == (12, 12, 2)
    assert np.all(np.abs(mean - expected) < 0.5 * std)
    assert_allclose(np.sqrt(np.einsum("iit->it", covariance)), std, rtol=0.2)


def test_oversized_requests_are_refused(model):
    with pytest.raises(ValueError, match="n_neighbors"):
        model.predict_path(PATH, 10**6)
    with pytest.raises(ValueError, match="Split the path"):
        model.predict_path(np.zeros((10**5, 2)))
