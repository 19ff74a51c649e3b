"""Each device of the chains' start, on data that need it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

from common import make_data, rmse, truth
from sklgp import TreedGPRegressor

QUICK = {"n_chains": 2, "n_burn": 24, "n_draws": 20, "n_trees": 10}
# These chains have no time to make up for a poor start.
BRIEF = {"n_chains": 1, "n_burn": 4, "n_draws": 4, "n_trees": 4, "max_depth": 0}


def error(function, n_rows, n_columns, seed, **options):
    """Return the error of a fit to noisy values of a function, on the unit cube."""
    rng = np.random.default_rng(seed)
    X, queries = rng.random((2, n_rows, n_columns))
    model = TreedGPRegressor(**options).fit(X, function(X) + rng.normal(0, 0.05, n_rows))
    return rmse(model.predict(queries), function(queries))


def test_fine_detail_is_not_taken_for_noise():
    assert error(lambda X: np.sin(150 * X[:, 0]), 250, 1, seed=0, **BRIEF) < 0.08


def test_noise_is_not_taken_for_fine_detail():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        model = TreedGPRegressor(**BRIEF).fit(rng.random((150, 3)), rng.normal(size=150))
        assert model.noise_level_ > 0.5


def test_one_curved_column_is_found_among_many():
    errors = [error(lambda X: np.sin(10 * X[:, 0]), 80, 40, seed, **BRIEF) for seed in range(3)]
    assert max(errors) < 0.1


def test_idle_columns_start_outside_the_process():
    model = TreedGPRegressor(**BRIEF).fit(*make_data(150, 20))
    assert model.linear_probability_[0] == 0
    assert model.linear_probability_[1:].mean() > 0.8


def test_a_steep_trend_does_not_hide_the_process():
    def function(X):
        return np.sin(25 * X[:, 0]) + 30 * X[:, 1:].sum(axis=1)

    errors = [error(function, 150, 4, seed, leaf_model="gp", **BRIEF) for seed in range(7)]
    assert np.median(errors) < 0.3


def test_an_absurd_start_is_brought_within_reach():
    kernel = RBF(1e-30, (1e-40, 1e5)) + WhiteKernel(0.1)
    options = QUICK | {"kernel": kernel, "optimizer": None, "leaf_model": "gp", "max_depth": 0}
    assert error(truth, 100, 2, seed=0, **options) < 0.05


@pytest.mark.parametrize(
    ("link", "n_rows", "n_columns"), [(np.cos, 150, 4), (np.sin, 200, 12)], ids=["even", "odd"]
)
def test_the_signs_of_an_index_are_found(link, n_rows, n_columns):
    """Slopes say nothing under an even link, and flips alone get stuck among many columns."""
    options = BRIEF | {"single_index": True, "leaf_model": "gp", "n_burn": 0, "n_draws": 1}
    n_found = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        signs = rng.choice([-1, 1], n_columns)
        X = rng.random((n_rows, n_columns)) - 0.5
        y = link(6 * X @ signs / np.sqrt(n_columns)) + rng.normal(0, 0.05, n_rows)
        found = np.sign(TreedGPRegressor(**options).fit(X, y).tree_.length_scale[0])
        n_found += abs(found @ signs) == n_columns
    assert n_found >= 9


def test_the_last_digits_of_a_start_change_no_draw():
    X, y = make_data(60)
    kernels = [RBF([length, 1.0]) + WhiteKernel(0.1) for length in (0.3, 0.30001)]
    models = [TreedGPRegressor(kernel, optimizer=None, **BRIEF) for kernel in kernels]
    assert_array_equal(*(model.fit(X, y).predict(X) for model in models))


def test_a_void_in_a_column_does_not_set_its_length_scale():
    X, y = make_data(100)
    queries = make_data(100, seed=1)[0]
    X[0, 0] = 1e6
    model = TreedGPRegressor(**QUICK | {"max_depth": 0}).fit(X, y)
    assert rmse(model.predict(queries), truth(queries)) < 0.03


def test_a_leaf_can_change_its_family_as_it_stands():
    X, y = make_data(100, 2)
    model = TreedGPRegressor(leaf_model="gp", gp_features=[0], max_depth=0, thin=20)
    model.fit(X, np.sin(12 * X[:, 0]) + 6 * (y - truth(X)))
    assert model.acceptance_rates_["switch"] > 0.07
