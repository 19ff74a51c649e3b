import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklgp
from common import make_data
from estimators import DEFAULTS
from sklgp import KrigingRegressor, LocalApproxGPRegressor, design
from sklgp.design import _scores

X, y = make_data(30, noise=0.2)
CANDIDATES, REFERENCE = make_data(40, seed=1)[0], make_data(25, seed=2)[0]
FIXED = {
    "kernel": Matern(0.3) + WhiteKernel(0.02),
    "optimizer": None,
    "alpha": 0.01,
    "normalize_y": False,
}


def variance_after(model, added, at):
    refit = clone(model).fit(np.vstack([X, added]), np.r_[y, np.zeros(len(added))])
    return refit.predict(at, return_std=True, include_noise=False)[1] ** 2


@pytest.mark.parametrize("trend", [None, "linear"])
@pytest.mark.parametrize("kind", [KrigingRegressor, LocalApproxGPRegressor])
def test_alc_is_the_drop_from_really_adding_the_point(kind, trend, monkeypatch):
    model = kind(trend=trend, **FIXED).fit(X, y)
    for reference in (None, REFERENCE):
        at = CANDIDATES if reference is None else reference
        before = variance_after(model, X[:0], at).mean()
        drops = [before - variance_after(model, [row], at).mean() for row in CANDIDATES]
        assert_allclose(
            design.variance_reduction(model, CANDIDATES, reference), drops, rtol=0, atol=1e-10
        )
    monkeypatch.setattr(_scores, "BLOCK", 7)
    assert_allclose(
        design.variance_reduction(model, CANDIDATES, REFERENCE), drops, rtol=0, atol=1e-10
    )


def test_alc_over_ten_thousand_candidates_takes_little_memory():
    model, candidates = KrigingRegressor(**FIXED).fit(X, y), make_data(10000, seed=1)[0]
    tracemalloc.start()
    scores = design.variance_reduction(model, candidates)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    assert (
        np.corrcoef(
            scores[:300], design.variance_reduction(model, candidates[:300], candidates[:2000])
        )[0, 1]
        > 0.97
    )


def test_candidates_as_their_own_reference_go_in_blocks(monkeypatch):
    model, candidates = KrigingRegressor(**FIXED).fit(X, y), make_data(1000, seed=1)[0]
    monkeypatch.setattr(_scores, "BLOCK", 125)
    tracemalloc.start()
    design.variance_reduction(model, candidates, candidates)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1000**2


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_alc_follows_the_unit_of_y(unit):
    model = KrigingRegressor(**FIXED | {"normalize_y": True})
    plain, scaled = (design.variance_reduction(model.fit(X, v), CANDIDATES) for v in (y, unit * y))
    assert_allclose(scaled / unit**2, plain)


@pytest.mark.parametrize("criterion", ["alm", "alc"])
def test_a_batch_equals_adding_its_picks_one_by_one(criterion):
    model = KrigingRegressor(**FIXED).fit(X, y)
    options = {"reference": REFERENCE} if criterion == "alc" else {}
    picks = design.select_batch(model, CANDIDATES, 4, criterion, **options)
    for step, pick in enumerate(picks):
        added = CANDIDATES[picks[:step]]
        if criterion == "alm":
            scores = variance_after(model, added, CANDIDATES)
        else:
            scores = np.array(
                [-variance_after(model, [*added, row], REFERENCE).mean() for row in CANDIDATES]
            )
        scores[picks[:step]] = -np.inf
        assert pick == scores.argmax()


@pytest.mark.parametrize("criterion", ["alm", "alc", "ei"])
def test_a_batch_from_many_candidates_does_not_crowd(criterion):
    model, candidates = KrigingRegressor(**FIXED).fit(X, y), make_data(2500, seed=1)[0]
    picks = design.select_batch(model, candidates, 4, criterion)
    score = {"alm": design.predictive_variance, "ei": design.expected_improvement}.get(criterion)
    top = np.argsort(-(score or design.variance_reduction)(model, candidates))[:4]
    assert picks[0] == top[0]
    assert pdist(candidates[picks]).min() > 2 * pdist(candidates[top]).min()
    assert sorted(design.select_batch(model, CANDIDATES, 40, criterion)) == list(range(40))


@pytest.mark.parametrize("make", DEFAULTS)
def test_scores_on_a_pipeline_of_each_estimator(make):
    frame, candidates = (pd.DataFrame(100 * rows, columns=["a", "b"]) for rows in (X, CANDIDATES))
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), make()).fit(frame, y)
    std = pipeline.predict(candidates, return_std=True)[1]
    assert_allclose(design.predictive_variance(pipeline, candidates), std**2)

    draws = pipeline[-1].sample_y(pipeline[0].transform(candidates), 5000, include_noise=False)
    best = pipeline.predict(frame).min()
    for given, value in [(None, best), (0.5, 0.5)]:
        improvements = np.maximum(value - draws, 0)
        errors = design.expected_improvement(pipeline, candidates, given) - improvements.mean(
            axis=1
        )
        assert (np.abs(errors) < 5 * improvements.std(axis=1) / np.sqrt(5000) + 2e-4).all()

    scores = design.variance_reduction(pipeline, candidates)
    assert (scores > 0).all() and scores.max() < std.max() ** 2
    assert design.select_batch(pipeline, candidates, 3)[0] == scores.argmax()
    assert len(set(design.select_batch(pipeline, candidates, 5, "ei"))) == 5


def test_one_of_several_targets():
    both = KrigingRegressor(**FIXED).fit(X, np.column_stack([-y, y]))
    alone = KrigingRegressor(**FIXED).fit(X, y)
    for score in (
        design.predictive_variance,
        design.variance_reduction,
        design.expected_improvement,
    ):
        assert_allclose(score(both, CANDIDATES, target=1), score(alone, CANDIDATES))
        with pytest.raises(ValueError, match="Choose one with target"):
            score(both, CANDIDATES)


def test_d_optimal_is_near_the_best_subset():
    kernel, rows = Matern(0.3), CANDIDATES[:14]
    volumes = [np.linalg.det(kernel(rows[list(subset)])) for subset in combinations(range(14), 4)]
    assert np.linalg.det(kernel(rows[design.d_optimal(rows, 4, kernel=kernel)])) > np.quantile(
        volumes, 0.97
    )


def test_d_optimal_fills_space_in_any_units_and_avoids_existing_rows():
    rows = make_data(2000, seed=1)[0]
    picks = design.d_optimal(rows, 30, existing=X)
    assert min(pdist(rows[picks]).min(), cdist(rows[picks], X).min()) > 0.09
    assert_array_equal(
        design.d_optimal(rows * [1e4, 1e-3] + 5, 30, existing=X * [1e4, 1e-3] + 5), picks
    )
    assert sorted(design.d_optimal(np.ones((6, 2)), 6)) == list(range(6))


def test_bad_input_is_named():
    model = KrigingRegressor(**FIXED).fit(pd.DataFrame(X, columns=["a", "b"]), y)
    frame = pd.DataFrame(CANDIDATES, columns=["a", "b"])
    for call, cause in [
        (lambda: design.select_batch(model, frame, 41), "n=41"),
        (lambda: design.select_batch(model, frame, 2, "ucb"), "criterion"),
        (lambda: design.select_batch(model, frame, 2, best=0), "best needs"),
        (lambda: design.variance_reduction(model, frame[["b", "a"]]), "same order"),
        (lambda: design.expected_improvement(model, frame, np.nan), "best"),
        (lambda: design.variance_reduction(Ridge().fit(X, y), X), "sklgp estimator"),
        (lambda: design.treed_d_optimal(model, frame, 3), "TreedGPRegressor"),
        (lambda: design.d_optimal(X, 3, existing=X[:, :1]), "existing"),
        (lambda: design.d_optimal(frame, 3, existing=frame[["b", "a"]]), "order"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(NotFittedError):
        design.expected_improvement(KrigingRegressor(), X)


def test_treed_d_optimal_shares_exactly_n_among_the_leaves():
    def table(rows):
        return pd.DataFrame(rows, columns=["a", "b"]).assign(
            kind=pd.Categorical(np.resize(["u", "v"], len(rows)))
        )

    rows, values = make_data(100)
    both = np.c_[values, values + 5 * (rows[:, 0] > 0.3)]
    model = sklgp.TreedGPRegressor(n_chains=1).fit(table(rows), both)
    candidates = table(make_data(500, seed=1)[0])
    leaves = model.apply(candidates, target=1)
    labels, sizes = np.unique(leaves, return_counts=True)
    assert len(labels) > 1
    for n in (1, 17, 500):
        picks = design.treed_d_optimal(model, candidates, n, target=1)
        assert len(set(picks)) == len(picks) == n
        assert_allclose((leaves[picks, None] == labels).sum(axis=0), n * sizes / 500, atol=0.999)
