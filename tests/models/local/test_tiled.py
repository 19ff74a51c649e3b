"""The default for few columns: continuous maps, whose error falls with the rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data, random_field, rmse
from sklgp import LocalApproxGPRegressor


@pytest.fixture(scope="module")
def cloudy():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 2))
    X = np.tile(X[np.linalg.norm(X - 0.5, axis=1) > 0.2], (2, 1))
    y = random_field(X, rng, 0.3, 0.5) + random_field(X, rng, 0.03, 2.5) * X[:, 0]
    return LocalApproxGPRegressor().fit(X, y + 0.1 * X[:, 1] * rng.standard_normal(len(X)))


def test_the_calibrated_mean_and_std_are_continuous(cloudy):
    """A jump would not shrink with the step."""
    assert cloudy.method_ == "tiles"
    assert len(cloudy.kernels_[0]) > 1
    steps = []
    for n_steps in (3000, 30000):
        found = cloudy.predict(np.linspace([-0.2, 0.1], [1.2, 0.9], n_steps), return_std=True)
        steps.append(np.abs(np.diff(found)).max(axis=1))
    assert (np.divide(*steps) > 7).all()


def test_a_row_is_the_same_alone_and_in_a_large_map(cloudy):
    Z, _ = make_data(40000, seed=1)
    whole = np.array(cloudy.predict(Z, return_std=True))
    assert_allclose(cloudy.predict(Z[5:6], return_std=True), whole[:, 5:6], rtol=1e-13)
    assert_allclose(cloudy.predict(Z[::-400]), whole[0, ::-400], rtol=1e-13)


def test_neighbours_come_nearest_first(cloudy):
    neighbors = cloudy.local_neighbors(cloudy.X_train_[:5])
    assert neighbors.shape == (5, cloudy.n_neighbors_)
    assert_array_equal(neighbors[:, 0], np.arange(5))


def test_many_columns_keep_a_design_for_each_query():
    X, y = make_data(100, 5)
    with pytest.raises(ValueError, match="at most 4 columns"):
        LocalApproxGPRegressor(method="tiles").fit(X, y)
    with pytest.raises(ValueError, match="no local_fit"):
        LocalApproxGPRegressor(method="tiles", local_fit="noise").fit(X[:, :2], y)


def test_heavy_noise_is_averaged_over_far_more_rows_than_a_design_has():
    rng = np.random.default_rng(0)
    X = rng.random((41000, 2))
    f = random_field(X, rng, 0.6, 2.5)
    noise_std = 0.7 + 0.6 * X[:, 0]
    y = f + noise_std * rng.standard_normal(len(X))
    model = LocalApproxGPRegressor().fit(X[1000:], y[1000:])
    mean, std = model.predict(X[:1000], return_std=True)
    assert rmse(mean, f[:1000]) < 0.6 / np.sqrt(model.n_neighbors_)
    assert rmse(std, noise_std[:1000]) < 0.06
    saved = pickle.dumps(model)
    assert len(saved) < 1.3 * (X[1000:].nbytes + y[1000:].nbytes)
    assert_array_equal(pickle.loads(saved).predict(X[:1000], return_std=True), [mean, std])


def test_pools_do_not_average_away_a_ripple_that_single_rows_cannot_show():
    rng = np.random.default_rng(0)
    X = rng.random((100_000, 1))
    f = 3 * np.sin(6 * X[:, 0]) + 0.5 * np.sin(2000 * X[:, 0])
    model = LocalApproxGPRegressor(structure=None).fit(X, f + rng.standard_normal(len(X)))
    mean, std = model.predict(X[:2000], return_std=True, include_noise=False)
    assert rmse(mean, f[:2000]) < 0.14
    assert np.mean(np.abs(mean - f[:2000]) < 2 * std) > 0.88
