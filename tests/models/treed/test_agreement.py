"""What happens when chains disagree, and where boxes do not fit."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from sklgp import TreedGPRegressor
from sklgp._models.treed.sampler import Sampler
from sklgp.datasets import make_blocks, make_front
from treed_reference import make_problem, start_of


def test_a_search_undoes_a_wrong_root_that_the_chain_keeps():
    rng = np.random.default_rng(0)
    points = rng.random((200, 2)) - 0.5
    y = 3.0 * (points[:, 0] > 0) + rng.normal(0, 0.05, 200)
    problem = make_problem(points, y, leaf_model="constant", min_leaf=8, split_prior=(0.5, 2))
    # A needless cut of the other column stands above the true one.
    cut = np.sum(points[:, 0] <= 0) - 1
    nodes = [[1, 4, 1, 60], [2, 3, 0, cut], -1, -1, [5, 6, 0, cut], -1, -1]
    nodes = np.array([np.broadcast_to(node, 4) for node in nodes])
    start = start_of(problem)
    start = start._replace(
        nodes=nodes, masks=start.masks.repeat(7, 0), thetas=start.thetas.repeat(7, 0)
    )
    sampler = Sampler(problem, start, 0)
    sampler.use_rows(200)
    sampler.run(30, 0)
    before = sampler.log_posterior
    sampler.search(3e6)
    assert sampler.n_regions == 2 and sampler.state().nodes[0, 2] == 0
    assert sampler.log_posterior > before + 10


def two_cliffs():
    rng = np.random.default_rng(0)
    X = rng.random((200, 3))
    levels = np.where(X[:, 0] > 0.5, 1 + 3 * (X[:, 1] > 0.5), 3 * (X[:, 2] > 0.5))
    return X, levels + rng.normal(0, 0.1, 200)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_chains_that_lag_are_run_on_unless_their_length_is_fixed():
    options = {"leaf_model": "constant", "n_burn": 0, "n_chains": 6}
    fixed, free = (TreedGPRegressor(thin=thin, **options).fit(*two_cliffs()) for thin in (1, None))
    assert fixed.r_hat_["log_posterior"] > 1.5 and free.r_hat_["log_posterior"] < 1.2
    assert free.trace_["log_posterior"].shape == (6, 100)
    assert_array_equal(fixed.thin_, 1)


def test_chains_that_stay_apart_are_weighed_and_warn_once():
    X, y = two_cliffs()
    model = TreedGPRegressor(leaf_model="constant", n_burn=8, thin=1, n_chains=6, max_depth=2)
    with pytest.warns(ConvergenceWarning, match="chains disagree") as caught:
        model.fit(X, np.column_stack([y, y]))
    assert len(caught) == 1 and caught[0].filename == __file__
    noise = model.trace_["noise_level"][..., 0].mean(axis=1)
    weights = model.chain_weights_[0]
    assert weights[noise < 0.05].min() > 1.5 * weights[noise > 0.2].max()
    assert_allclose(weights.sum(), 1)


def test_intervals_hold_near_a_slanted_jump_and_rows_keep_their_side():
    X, y = make_front(300, shape="slant", random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = TreedGPRegressor(n_chains=2, thin=1).fit(X, y)
    queries, values = make_front(4000, shape="slant", random_state=1)
    is_near = np.abs(queries[:, 1] - 0.2 - 0.6 * queries[:, 0]) < 0.05 * np.hypot(1, 0.6)
    mean, std = model.predict(queries[is_near], return_std=True)
    assert np.mean(np.abs(values[is_near] - mean) < 1.96 * std) > 0.9
    assert_allclose(np.diag(model.predict(queries[is_near][:9], return_cov=True)[1]), std[:9] ** 2)
    source = model._posteriors[0].source
    assert_array_equal(source.labels(X), source.draws.partitions.labels(X))


def test_straight_borders_are_hardly_blurred():
    model = TreedGPRegressor(n_chains=1).fit(*make_blocks(300, random_state=0))
    assert np.mean(model._learned[0].hedge.picks >= 0) < 0.3
    assert_array_equal(model.chain_weights_, [1])
