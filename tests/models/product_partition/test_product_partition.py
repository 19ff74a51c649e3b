"""What the product partition model finds, what it shows, and its own parameters."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from common import make_data
from sklgp import ProductPartitionRegressor
from sklgp.datasets import make_overlapping_groups

ROWS, VALUES, GROUPS = make_overlapping_groups(900, random_state=0)
FRAME = pd.DataFrame(ROWS * [1000, 1000, 2] + [5e5, 0, 0], columns=["east", "north", "dose"])
X, y, Z, z = FRAME[:400], VALUES[:400], FRAME[400:], VALUES[400:]
BRIEF = {"spatial_features": [0, 1], "n_chains": 1, "n_draws": 20, "n_kept": 4}


@pytest.fixture(scope="module")
def model():
    return ProductPartitionRegressor(spatial_features=["east", "north"]).fit(X, y)


def test_overlapping_groups_are_found_and_described(model):
    clusters = model.clusters_
    assert adjusted_rand_score(GROUPS[:400], model.labels_) > 0.9
    assert_array_equal(clusters.n_samples, np.bincount(model.labels_))
    order = [np.bincount(model.labels_[GROUPS[:400] == group]).argmax() for group in range(4)]
    assert_allclose(clusters.intercept[order], [0, 3, -3, 6], atol=0.15)
    assert (
        np.abs(clusters.coef[order, 0] - [0.5, -0.5, 0, 1]) < 3 * clusters.coef_std[order, 0]
    ).all()
    assert clusters.coef_std[order].max() < 0.04 and clusters.certainty[order].min() > 0.9
    assert_allclose(np.sqrt(clusters.noise_level[order]), [0.2, 0.3, 0.5, 0.2], rtol=0.25)
    assert_allclose(clusters.center[order[3]], [501500, 1500], atol=150)
    assert_allclose(clusters.covariance[0], np.cov(X[model.labels_ == 0].T[:2], bias=True))
    assert model.stationary_weight_ == 0 and model.loo_gain_ > 2
    assert model.log_predictive_density(Z, z).mean() > -0.6
    lines = model.export_text().splitlines()
    assert lines[0].startswith(f"cluster 0: {clusters.n_samples[0]} rows") and "dose" in lines[3]
    assert abs(float(lines[1].split()[2]) - clusters.center[0, 0]) < 60


def test_membership_is_calibrated(model):
    chances = model.predict_membership(Z)
    own = np.array([np.bincount(model.labels_[GROUPS[:400] == g]).argmax() for g in GROUPS[400:]])
    assert 0.95 < chances.sum(axis=1).min() <= chances.sum(axis=1).max() <= 1
    assert abs(chances.max(axis=1).mean() - np.mean(chances.argmax(axis=1) == own)) < 0.06


@pytest.mark.parametrize("weight", [0, 0.3])
@pytest.mark.parametrize("include_noise", [True, False])
def test_draws_covariances_and_quantiles_describe_one_distribution(include_noise, weight):
    model = ProductPartitionRegressor(stationary_weight=weight, **BRIEF).fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    rows = pd.concat([Z[:4], Z[:1]])
    mean, std = model.predict(rows, return_std=True, include_noise=include_noise)
    covariance = model.predict(rows, return_cov=True, include_noise=include_noise)[1]
    draws = model.sample_y(rows, 20000, include_noise=include_noise)
    assert_allclose(np.diag(covariance), std**2)
    assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.04)
    assert_allclose((np.cov(draws) - covariance) / np.outer(std, std), 0, atol=0.12)
    upper = model.predict_quantiles(rows, 0.8, include_noise)
    assert_allclose((draws <= upper).mean(axis=1), 0.8, atol=0.015)
    # The function has one value at a place, but two measurements there may be of two clusters.
    assert np.allclose(draws[0], draws[4], atol=1e-3) != include_noise
    error = model.predict_average(rows, return_std=True, include_noise=include_noise)[1]
    assert_allclose(error**2, covariance.mean(), rtol=1e-6)


@pytest.mark.parametrize("cohesion", ["centroid", "diameter", "double_dipper"])
def test_each_cohesion_keeps_the_groups_apart(cohesion):
    model = ProductPartitionRegressor(cohesion=cohesion, **BRIEF).fit(X[:200], y[:200])
    purest = [np.bincount(GROUPS[:200][model.labels_ == one]).max() for one in set(model.labels_)]
    assert sum(purest) > 170 and model.log_predictive_density(Z, z).mean() > -1.3


def test_only_the_joint_model_reads_membership_from_a_covariate():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=200)
    rows = np.column_stack([rng.random((200, 2)), rng.normal(6 * group, 1)])
    values = np.where(group, rows[:, 2], -rows[:, 2]) + rng.normal(0, 0.1, 200)
    sureness = [
        ProductPartitionRegressor(joint=joint, **BRIEF).fit(rows, values).predict_membership(rows)
        for joint in (False, True)
    ]
    assert sureness[0].max(axis=1).mean() < 0.65 and sureness[1].max(axis=1).mean() > 0.9


def test_a_smooth_surface_is_left_to_the_stationary_process():
    assert ProductPartitionRegressor(n_chains=1).fit(*make_data()).stationary_weight_ == 1


def test_one_regression_gains_nothing_from_clusters():
    values = X["dose"] + np.random.default_rng(0).normal(size=400)
    model = ProductPartitionRegressor(stationary_weight=0, **BRIEF).fit(X, values)
    assert abs(model.loo_gain_) < 0.02
    assert abs(model.coef_[0] - 1) < 3 * model.coef_std_[0] < 0.15
    assert_allclose(model.noise_level_, 1, rtol=0.2)


def test_known_noise_and_two_targets_of_different_kinds():
    known = np.where(np.arange(400) % 2, 0, 25.0)
    noisy = y + np.sqrt(known) * np.random.default_rng(0).normal(size=400)
    smooth = np.sin(2 * ROWS[:400, 0]) + np.random.default_rng(1).normal(0, 0.05, 400)
    model = ProductPartitionRegressor(**BRIEF)
    model.fit(X, np.column_stack([noisy, smooth]), np.column_stack([known, 0 * known]))
    assert_array_equal(model.stationary_weight_, [0, 1])
    assert model.noise_level_[0] < 0.3 and model.labels_.shape == (2, 400)
    lower, upper = model.predict_interval(Z)
    assert (
        np.mean((lower[:, 0] < z) & (z < upper[:, 0])) > 0.9 and (upper - lower)[:, 1].min() < 0.3
    )


def test_a_cluster_may_lie_across_the_date_line():
    rows = ROWS[:400] + np.array([180, 0, 0])
    rows[:, 0] = (rows[:, 0] + 180) % 360 - 180
    model = ProductPartitionRegressor(coordinates="lonlat", **BRIEF).fit(rows, y)
    assert adjusted_rand_score(GROUPS[:400], model.labels_) > 0.85
    assert np.abs(np.abs(model.clusters_.center[:4, 0]) - 180).max() < 2
    assert model.clusters_.covariance[:4].max() < 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"cohesion": 3},
        {"concentration": 0},
        {"cohesion_scale": -1},
        {"joint": "yes"},
        {"stationary_weight": 1.5},
        {"stationary_weight": "none"},
        {"n_kept": 0},
    ],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ProductPartitionRegressor(**options).fit(X, y)


def test_limits_are_refused():
    with pytest.raises(ValueError, match="limit is 5,000"):
        ProductPartitionRegressor(cohesion="centroid").fit(*make_data(5001))
    with pytest.raises(ValueError, match="limit is 50 of each"):
        ProductPartitionRegressor().fit(*make_data(60, 51))


@pytest.mark.parametrize("kind", ["plateau", "rounded", "classes"])
def test_tied_values_leave_means_and_spreads_of_the_size_of_y(kind):
    rng = np.random.default_rng(1)
    rows = rng.random((600, 2))
    values = {
        "plateau": (rows[:, 0] > 0.5) * rng.normal(5, 0.5, 600),
        "rounded": np.round(5 * rows[:, 0] + rows[:, 1] + rng.normal(0, 0.1, 600)),
        "classes": 1.0 * (rows[:, 0] > rows[:, 1]),
    }[kind]
    model = ProductPartitionRegressor(n_chains=1).fit(rows[:300], values[:300])
    assert model.score(rows[300:], values[300:]) > 0.8
    assert model.predict(rows[300:], return_std=True)[1].max() < 1.3 * values.std()


def test_exact_rows_need_the_stationary_process():
    with pytest.raises(ValueError, match="noise_level=0 needs"):
        ProductPartitionRegressor(noise_level=0, stationary_weight=0.5).fit(X, y)
