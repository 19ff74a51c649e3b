"""What the treed model finds, what it shows, and its own parameters."""

import pickle
import signal
import threading
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel

from common import make_data, rmse, truth
from sklgp import TreedGPRegressor

QUICK = {"n_chains": 2, "n_burn": 24, "n_draws": 20, "n_trees": 10}


def regimes(n_rows, seed=0):
    """Return a noisy wave up to x0 = 1006, and then a quiet line. x1 does nothing."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 2)) * 10 + [1000, 0]
    is_wave = X[:, 0] <= 1006
    f = np.where(is_wave, np.sin(2 * (X[:, 0] - 1000)), 4 + 0.5 * (X[:, 0] - 1006))
    return X, 100 * (f + np.where(is_wave, 0.2, 0.02) * rng.standard_normal(n_rows))


X, y = regimes(150)


@pytest.fixture(scope="module")
def model():
    return TreedGPRegressor().fit(pd.DataFrame(X, columns=["time", "other"]), y)


def test_the_tree_is_in_the_users_units(model):
    tree, is_wave = model.tree_, X[:, 0] <= 1006
    assert (tree.node_count, tree.n_leaves, tree.max_depth) == (3, 2, 1)
    assert_array_equal([tree.children_left, tree.children_right], [[1, -1, -1], [2, -1, -1]])
    assert_array_equal(tree.feature, [0, -1, -1])
    assert_allclose(tree.threshold[0], (X[is_wave, 0].max() + X[~is_wave, 0].min()) / 2)
    assert_array_equal(tree.n_node_samples, [150, is_wave.sum(), (~is_wave).sum()])
    assert_allclose(tree.value, [y.mean(), y[is_wave].mean(), y[~is_wave].mean()])
    assert_allclose(np.sqrt(tree.noise_level[1:]), [20, 2], rtol=0.3)
    assert_allclose(tree.intercept[2] + tree.coef[2] @ [1008, 5], 500, atol=2)
    assert_allclose(tree.coef[2], [50, 0], atol=1)
    assert 0.5 < tree.length_scale[1, 0] < 3 and np.isinf(tree.length_scale[2]).all()
    assert model.kernel_.k1.k1.k2.length_scale[0] == tree.length_scale[1, 0]
    frame = pd.DataFrame(X, columns=["time", "other"])
    assert_array_equal(model.apply(frame), np.where(is_wave, 1, 2))
    lines = model.export_text().splitlines()
    assert lines[0].startswith("|--- time <= 100") and lines[1].endswith("GP in time")
    assert abs(float(lines[0].split()[-1]) - tree.threshold[0]) < 0.02
    assert lines[3].endswith("linear") and "t >  " in model.export_text(["t", "u"])


def test_traces_and_diagnostics(model):
    assert {values.shape for values in model.trace_.values()} == {(4, 100)}
    assert model.r_hat_["log_posterior"] < 1.2 and model.ess_["log_posterior"] > 10
    assert 0.2 < model.acceptance_rates_["step"] < 0.8
    assert model.split_probability_[0] == 1 and model.split_probability_[1] < 0.1
    assert model.linear_probability_[0] < 0.5 and model.linear_probability_[1] > 0.9
    assert_allclose(model.noise_level_, np.mean(np.where(X[:, 0] <= 1006, 400, 4)), rtol=0.3)


def test_friedmans_function_is_curved_in_three_columns():
    """One chain in about twenty keeps a fourth column, so the median over seeds is judged."""
    data = make_friedman1(200, noise=1, random_state=0)
    models = [TreedGPRegressor(n_chains=1, random_state=seed).fit(*data) for seed in range(5)]
    linear = np.median([model.linear_probability_ for model in models], axis=0)
    assert linear[:3].max() < 0.05 < 0.9 < linear[3:].min()
    assert np.mean([model.split_probability_ for model in models], axis=0).max() < 0.05


def test_a_plane_is_not_split():
    values = X @ [1, -2] + np.random.default_rng(1).normal(0, 3, 150)
    assert TreedGPRegressor().fit(X, values).trace_["n_leaves"].mean() < 1.05


def test_many_rows_are_fitted_in_stages():
    model = TreedGPRegressor(n_chains=1, n_burn=24, n_draws=5, thin=1).fit(*regimes(2500))
    assert model.tree_.n_leaves == 2 and abs(model.tree_.threshold[0] - 1006) < 0.01
    assert_allclose(model.predict([[1001, 5], [1008, 5]]), [100 * np.sin(2), 500], atol=8)


@pytest.mark.parametrize("leaf_model", ["gp_llm", "gp", "linear", "constant"])
@pytest.mark.parametrize("max_depth", [0, 1])
def test_leaf_models_and_depths(leaf_model, max_depth):
    model = TreedGPRegressor(leaf_model=leaf_model, max_depth=max_depth, **QUICK).fit(X, y)
    tree, is_leaf = model.tree_, model.tree_.feature < 0
    assert (model.trace_["depth"] == max_depth).all()
    n_curved = np.isfinite(tree.length_scale[is_leaf]).sum()
    assert n_curved == {"gp_llm": 1, "gp": 2 * tree.n_leaves}.get(leaf_model, 0)
    assert tree.coef[is_leaf].any() == (leaf_model != "constant")


def test_column_selections_and_leaf_sizes():
    model = TreedGPRegressor(split_features=[1], gp_features=[0], **QUICK).fit(X, y)
    assert model.split_probability_[0] == 0 and np.isnan(model.linear_probability_[1])
    model = TreedGPRegressor(RBF([1.0]) + WhiteKernel(), gp_features=[0], optimizer=None, **QUICK)
    assert np.nanmax(np.abs(model.fit(X, y).tree_.coef[:, 1])) == 0
    model = TreedGPRegressor(leaf_model="constant", min_samples_leaf=30, **QUICK).fit(X, y)
    assert model.tree_.n_leaves > 2 and model.tree_.n_node_samples.min() >= 30
    shy = TreedGPRegressor(leaf_model="constant", split_prior=(0.5, 200), **QUICK).fit(X, y)
    assert shy.tree_.n_leaves == 2


def test_a_kernels_bounds_hold_in_every_leaf():
    kernel = 1.0 * Matern(3.0, (2.5, 4.0), nu=1.5) + WhiteKernel()
    model = TreedGPRegressor(kernel, leaf_model="gp", optimizer=None, **QUICK).fit(X, y)
    is_leaf = model.tree_.feature < 0
    lengths = model.tree_.length_scale[is_leaf]
    assert (np.abs(lengths - 3.25) < 0.7501).all() and (model.tree_.nu[is_leaf] == 1.5).all()
    assert_allclose(lengths[:, 0], lengths[:, 1])


def test_a_single_index_is_recovered():
    rng, weights = np.random.default_rng(0), np.array([2.0, -1.0, 0.0, 1.0])
    rows = rng.random((120, 4)) - 0.5
    values = np.cos(3 * rows @ weights) + rng.normal(0, 0.05, 120)
    model = TreedGPRegressor(single_index=True, max_depth=0).fit(rows, values)
    found = 1 / model.tree_.length_scale[0]
    assert_allclose(2 * found / found[0], weights, atol=0.1)


def test_fixed_noise():
    rows = make_data(60)[0]
    values = 10 * truth(rows) + 30 * (rows[:, 0] > 0.5)
    exact = TreedGPRegressor(noise_level=0, **QUICK).fit(rows, values)
    mean, std = exact.predict(rows, return_std=True)
    assert rmse(mean, values) < 1e-3 and std.max() < 1e-2
    noisy = TreedGPRegressor(noise_level=4, **QUICK).fit(rows, values)
    with_noise, without = (noisy.predict(rows, True, include_noise=b)[1] for b in (True, False))
    assert_allclose(with_noise**2 - without**2, 4, rtol=1e-6)
    assert_allclose(noisy.noise_level_, 4)


def test_tempered_chains_exchange_states():
    model = TreedGPRegressor(n_temperatures=3, max_temperature=2, thin=2, **QUICK).fit(X, y)
    assert 0 < model.acceptance_rates_["exchange"] < 1 and model.tree_.n_leaves == 2
    assert_array_equal(model.thin_, [2, 2])


def test_targets_are_independent():
    both = TreedGPRegressor(**QUICK).fit(X, np.column_stack([X[:, 1] > 4, y]))
    assert [tree.feature[0] for tree in both.trees_] == [1, 0]
    assert both.trace_["n_leaves"].shape == (2, 20, 2) and both.ess_["depth"].shape == (2,)
    assert_array_equal(both.apply(X, target=0), 1 + (X[:, 1] > 4))
    assert_allclose(both.predict(X)[:, 1], TreedGPRegressor(**QUICK).fit(X, y).predict(X))


def soils(n_rows=180):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(n_rows), "soil": rng.choice(list("abcdef"), n_rows)})
    values = np.where(frame.soil.isin(list("ace")), np.sin(6 * frame.x), 3 + frame.x)
    return frame, values + rng.normal(0, 0.05, n_rows)


def test_categories_are_split_into_subsets():
    frame, values = soils()
    model = TreedGPRegressor(**QUICK | {"n_trees": 40}).fit(
        frame.astype({"soil": "category"}), values
    )
    assert model.tree_.n_leaves == 2 and "soil in {" in model.export_text()
    assert "".join(model.tree_.left_categories[0]) in ("ace", "bdf")
    queries = pd.DataFrame({"x": 0.25, "soil": ["a", "b", "peat"]})
    mean, std = pickle.loads(pickle.dumps(model)).predict(queries, return_std=True)
    assert_allclose(mean[:2], [1, 3.25], atol=0.05)
    assert 1.4 < mean[2] < 2.9 and std[2] > 0.9
    assert model.apply(queries)[2] == 1 + model.tree_.n_node_samples[1:].argmax()


def test_categories_as_users_hold_them():
    frame, values = soils(60)
    codes = np.column_stack([frame.x, frame.soil.map(ord)])
    in_polars = pl.DataFrame({"x": frame.x.to_numpy(), "soil": frame.soil.tolist()})
    forms = [
        (frame, ["soil"]),
        (frame.to_numpy(), [False, True]),
        (frame.to_numpy().tolist(), [1]),
        (codes, slice(1, None)),
        (in_polars.cast({"soil": pl.Categorical}), "from_dtype"),
    ]
    means = [
        TreedGPRegressor(categorical_features=which, **QUICK).fit(table, values).predict(table)
        for table, which in forms
    ]
    assert_array_equal(means[1:], means[:-1])
    only = TreedGPRegressor(categorical_features=[0], **QUICK).fit(frame[["soil"]], values)
    assert only.score(frame[["soil"]], values) > 0.85


def test_a_warm_start_continues_on_added_rows():
    cold = TreedGPRegressor(n_burn=0, n_draws=3, thin=1, leaf_model="constant")
    warm = TreedGPRegressor(warm_start=True, leaf_model="constant").fit(X, y)
    before, wider = warm.trace_["log_posterior"], np.vstack([X, [[990, 5], [1020, -5]]])
    warm = pickle.loads(pickle.dumps(warm)).set_params(n_burn=0, n_draws=3, thin=1).fit(X, y)
    level = warm.trace_["log_posterior"].mean()
    assert abs(level - before.mean()) < 10 < level - cold.fit(X, y).trace_["log_posterior"].mean()
    n_leaves = warm.trace_["n_leaves"].mean()
    assert abs(warm.fit(wider, np.append(y, [0, 600])).trace_["n_leaves"].mean() - n_leaves) < 1
    assert warm.fit(X[:20], y[:20]).tree_.n_node_samples.min() >= 8
    with pytest.raises(ValueError, match=r"warm_start.*leaf_model"):
        warm.set_params(leaf_model="gp").fit(X, y)


def test_a_warm_start_follows_labels_and_ranges():
    frame, values = soils()
    model = TreedGPRegressor(categorical_features=["soil"], warm_start=True, **QUICK)
    early = ((frame.soil != "b") & (frame.x < 0.8)).to_numpy()
    model.fit(frame[early], values[early]).set_params(n_burn=0, n_draws=8).fit(frame, values)
    assert model.score(frame, values) > 0.99


@pytest.mark.parametrize(
    "options",
    [
        {"leaf_model": "tree"},
        {"leaf_model": "linear", "kernel": RBF()},
        {"kernel": RBF() + DotProduct()},
        {"kernel": RBF() * RBF()},
        {"kernel": 0.0 * RBF()},
        {"kernel": Matern(nu=80)},
        {"single_index": True, "kernel": RBF(1, "fixed")},
        {"max_depth": -1},
        {"min_samples_leaf": 0},
        {"noise_level": -1},
        {"split_prior": (1, 2)},
        {"leaf_priors": {"range": 1}},
        {"leaf_priors": {"noise_ratio": (0, 1, 1)}},
        {"leaf_priors": {"linear": 1}},
        {"leaf_priors": {"degrees": 3}},
        {"n_chains": 0},
        {"n_chains": 1001},
        {"n_burn": 0.5},
        {"n_draws": 0},
        {"thin": 0},
        {"thin": 10**6 + 1},
        {"n_trees": None},
        {"n_temperatures": 0},
        {"max_temperature": 0.5},
        {"max_exact_samples": 5000},
        {"warm_start": "yes"},
        {"categorical_features": [2]},
        {"split_features": ["time"]},
        {"gp_features": [0], "categorical_features": [0]},
    ],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TreedGPRegressor(**options).fit(X, y)


def test_bad_tables_are_refused():
    frame, values = soils(300)
    model = TreedGPRegressor(categorical_features=["soil"], **QUICK)
    for table, cause in [
        (frame.assign(soil=frame.soil.where(frame.x < 0.9)), "missing values"),
        (frame.assign(soil=frame.x), "limit is 255"),
        (frame.assign(x=frame.soil), "Input X"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.fit(table, values)
    with pytest.raises(ValueError, match="same order"):
        model.fit(frame[:30], values[:30]).predict(frame[["soil", "x"]])
    with pytest.raises(ValueError, match="gp_features"):
        TreedGPRegressor().fit(np.random.default_rng(0).random((300, 101)), values)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_the_chains(n_jobs):
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        TreedGPRegressor(thin=10**6, n_jobs=n_jobs, optimizer=None).fit(X, y)
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.2)
        if time.process_time() - before < 0.005:
            return
    pytest.fail("A chain is still running.")
