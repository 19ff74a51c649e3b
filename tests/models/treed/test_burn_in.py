"""Each device of the burn-in, on data that need it."""

import numpy as np
import pytest

from sklgp import TreedGPRegressor
from sklgp._models.treed.ladder import TreeLadder

# Constant leaves are cheap enough to judge hundreds of chains by where each one ends.
ENDS = {"leaf_model": "constant", "n_draws": 1, "n_trees": 1}


def four_steps(n_rows, n_columns):
    """Return data whose tree splits x0, and then x1 on one side and x2 on the other."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_columns))
    levels = np.where(X[:, 0] > 0.5, 2 + (X[:, 1] > 0.3), -1.0 * (X[:, 2] > 0.6))
    return X, levels + rng.normal(0, 0.1, n_rows)


@pytest.fixture
def burns(monkeypatch):
    """Record the ladder, the rows, the greed, the score and the end points of every burn."""
    records = []
    burn = TreeLadder.burn

    def recording_burn(ladder, n_rows, n_draws, n_shifts=0, is_greedy=False):
        start = ladder.cold.state().centers.tolist()
        burn(ladder, n_rows, n_draws, n_shifts, is_greedy)
        end = ladder.cold.state().centers.tolist()
        records.append((ladder, n_rows, is_greedy, ladder.score, start, end))

    # The chains that check the borders on held-out rows would be recorded too.
    monkeypatch.setattr("sklgp._estimator.regions.hedge_chains", lambda *arguments: None)
    monkeypatch.setattr(TreeLadder, "burn", recording_burn)
    return records


def test_pilots_find_a_root_that_is_not_the_best_single_split():
    """x1 and x2 each explain more than x0, but only x0 can be the root of two exact levels."""
    rng = np.random.default_rng(0)
    X = rng.random((200, 3))
    levels = np.where(X[:, 0] > 0.5, 1 + 3 * (X[:, 1] > 0.5), 3 * (X[:, 2] > 0.5))
    model = TreedGPRegressor(n_chains=100, n_burn=16, thin=2, max_depth=2, **ENDS)
    noise_levels = model.fit(X, levels + rng.normal(0, 0.1, 200)).trace_["noise_level"]
    assert np.mean(noise_levels < 0.05) > 0.83


def test_a_greedy_pilot_picks_the_best_of_many_similar_columns():
    rng = np.random.default_rng(0)
    X = rng.random((100, 1)) + rng.normal(0, 0.1, (100, 20))
    model = TreedGPRegressor(n_chains=40, n_burn=8, thin=2, max_depth=1, **ENDS)
    model.fit(X, (X[:, 7] > 0.5) + rng.normal(0, 0.1, 100))
    assert model.split_probability_[7] > 0.6


def test_a_cut_that_just_missed_leaves_no_sliver_behind():
    model = TreedGPRegressor(n_chains=150, n_burn=16, thin=6, **ENDS).fit(*four_steps(100, 6))
    assert np.mean(model.trace_["n_leaves"] > 4) < 0.03


def test_the_best_two_of_four_pilots_meet_again(burns):
    TreedGPRegressor(n_chains=1, **ENDS).fit(*four_steps(300, 3))
    ladders, _, is_greedy, scores, starts, ends = zip(*burns, strict=True)
    assert is_greedy == (True, False, True, False, False, False, False)
    assert set(ladders[4:6]) == {ladders[place] for place in np.argsort(scores[:4])[2:]}
    assert starts[6] == ends[4 + np.argmax(scores[4:6])]


def test_no_pilots_compete_where_nothing_splits(burns):
    X, y = four_steps(300, 3)
    TreedGPRegressor(n_chains=1, max_depth=0, **ENDS).fit(X, y)
    assert len({ladder for ladder, *_ in burns[:-1]}) == 1


def test_only_the_last_stage_pays_for_all_the_rows(burns):
    TreedGPRegressor(n_chains=1, thin=2, **ENDS).fit(*four_steps(5000, 3))
    assert [n_rows for _, n_rows, *_ in burns] == [512] * 7 + [1024, 2048, 5000]


def test_cuts_move_to_new_rows_before_those_get_their_own_leaves():
    model = TreedGPRegressor(n_chains=16, n_burn=16, thin=2, **ENDS).fit(*four_steps(5000, 3))
    assert model.trace_["n_leaves"].mean() < 6.3


def test_cheap_rounds_are_repeated():
    X, y = four_steps(200, 3)
    options = {"n_chains": 1, "n_draws": 1, "max_depth": 0}
    assert TreedGPRegressor(leaf_model="gp", **options).fit(X, y).thin_ == 1
    assert TreedGPRegressor(leaf_model="constant", **options).fit(X, y).thin_ > 15


def test_an_uncertain_tree_gets_the_moves_to_mix():
    rng = np.random.default_rng(0)
    X = rng.random((100, 1))
    ramp = 3 * X[:, 0] + rng.normal(0, 0.3, 100)
    model = TreedGPRegressor(leaf_model="constant", n_chains=12).fit(X, ramp)
    assert model.ess_["n_leaves"] > 450


def test_a_settled_tree_gets_few_moves(burns):
    X, y = four_steps(300, 3)
    model = TreedGPRegressor(n_chains=1, max_depth=1, warm_start=True, **ENDS).fit(X, y)
    thin = model.thin_
    assert burns[-1][0].n_moves == 1
    # Without a burn-in, a continued chain keeps the rounds that it had.
    assert model.set_params(n_burn=0).fit(X, y).thin_ == thin > 1


def test_a_continued_chain_does_not_replay_its_random_numbers():
    X, y = four_steps(60, 3)
    model = TreedGPRegressor(leaf_model="constant", max_depth=0, n_chains=1, n_burn=0, thin=5)
    model.set_params(warm_start=True)
    first, second = (model.fit(X, y).trace_["log_posterior"][0] for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.5
