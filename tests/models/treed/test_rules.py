"""Where thresholds are placed, and which draw is shown."""

from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from sklgp import TreedGPRegressor
from sklgp._mcmc.trees.rules import Rules
from sklgp._models.treed.best_tree import central_rules, most_probable

NOISE = np.random.default_rng(0).normal(0, 0.01, 40)
IS_HIGH = np.arange(40) >= 20


def test_a_jump_within_a_gap_is_predicted_as_a_ramp():
    X = np.append(np.linspace(0, 1, 20), np.linspace(2, 3, 20))[:, None]
    model = TreedGPRegressor(leaf_model="constant", n_trees=400, thin=1).fit(X, IS_HIGH + NOISE)
    assert_allclose(model.predict([[1.2], [1.5], [1.8]]), [0.2, 0.5, 0.8], atol=0.1)
    assert model.tree_.threshold[0] == 1.5


def test_a_threshold_between_adjacent_floats_still_parts_them():
    low = np.nextafter(1.0, 2)
    table = np.array([[low], [np.nextafter(low, 2)]])
    rules = central_rules(stump(threshold=low), table)
    assert rules.threshold[0] == low


def test_absent_categories_are_shown_on_the_larger_side():
    rules = stump(threshold=np.nan)
    rules.goes_left[0] = [True, False, True, True]
    table = np.array([[0.0], [1.0], [1.0]])
    assert_array_equal(central_rules(rules, table).goes_left[0], [True, False, False, False])


def stump(threshold, feature=0):
    return Rules(
        left=np.array([1, -1, -1]),
        right=np.array([2, -1, -1]),
        feature=np.array([feature, -1, -1]),
        threshold=np.array([threshold, np.nan, np.nan]),
        goes_left=np.zeros((3, 4), dtype=bool),
    )


def test_the_commonest_tree_is_shown_though_a_rare_one_is_denser():
    linear = SimpleNamespace(factors=np.zeros((2, 1)))
    curved = SimpleNamespace(factors=np.ones((2, 1)))
    common = stump(0.5)
    rare = stump(0.5, feature=1)
    trees = [(rare, linear), (common, curved), (common, linear), (common, linear)]
    assert most_probable(trees, np.array([9.0, 5.0, 1.0, 2.0])) == 3


def test_leaves_of_one_row_predict_a_finite_spread():
    X = np.arange(6.0)[:, None]
    model = TreedGPRegressor(leaf_model="constant", min_samples_leaf=1, n_chains=1)
    std = model.fit(X, [0, 0.1, 9, 0.2, 0.15, 0.05]).predict(X, return_std=True)[1]
    assert np.isfinite(std).all() and (model.log_predictive_density(X, np.zeros(6)) > -99).all()
