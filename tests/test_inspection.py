import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators import DEFAULTS
from sklgp import KrigingRegressor, TreedGPRegressor
from sklgp.inspection import main_effects, sobol_indices


def test_ishigami():
    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (300, 3))
    y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
    result = sobol_indices(KrigingRegressor().fit(X, y), [(-np.pi, np.pi)] * 3, random_state=0)
    assert_allclose(result.first_order, [0.3139, 0.4424, 0], atol=0.02)
    assert_allclose(result.total_order, [0.5576, 0.4424, 0.2437], atol=0.02)


def linear_model(make, n_rows, noise):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-3, 3, (n_rows, 2)), columns=["a", "b"])
    y = frame.a + 2 * frame.b + noise * rng.standard_normal(n_rows)
    return make_pipeline(StandardScaler(), make()).fit(frame, y)


@pytest.mark.parametrize("make", DEFAULTS)
def test_distributions_by_name_and_noise_left_out(make):
    bounds = {"b": stats.norm(0.5, 0.5), "a": (-3, 3)}
    result = sobol_indices(linear_model(make, 150, 0.5), bounds, 0, n_samples=512, n_draws=20)
    assert result.feature_names == ["a", "b"]
    assert_allclose([result.first_order, result.total_order], [[0.75, 0.25]] * 2, atol=0.07)


def test_intervals_hold_the_truth_and_narrow_with_data():
    widths = []
    for n_rows in (15, 200):
        result = sobol_indices(linear_model(KrigingRegressor, n_rows, 1.0), [(-3, 3)] * 2, 0)
        lower, upper = result.first_order_interval.T
        assert (lower < [0.2, 0.8]).all() and (upper > [0.2, 0.8]).all()
        widths.append(np.ptp(result.total_order_interval, axis=1).mean())
    assert widths[1] < widths[0] / 2


def test_intervals_count_the_error_of_integration():
    X = np.random.default_rng(0).random((40, 2))
    model = KrigingRegressor().fit(X, X[:, 0] + 2 * X[:, 1])
    result = sobol_indices(model, [(0, 1)] * 2, 0, n_samples=64, n_draws=50)
    lower, upper = result.first_order_interval.T
    assert (lower < [0.2, 0.8]).all() and (upper > [0.2, 0.8]).all()
    effects = main_effects(model, [(0, 1), stats.beta(0.2, 2)], 0, grid_resolution=2)
    expected = np.array([0, 1]) + 2 * 0.2 / 2.2
    assert (effects.lower[0] < expected).all() and (expected < effects.upper[0]).all()


def test_categories_that_are_numbers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.random(60), "kind": pd.Categorical(np.resize([1, 2], 60))})
    y = frame.a + (frame.kind == 2) + rng.normal(0, 0.02, 60)
    model = TreedGPRegressor(n_chains=1, n_trees=2).fit(frame, y)
    effects = main_effects(model, [(0, 1), {1, 2}], 0, grid_resolution=2, n_draws=5)
    assert_allclose(effects.mean, [[0.5, 1.5]] * 2, atol=0.05)
    assert effects.is_categorical.tolist() == [False, True]
    with pytest.raises(ValueError, match="kind is categorical"):
        sobol_indices(model, [(0, 1), [1, 2]])
    with pytest.raises(ValueError, match="every category"):
        main_effects(model, [(0, 1), {1, 2, 3}], grid_resolution=2)
    with pytest.raises(ValueError, match="Lower n_samples"):
        sobol_indices(model, [(0, 1), {1, 2}], n_samples=10**8)


def test_main_effects():
    result = main_effects(
        linear_model(KrigingRegressor, 60, 0.3), [(-3, 3), stats.norm(0.5, 0.5)], 0
    )
    first, second = result.grid_values
    assert_allclose(first, np.linspace(-3, 3, 21), atol=1e-9)
    assert_allclose(second[[0, -1]], stats.norm(0.5, 0.5).ppf([0.01, 0.99]))
    expected = np.array([first + 1, 2 * second])
    assert_allclose(result.mean, expected, atol=0.25)
    assert np.mean((result.lower < expected) & (expected < result.upper)) > 0.8
    assert (result.upper - result.lower).max() < 0.8


@pytest.mark.parametrize("bounds", [[(0, 1)], [(0, 1), (1, 0)], {"a": (0, 1)}, [(0, 1), 3], 5])
def test_bad_bounds_are_named(bounds):
    with pytest.raises(ValueError, match="bounds"):
        sobol_indices(linear_model(KrigingRegressor, 10, 0.1), bounds)
