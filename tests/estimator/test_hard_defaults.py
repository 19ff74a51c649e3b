"""Ordinary data on which defaults can be confidently wrong, each with its right answer."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel as C
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import make_data, random_field, rmse, truth
from estimators import DEFAULTS, require_parameter
from sklgp.metrics import interval_coverage

pytestmark = [pytest.mark.parametrize("make", DEFAULTS), pytest.mark.thorough]
X, y = make_data()
Z, z = make_data(300, seed=1)


def answer(model, queries=Z):
    return np.array(model.predict(queries, return_std=True))


def test_a_weekly_cycle_under_a_trend_is_not_noise(make):
    rng = np.random.default_rng(0)
    days = np.arange(1000.0)[:, None]
    sales = 2 * np.sin(2 * np.pi * days[:, 0] / 7) + 0.006 * days[:, 0] + rng.normal(0, 0.3, 1000)
    hidden = rng.random(1000) < 0.1
    assert (
        rmse(make().fit(days[~hidden], sales[~hidden]).predict(days[hidden]), sales[hidden]) < 0.55
    )


def test_far_clusters_are_each_fitted(make):
    model = make().fit(np.vstack([X, X + 1e6]), np.r_[y, -y])
    assert rmse(model.predict(np.vstack([Z, Z + 1e6])), np.r_[truth(Z), -truth(Z)]) < 0.07


@pytest.mark.parametrize("code", [1e20, -3.4e38])
def test_codes_in_the_first_rows_of_X(make, code):
    spoiled = X.copy()
    spoiled[:2, 0] = code
    assert rmse(make().fit(spoiled, y).predict(Z), truth(Z)) < 0.06


def test_the_average_of_pure_noise_is_in_doubt(make):
    rng = np.random.default_rng(0)
    scores = []
    for _ in range(12):
        model = make().fit(X[:100], rng.standard_normal(100))
        mean, covariance = model.predict(Z[:60], return_cov=True, include_noise=False)
        scores.append([mean.mean(), np.sqrt(covariance.mean())])
    errors, stds = np.transpose(scores)
    # The mean of 100 rows has a standard error of 0.1.
    assert np.median(stds) > 0.08 and np.mean(np.abs(errors) < 2 * stds) > 0.8


@pytest.mark.parametrize("slope", [2e4, 1e7])
def test_a_steep_covariate_does_not_swallow_the_noise(make, slope):
    require_parameter(make, "spatial_features")
    rows, values = make_data(500, 3)
    values = values + slope * rows[:, 2]
    mean, std = answer(make(spatial_features=[0, 1]).fit(rows[:200], values[:200]), rows[200:])
    assert rmse(mean, values[200:]) < 0.062 and 0.045 < std.mean() < 0.07


def test_one_height_in_two_units_has_no_slope_of_its_own(make):
    require_parameter(make, "spatial_features")
    metres = np.random.default_rng(0).random(500)
    rows = np.column_stack([np.vstack([X, Z]), metres, metres / 0.3048])
    model = make(spatial_features=[0, 1]).fit(rows[:200], y + metres[:200])
    assert (model.coef_std_ > [1, 0.3]).all()
    mean, std = answer(model, rows[200:])
    assert interval_coverage(z + metres[200:], mean, std) > 0.9 and std.mean() < 0.07


@pytest.mark.parametrize("junk", [0.0, -9999.0])
def test_masked_rows_are_as_good_as_dropped(make, junk):
    rows = np.vstack([make_data(600, seed=2)[0], X])
    variances = np.repeat([1e6, 0], [600, 200])
    model = make().fit(rows, np.r_[np.full(600, junk), y], variances)
    assert_array_equal(answer(model), answer(make().fit(X, y)))
    assert model.outliers_.size == 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_masked_rows_do_not_set_the_scale_of_a_given_kernel(make):
    model = make(C() * Matern() + WhiteKernel())
    rows = np.vstack([Z, X])
    model.fit(rows, np.r_[np.full(300, -9999), y], np.repeat([1e12, 0], [300, 200]))
    assert rmse(model.predict(Z), truth(Z)) < 0.04


def test_a_steep_column_does_not_swallow_the_noise_of_a_leaf(make):
    require_parameter(make, "gp_features")
    rows, values = make_data(500, 3)
    values = values + 1e7 * rows[:, 2]
    model = make().fit(rows[:200], values[:200])
    mean, std = answer(model, rows[200:])
    assert rmse(mean, values[200:]) < 0.062 and 0.045 < std.mean() < 0.07
    regions = model.tree_ if hasattr(model, "tree_") else model.regions_
    assert_allclose(np.nanmean(regions.coef[:, 2]), 1e7, atol=0.2)


def test_a_weak_broad_signal_is_found_under_heavy_noise(make):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        rows = rng.random((500, 2))
        model = make().fit(rows, truth(rows) + rng.normal(0, 2, 500))
        assert rmse(model.predict(Z), truth(Z)) < 0.6 * truth(Z).std()


def test_many_targets_make_a_small_pickle(make):
    targets = y[:, None] + np.random.default_rng(0).normal(0, 0.1, (200, 3))
    assert len(pickle.dumps(make().fit(X, targets))) < 3 * 70_000


def test_a_copy_in_single_precision_is_a_copy(make):
    model = make().fit(np.vstack([X, X.astype(np.float32)]), np.r_[y, y.astype(np.float32)])
    assert_array_equal(answer(model), answer(make().fit(X, y)))


def test_a_doubled_table_keeps_its_honest_replicates_and_ties(make):
    rows = np.vstack([X, np.tile(X[0], (100, 1))])
    values = np.r_[y, np.full(99, y[0]), y[0] + 0.2]
    doubled = make().fit(np.vstack([rows, rows]), np.r_[values, values])
    assert_allclose(answer(doubled), answer(make().fit(rows, values)), atol=0.01)


def test_daily_and_yearly_cycles(make):
    rng = np.random.default_rng(0)
    hours = np.arange(8760.0)[:, None]
    load = 2 * np.sin(2 * np.pi * hours[:, 0] / 24) + 3 * np.sin(2 * np.pi * hours[:, 0] / 8760)
    load += rng.normal(0, 0.3, 8760)
    hidden = rng.random(8760) < 0.1
    # The exact GP is cubic in the rows and cells and waves are slow, so those get the first weeks.
    is_slow = make.__name__.startswith(("Kriging", "Voronoi", "Fourier"))
    used = ~hidden & (hours[:, 0] < (1000 if is_slow else 8760))
    hidden &= hours[:, 0] < 1000
    assert rmse(make().fit(hours[used], load[used]).predict(hours[hidden]), load[hidden]) < 0.55


@pytest.mark.parametrize(
    ("n_rows", "function"),
    [(3, lambda x: 2 * x + 1), (4, lambda x: (x - 4) ** 2), (8, lambda x: x * np.sin(x))],
)
def test_exact_rows_are_interpolated(make, n_rows, function):
    rows = np.linspace(0, 10, n_rows)[:, None]
    values = function(rows[:, 0])
    model = make(noise_level=0).fit(rows, values)
    assert_allclose(answer(model, rows), [values, 0 * values], atol=1e-3 * np.ptp(values))
    assert model.noise_level_ == 0


def test_a_fixed_noise_is_the_noise_of_a_new_row(make):
    model = make(noise_level=0.01).fit(X, y)
    _, with_noise = model.predict(Z[:30], return_cov=True)
    _, without = model.predict(Z[:30], return_cov=True, include_noise=False)
    assert_allclose(with_noise - without, 0.01 * np.eye(30), atol=1e-8)
    assert_allclose(answer(model, Z[:30])[1] ** 2, np.diag(with_noise))
    assert model.noise_level_ == pytest.approx(0.01) == model.kernel_.k2.noise_level
    assert rmse(model.predict(Z), truth(Z)) < 0.035
    assert_array_equal(answer(pickle.loads(pickle.dumps(model))), answer(model))


def test_a_few_noisy_rows_are_covered(make):
    rng = np.random.default_rng(0)
    shares = []
    for n_rows in [3, 4, 5, 6, 7, 8, 9, 10] * 5:
        rows = rng.uniform(0, 10, (n_rows + 100, 1))
        values = rows[:, 0] * np.sin(rows[:, 0]) + rng.normal(0, 0.5, len(rows))
        model = make().fit(rows[:n_rows], values[:n_rows])
        low, high = model.predict_interval(rows[n_rows:])
        shares.append(np.mean((low < values[n_rows:]) & (values[n_rows:] < high)))
    assert np.mean(shares) > 0.93


def test_the_function_of_a_rough_noisy_field_is_covered(make):
    rng = np.random.default_rng(0)
    shares = []
    for _ in range(5):
        rows = rng.random((600, 2))
        field = random_field(rows, rng, length=0.2, nu=0.5, n_waves=3000)
        model = make().fit(rows[:300], field[:300] + rng.normal(0, 0.2, 300))
        mean, std = model.predict(rows[300:], return_std=True, include_noise=False)
        shares.append(interval_coverage(field[300:], mean, std))
    assert np.mean(shares) > 0.88


def test_more_sparse_bits_than_rows(make):
    if {"gp_features", "cohesion"} & make().get_params().keys():
        pytest.skip("A region or a cluster takes fewer columns.")
    rng = np.random.default_rng(0)
    bits = (rng.random((500, 256)) < rng.uniform(0.01, 0.15, 256)).astype(float)
    weights = rng.normal(0, 0.6, 256)
    values = bits @ weights + rng.normal(0, 0.3, 500)
    mean, std = answer(make().fit(bits[:200], values[:200]), bits[200:])
    # The true model is ridge regression.
    system = bits[:200] @ bits[:200].T + 0.25 * np.eye(200)
    best = bits[200:] @ bits[:200].T @ np.linalg.solve(system, values[:200])
    assert rmse(mean, values[200:]) < 1.15 * rmse(best, values[200:])
    assert interval_coverage(values[200:], mean, std) > 0.9


def test_between_survey_lines(make):
    rng = np.random.default_rng(0)
    lines = np.column_stack([np.repeat(np.arange(10) * 100.0, 100), rng.uniform(0, 900, 1000)])
    rows = np.vstack([lines, rng.uniform(0, 900, (300, 2))])
    field = random_field(rows, rng, length=150, nu=2.5)
    model = make().fit(lines, field[:1000] + rng.normal(0, 0.05, 1000))
    mean, std = answer(model, rows[1000:])
    error = rmse(mean, field[1000:])
    assert error < 0.15 and 0.5 * error < rmse(std, 0) < 2 * error


def test_a_forecast_has_a_spread_of_the_order_of_y(make):
    years = np.arange(1000.0)[:, None] / 52
    level = 1.3 * years[:, 0] + 3 * np.sin(2 * np.pi * years[:, 0])
    model = make().fit(years, level + np.random.default_rng(0).normal(0, 0.3, 1000))
    ahead = years[-1, 0] + 4.5
    (mean,), (std,) = answer(model, [[ahead]])
    assert std < 3 * level.std()
    assert abs(mean - 1.3 * ahead - 3 * np.sin(2 * np.pi * ahead)) < 3 * std


def test_a_jump_in_few_rows(make):
    errors = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        rows = rng.random((1200, 2))
        values = (rows[:, 0] > 0.5) + rows[:, 1] ** 2 + rng.normal(0, 0.05, 1200)
        kernel = C() * Matern([1.0, 1.0]) + WhiteKernel()
        models = make(), GaussianProcessRegressor(kernel)
        fitted = [model.fit(rows[:200], values[:200]) for model in models]
        errors.append([rmse(model.predict(rows[200:]), values[200:]) for model in fitted])
    own, peer = np.mean(errors, axis=0)
    assert own < 1.02 * peer
