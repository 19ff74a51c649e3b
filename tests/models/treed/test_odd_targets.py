"""Targets that a normal likelihood would take too literally: ties, and lone wild values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data, rmse, truth
from sklgp import TreedGPRegressor
from sklgp.metrics import negative_log_predictive_density

QUICK = {"n_chains": 2, "n_burn": 24, "n_draws": 20, "n_trees": 10}
X, y = make_data()
Z = make_data(500, seed=1)[0]
TIED = {
    "counts": lambda f, rng: rng.poisson(np.exp(2 * f - 2)),
    "rare events": lambda f, rng: rng.poisson(0.1, len(f)),
    "labels": lambda f, rng: rng.logistic(size=len(f)) < 3 * f,
    "often zero": lambda f, rng: np.maximum(rng.normal(f - 0.5, 0.1), 0),
}


@pytest.mark.parametrize("kind", TIED)
def test_ties_are_not_taken_for_certainty(kind):
    rng = np.random.default_rng(0)
    seen, new = (TIED[kind](truth(rows), rng).astype(float) for rows in (X, Z))
    mean, std = TreedGPRegressor(**QUICK).fit(X, seen).predict(Z, return_std=True)
    baseline = negative_log_predictive_density(
        new, np.full(500, seen.mean()), np.full(500, seen.std())
    )
    assert negative_log_predictive_density(new, mean, std) < baseline + 0.2


def test_ties_from_an_idle_column_are_still_interpolated():
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 13)] * 2), axis=2).reshape(-1, 2)
    models = [TreedGPRegressor(random_state=seed, **QUICK) for seed in range(3)]
    means = [model.fit(grid, np.sin(6 * grid[:, 0])).predict(Z) for model in models]
    assert np.median([rmse(mean, np.sin(6 * Z[:, 0])) for mean in means]) < 1e-4


def test_a_plateau_adds_no_noise_to_other_leaves():
    model = TreedGPRegressor(**QUICK).fit(X, (X[:, 0] > 0.5) * (100 + y))
    assert_allclose(model.predict([[0.8, 0.5]], return_std=True)[1], 0.05, rtol=0.3)


@pytest.mark.parametrize("glitch", [30, -9999, 1e37])
@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_a_glitch_is_left_out_of_its_own_target(glitch):
    targets = np.column_stack([y, y])
    targets[7, 1] = glitch
    model = TreedGPRegressor(**QUICK).fit(X, targets)
    mean, std = model.predict(Z, return_std=True)
    assert_array_equal(model.outliers_, [7])
    assert [tree.n_node_samples[0] for tree in model.trees_] == [200, 199]
    assert rmse(mean[:, 1], truth(Z)) < 0.03 and std.max() < 0.1
    assert_allclose(model.y_train_[7, 1], (glitch - y.mean()) / y.std(), rtol=0.02)


@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_a_glitch_may_be_all_of_a_category():
    is_glitch, codes = np.arange(200) == 7, np.arange(200) % 2
    table = np.column_stack([X, np.where(is_glitch, 2, codes)])
    model = TreedGPRegressor(categorical_features=[2], **QUICK)
    model.fit(table, np.where(is_glitch, 999, y + codes))
    assert_array_equal(model.outliers_, [7])
    assert model.split_probability_[2] > 0.5 and np.abs(model.predict(table)).max() < 4


@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_peaks_without_noise_and_thin_regimes_are_kept():
    brief = {"n_chains": 1, "n_burn": 0, "n_draws": 1}
    peak = 30 * (np.arange(200) == 7)
    assert TreedGPRegressor(**brief).fit(X, truth(X) + peak).outliers_.size == 0
    assert TreedGPRegressor(noise_level=0, **brief).fit(X, y + peak).outliers_.size == 0
    rows, values = make_data(1000, 5)
    values[np.argsort(rows[:, 4])[:9]] += 30
    values[7] -= 30
    assert_array_equal(TreedGPRegressor(**brief).fit(rows, values).outliers_, [7])


def test_doubt_at_a_front_does_not_shift_exact_rows_elsewhere():
    rows = np.random.default_rng(1).random((400, 2))
    values = rows[:, 0] + 2 * (rows.sum(axis=1) > 1)
    model = TreedGPRegressor(n_chains=1).fit(rows[:200], values[:200])
    assert model.bounds_[0] == 0
    assert np.median(np.abs(model.predict(rows[200:]) - values[200:])) < 1e-6
