import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds

from estimators import DEFAULTS
from sklgp.design import minimize
from sklgp.design._runs import Runs


def bowl(x):
    return (x[0] - 0.3) ** 2 + (x[1] + 0.2) ** 2


def test_branin():
    def branin(x):
        valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
        return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10

    result = minimize(branin, [(-5, 10), (0, 15)], n_calls=32, random_state=0)
    assert result.success and result.nfev == 32 and result.x_iters.shape == (32, 2)
    assert result.fun == branin(result.x) == result.func_vals.min() < 0.397887 + 0.01


@pytest.mark.parametrize("make", DEFAULTS)
def test_any_estimator_is_a_surrogate(make):
    result = minimize(lambda x: (x[0] - 0.3) ** 2, Bounds([-1], [1]), 14, make(), 0, n_initial=11)
    assert result.func_vals[11:].min() < 0.01


def test_constraints_hold_at_the_answer():
    def outside_the_corner(x):
        return [0.7 - x[0], 0.5 - x[1]]

    result = minimize(
        bowl, [(-1, 1)] * 2, 11, random_state=0, constraints=outside_the_corner, n_initial=6
    )
    assert result.success and result.constraint_vals.shape == (11, 2)
    assert max(outside_the_corner(result.x)) <= 0
    assert_allclose(result.x, [0.7, 0.5], atol=0.03)
    assert not minimize(
        bowl, [(-1, 1)] * 2, 4, random_state=0, constraints=lambda x: 1, n_initial=3
    ).success


@pytest.mark.parametrize("mark", [np.nan, 1e4, np.finfo(float).max])
def test_failed_runs_are_steered_around(mark):
    result = minimize(lambda x: mark if x[0] < -0.4 else bowl(x), [(-1, 1)] * 2, 18, random_state=0)
    assert_array_equal(np.unique(result.func_vals[result.x_iters[:, 0] < -0.4]), [mark])
    assert result.fun < 0.001


@pytest.mark.parametrize(
    ("values", "violations", "n_failed"),
    [
        ([1, 2, 3, 1e6, 1e6, 1e12], 0, 3),
        ([1, 2, 3, 30, 300, 3000], 0, 0),
        ([-1000, -999, 0, 0.1, 0.2, 0.3], 0, 0),
        ([1, 2, 3, 1e6, 1e6, 1e6], [1, 1, 1, 0, 0, 0], 0),
    ],
    ids=["two penalties", "a long tail", "a new well", "only the high are feasible"],
)
def test_only_penalties_count_as_failed(values, violations, n_failed):
    runs = Runs(np.eye(6), np.array(values, float), np.resize(violations, (6, 1)), np.ones(6, bool))
    assert runs.without_penalties(3).has_failed.sum() == n_failed


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_stopped_search_keeps_its_evaluations_and_resumes(error):
    calls = []

    def fragile(x):
        if len(calls) == 9:
            raise error
        calls.append(x)
        return bowl(x)

    with pytest.warns(RuntimeWarning, match="resume"):
        stopped = minimize(fragile, [(-1, 1)] * 2, 20, random_state=0)
    assert not stopped.success and isinstance(stopped.exception, error)
    assert_array_equal(stopped.x_iters, calls)
    resumed = minimize(bowl, [(-1, 1)] * 2, 5, random_state=0, resume=stopped)
    assert resumed.nfev == 5 and resumed.fun < 1e-3
    assert_array_equal(resumed.x_iters[:9], calls)
    with pytest.raises(error):
        minimize(fragile, [(-1, 1)] * 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bounds": [(1, 0)]}, "bounds"),
        ({"bounds": [(0, np.inf)]}, "bounds"),
        ({"n_calls": 0}, "n_calls"),
        ({"constraints": [{"type": "ineq"}]}, "constraints"),
        ({"estimator": "gp"}, "sklgp estimator"),
        ({"resume": {"x_iters": [[0]], "func_vals": [1]}}, "resume"),
        ({"resume": {"x": [0, 0]}}, "resume"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        minimize(**{"func": bowl, "bounds": [(-1, 1)] * 2, **options})


def test_resuming_with_the_same_seed_continues_the_starting_design():
    result = None
    for _ in range(4):
        result = minimize(bowl, [(-1, 1)] * 2, 2, random_state=0, resume=result)
    assert_array_equal(result.x_iters, minimize(bowl, [(-1, 1)] * 2, 8, random_state=0).x_iters)
    assert minimize(bowl, [(2, 3)] * 2, 1, random_state=0, resume=result).x.min() >= 2


def test_a_change_in_the_number_of_constraints_loses_nothing():
    first = minimize(bowl, [(-1, 1)] * 2, 3, random_state=0, constraints=lambda x: x)
    with pytest.warns(RuntimeWarning, match="constraints gave 1"):
        second = minimize(bowl, [(-1, 1)] * 2, 3, constraints=np.sum, resume=first)
    assert_array_equal(second.x_iters, first.x_iters)


def test_a_failed_constraint_counts_as_broken():
    points = np.linspace(0, 1, 12)[:, None]
    limits = np.where(points < 0.5, np.nan, -5.0)
    earlier = {"x_iters": points, "func_vals": points[:, 0], "constraint_vals": limits}
    result = minimize(np.sum, [(0, 1)], 1, None, 0, constraints=lambda x: -5, resume=earlier)
    assert result.x_iters[-1, 0] > 0.45


def test_a_corner_is_not_evaluated_twice():
    result = minimize(np.sum, [(0, 1)] * 2, 12, random_state=0, n_initial=4)
    assert result.fun == 0 and len(np.unique(result.x_iters, axis=0)) == 12


def test_a_run_in_a_deep_narrow_well_is_followed_to_its_bottom():
    center = np.array([0.3, 0.6])

    def cost(x):
        return 0.03 * np.sin(40 * x).sum() - 5 * np.exp(-((x - center) ** 2).sum() / 0.02**2)

    runs = np.vstack([np.random.default_rng(0).random((59, 2)), center + 0.007])
    earlier = {"x_iters": runs, "func_vals": [cost(x) for x in runs]}
    assert minimize(cost, [(0, 1)] * 2, n_calls=12, resume=earlier, random_state=0).fun < -4.9
