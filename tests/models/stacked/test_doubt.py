"""What the stacked model must stay unsure of, and what that may cost."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern

from common import make_data
from sklgp import StackedSpatialRegressor
from sklgp.metrics import interval_coverage


def test_six_exact_rows_do_not_settle_a_given_kernels_length():
    queries = np.linspace(0, 10, 100)[:, None]
    for seed in range(20):
        x = np.random.default_rng(seed).uniform(0, 10, (6, 1))
        model = StackedSpatialRegressor(1 * RBF()).fit(x, (x * np.sin(x))[:, 0])
        truth = (queries * np.sin(queries))[:, 0]
        assert interval_coverage(truth, *model.predict(queries, return_std=True)) > 0.5


def test_the_intercept_of_a_field_as_wide_as_the_data_is_covered():
    rng = np.random.default_rng(0)
    scores = []
    for _ in range(30):
        X = rng.random((300, 3))
        field = np.linalg.cholesky(Matern(1, nu=0.5)(X[:, :2])) @ rng.standard_normal(300)
        y = 1 + field + X[:, 2] + rng.normal(0, 0.2, 300)
        model = StackedSpatialRegressor(spatial_features=[0, 1]).fit(X, y)
        scores.append((model.intercept_ - 1) / model.intercept_std_)
    assert np.mean(np.abs(scores) < 1.96) >= 0.9 and np.std(scores) > 0.5
    draws = model.sample_posterior(X[:3], 4000)
    assert_allclose(draws.intercept.std(), model.intercept_std_, rtol=0.06)
    assert_allclose(draws.latent.std(axis=1), model.predict_latent(X[:3], True)[1], rtol=0.06)


@pytest.mark.resources
@pytest.mark.thorough
def test_a_hundred_targets_take_bounded_memory():
    X, y = make_data(3000)
    targets = y[:, None] + np.random.default_rng(0).normal(0, 0.3, (3000, 100))
    tracemalloc.start()
    try:
        model = StackedSpatialRegressor().fit(X, targets)
        model.predict(X[:600], return_std=True)
        model.log_predictive_density(X[:100], targets[:100])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300e6
