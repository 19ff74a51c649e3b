"""A region's evidence, against dense algebra and the core's Vecchia likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data
from sklgp._core import vecchia
from sklgp._core.covariance import NativeCovariance
from sklgp._core.patch import matern_family
from sklgp._mcmc.evidence import Evidence
from sklgp._mcmc.grouping import GROUP_SIZE, group_rows
from treed_reference import dense_evidence, leaf_covariance, make_problem

X, y = make_data(40, 3)
REALS = [-3.0, 0.4, -0.5, 1.1, -1.0, 0.3, -0.6]


@pytest.mark.parametrize("conjugate", [True, False])
@pytest.mark.parametrize(
    ("switches", "form", "single_index"),
    [
        ([1, 1, 1], 0, False),
        ([1, 0, 1], 1, False),
        ([0, 1, 0], 2, False),
        ([0, 0, 0], 0, False),
        ([1, 1, 1], -1, False),
        ([1, 1, 1], 1, True),
    ],
)
def test_every_prefix_matches_dense_algebra(
    instruction_set, conjugate, switches, form, single_index
):
    problem = make_problem(
        X, y, conjugate=conjugate, single_index=single_index, nus=[np.inf, 2.5, 0.8]
    )
    theta, evidence = np.array([*REALS, *switches, form], dtype=float), Evidence(problem)
    rows = np.random.default_rng(0).permutation(40)[:27]
    expected = [dense_evidence(problem, rows[:size], theta) for size in (1, 2, 9, 27)]
    assert_allclose(evidence.prefix_evidence(rows, theta)[[0, 1, 8, 26]], expected, atol=1e-6)
    assert_allclose(evidence.log_evidence(np.sort(rows), theta), expected[-1], atol=1e-6)


@pytest.mark.parametrize("conjugate", [True, False])
@pytest.mark.parametrize("form", [-1, 0])
def test_tied_rows_add_their_mean_squared_miss(conjugate, form):
    misses, theta = 0.2 * (np.arange(40) % 3), np.array([*REALS, 1, 1, 1, form], dtype=float)
    problem, rows = make_problem(X, y, conjugate=conjugate, squared_misses=misses), np.arange(20)
    noise = np.exp(REALS[0]) + (not conjugate) * problem.known_noise / np.exp(REALS[2])
    extra, (covariance, degrees) = (
        (misses / noise)[rows].mean(),
        leaf_covariance(problem, rows, theta),
    )
    scatter = y[rows] @ np.linalg.solve(covariance, y[rows])
    loss = (degrees + 20) * np.log1p(extra / (degrees + scatter))
    loss = loss if conjugate else extra / np.exp(REALS[2])
    expected, evidence = dense_evidence(problem, rows, theta) - loss / 2, Evidence(problem)
    assert_allclose(evidence.log_evidence(rows, theta), expected, atol=1e-5)
    assert_allclose(evidence.prefix_evidence(np.arange(30), theta)[19], expected, atol=1e-5)


@pytest.mark.parametrize("conjugate", [True, False])
@pytest.mark.parametrize("form", [-1, 0])
def test_the_bound_is_met_by_rows_that_add_nothing(conjugate, form):
    """Each added row is one more measurement, without error, at a site that is well known."""
    points = np.vstack([X[:10], np.tile(X[10], (200, 1))])
    values, misses = np.append(y[:10], np.full(200, y[10])), np.repeat([0.05, 0], [10, 200])
    options = {"conjugate": conjugate, "known_noise": np.full(210, 1e-9)}
    theta = np.array([*REALS, 1, 1, 1, form], dtype=float)
    for scale, slack in [(0, 0.05), (1, 5)]:
        evidence = Evidence(make_problem(points, values, squared_misses=scale * misses, **options))
        bound = evidence.evidence_bound(np.arange(205), 5, theta)
        assert 0 <= bound - evidence.log_evidence(np.arange(210), theta) < slack


def grouped_problem(n_rows, **options):
    points, values = make_data(n_rows)
    order, grouping = group_rows(points)
    return make_problem(points[order], values[order], grouping=grouping, **options)


def test_a_large_region_has_the_core_vecchia_likelihood():
    problem = grouped_problem(300, max_exact=21, conjugate=False, nus=[2.5])
    rows, (groups, candidates, n_given) = (
        np.flatnonzero(problem.points[:, 0] < 0.7),
        problem.grouping,
    )
    blocks = [(list(rows[:21]), 21)]
    for group in np.unique(groups[rows[21:]]):
        given = [row for row in candidates[group] if row in rows][:n_given]
        own = rows[groups[rows] == group]
        blocks.append(([*given, *own], np.sum(own > rows[20])))
    padded = np.array([members + [-1] * (64 - len(members)) for members, _ in blocks])
    kernel = NativeCovariance(
        np.array([matern_family(2.5)]), np.ones(1), np.array([2.5]), np.array([[3.0, 1.0]]), 0.0
    )
    loss = vecchia.negative_log_likelihood(
        kernel.patch(problem.points, problem.points[:0], 64),
        padded,
        np.array([n_scored for _, n_scored in blocks]),
        np.ones(len(blocks)),
        problem.values[:, -1:].copy(),
        problem.known_noise + 0.01,
        np.ones(300),
        None,
    )
    problem.priors.free[3] = False
    no_trend = np.array([np.log(0.01), -60, 0, -60, -np.log(3), 0, 1, 1, 0])
    assert_allclose(Evidence(problem).log_evidence(rows, no_trend), -loss, atol=1e-5)


def test_remembered_blocks_change_no_digit():
    problem = grouped_problem(400, max_exact=32)
    used, theta = Evidence(problem), np.array([-6.0, 0, 0, 0, -1, 0.5, 1, 1, 1])
    for border, noise in [(0.7, -6), (0.7, -6), (0.71, -6), (0.71, -5), (0.7, -5), (0.7, -6)]:
        rows, theta[0] = np.flatnonzero(problem.points[:, 0] < border), noise
        assert used.log_evidence(rows, theta) == Evidence(problem).log_evidence(rows, theta)


def test_vecchia_blocks_are_near_the_exact_evidence():
    problem = grouped_problem(600, max_exact=64)
    theta, rows = np.array([-6.0, 0, 0, 0, -1, 0.5, 1, 1, 1]), np.arange(600)
    exact = dense_evidence(problem, rows, theta)
    assert 0 < abs(Evidence(problem).log_evidence(rows, theta) - exact) < 0.02 * 600


@pytest.mark.parametrize("n_rows", [17, 64, 333])
def test_groups_condition_only_on_earlier_rows(n_rows):
    order, (groups, candidates, _) = group_rows(make_data(n_rows)[0])
    assert_array_equal(np.sort(order), np.arange(n_rows))
    assert_array_equal(np.sort(order[:GROUP_SIZE]), np.arange(GROUP_SIZE))
    for group, listed in enumerate(candidates):
        listed = listed[listed >= 0]
        assert (groups[listed] < group).all() and len(set(listed)) == len(listed)
        assert len(listed) >= min(group * GROUP_SIZE, 64)


def test_rounding_does_not_choose_between_equally_wide_columns():
    points = np.random.default_rng(0).integers(4, size=(200, 2)).astype(float)
    assert_array_equal(group_rows(points)[0], group_rows(points * [1, 1 + 1e-12])[0])
