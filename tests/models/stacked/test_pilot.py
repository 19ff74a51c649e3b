"""The pilot fit, and the grids that are laid around it."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Matern

from common import make_data
from sklgp import StackedSpatialRegressor
from sklgp._data.columns import Rows
from sklgp._data.sites import Sites
from sklgp._models.stacked import pilot


def exact_field(n_rows):
    """A draw from a Matern field, with no noise."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 2))
    root = np.linalg.cholesky(Matern(0.5, nu=1.5)(X) + 1e-10 * np.eye(n_rows))
    return X, root @ rng.normal(size=n_rows)


def noise_ratios(model):
    return np.array([one["noise_ratio"] for one in model.grid_[:3]])


def test_a_pilot_without_noise_still_gets_noisy_candidates():
    X, y = exact_field(300)
    ratios = noise_ratios(StackedSpatialRegressor().fit(X, y))
    assert ratios[1] > 3 * ratios[0]
    assert_allclose(ratios[2], 5 * ratios[1])


def test_known_noise_is_not_added_again_by_the_grid():
    X, y = exact_field(300)
    y += np.random.default_rng(1).normal(0, 0.05, 300)
    model = StackedSpatialRegressor().fit(X, y, noise_variance=0.06**2)
    assert noise_ratios(model).max() * model.covariance_[0, 0] < 0.05 * 0.06**2


def test_global_experts_get_a_kernel_for_their_own_spacing():
    # A random walk, joined by straight lines, is smooth to neighbours and rough to distant sites.
    rng = np.random.default_rng(0)
    X = rng.random((3000, 1))
    steps = np.interp(X[:, 0], np.linspace(0, 1, 600), rng.standard_normal(600).cumsum())
    model = StackedSpatialRegressor().fit(X, steps + rng.normal(0, 0.02, 3000))
    candidate = model._posteriors[0].global_experts.grid[0]
    assert model.grid_[0]["nu"] > 0.5 and candidate.nu == 0.5


def test_each_target_has_a_prior_in_its_own_units():
    X, y = make_data(100)
    Y = np.column_stack([y, 1e-4 * (y + np.random.default_rng(1).normal(0, 0.02, 100))])
    model = StackedSpatialRegressor(normalize_y=False).fit(X, Y)
    std = model.predict(X, return_std=True)[1]
    assert_allclose(std[:, 1] / std[:, 0], 1e-4, rtol=0.3)


def test_the_pilot_scores_more_of_larger_data(monkeypatch):
    X, y = make_data(9000)
    rng = np.random.default_rng(0)
    model = StackedSpatialRegressor(grid={"nu": [0.5]}).fit(X[:20], y[:20])
    scored = []
    for n_sites in (9000, 4500):
        monkeypatch.setattr(pilot, "_SITES_PER_BUDGET", n_sites)
        fitter = model._pilots(Rows(X, X[:, :0]), has_known_noise=False)
        found = fitter.fit(Sites.of_rows(X, y[:, None], np.zeros(9000)), np.arange(9000), rng)
        scored.append(found.choice.defaults.likelihood.n_rows)
    assert scored[1] > 1.5 * scored[0]
