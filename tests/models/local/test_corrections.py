"""Each correction that the default fit learns from held-out sites."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from common import make_data, random_field, rmse
from sklgp import LocalApproxGPRegressor
from sklgp._models.local import calibration
from sklgp.datasets import make_borehole


def terraces(seed):
    """Return a fine field on steep terraces, which no one kernel suits, and nine round gaps."""
    rng = np.random.default_rng(seed)
    X = rng.random((2500, 2))
    y = random_field(X, rng, 0.04, 2.5) + 2 * np.tanh(4 * random_field(X, rng, 0.4, 1.5))
    return X, y, np.linalg.norm(3 * X % 1 - 0.5, axis=1) < 0.33


def nearest(**options):
    return LocalApproxGPRegressor(n_neighbors=30, method="nn", **options)


@pytest.mark.thorough
def test_a_blend_fills_gaps_better_than_its_leading_kernel(monkeypatch):
    def errors():
        for X, y, in_gap in map(terraces, range(4)):
            yield rmse(nearest().fit(X[~in_gap], y[~in_gap]).predict(X[in_gap]), y[in_gap])

    blended = np.array([*errors()])
    monkeypatch.setattr(calibration, "_MAX_KERNELS", 1)
    assert np.mean(blended / [*errors()]) < 0.99


def test_error_bars_suit_gaps_that_the_kernel_misjudges():
    # All the waves have one length, which no Matern kernel allows for.
    X = np.random.default_rng(0).random((5000, 2))
    rng = np.random.default_rng(1)
    angles, phases = rng.uniform(0, 2 * np.pi, (2, 40))
    y = np.cos(90 * X @ [np.cos(angles), np.sin(angles)] + phases).sum(axis=1) / np.sqrt(20)
    y += rng.normal(0, 0.05, len(X))
    in_gap = np.linalg.norm(5 * X % 1 - 0.5, axis=1) < 0.25
    mean, std = nearest().fit(X[~in_gap], y[~in_gap]).predict(X[in_gap], return_std=True)
    assert 0.92 < rmse(mean / std, y[in_gap] / std) < 1.08


def test_far_away_the_spread_is_the_priors_with_an_allowance_for_fitting():
    X, y, _ = terraces(0)
    y = y - y[:300].mean()
    model = nearest(normalize_y=False).fit(X[:300], y[:300])
    far = np.array([[1e7, 1e7]])
    prior = model.kernel_.diag(far)
    allowance = 1 + 2 * len(model.kernel_.theta) / 300
    assert_allclose(model.predict(far, return_std=True)[1] ** 2, allowance * prior, rtol=1e-6)


def test_replicates_set_the_noise_where_they_are():
    sites, truth = make_data(150, noise=0)
    noise = np.where(sites[:, 0] < 0.5, 0.05, 0.3)
    rows = np.repeat(np.arange(150), 8)
    y = truth[rows] + np.random.default_rng(0).normal(0, noise[rows])
    model = LocalApproxGPRegressor().fit(sites[rows], y)
    assert_allclose(model.predict([[0.1, 0.5], [0.9, 0.5]], True)[1], [0.05, 0.3], rtol=0.35)


@pytest.mark.parametrize("data", ["simulator", "noisy"])
@pytest.mark.thorough
def test_the_design_with_the_least_error_is_chosen(data):
    X, y = make_borehole(3000, random_state=0) if data == "simulator" else make_data(3000, noise=1)
    errors = {}
    for method in ("nn", "alc"):
        model = LocalApproxGPRegressor(method=method, n_neighbors=20).fit(X[:2500], y[:2500])
        errors[method] = rmse(model.predict(X[2500:]), y[2500:])
    chosen = LocalApproxGPRegressor(n_neighbors=20).fit(X[:2500], y[:2500]).method_
    assert errors[chosen] < 1.02 * min(errors.values())
