"""A leaf's evidence, against dense algebra and the core's Vecchia likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from treed_reference import dense_evidence, make_problem

from common import make_data
from sklgp._core import vecchia
from sklgp._core.covariance import NativeCovariance
from sklgp._core.patch import matern_family
from sklgp._treed.grouping import GROUP_SIZE, group_rows
from sklgp._treed.leaf import Evidence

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


def grouped_problem(n_rows, **options):
    points, values = make_data(n_rows)
    order, grouping = group_rows(points)
    return make_problem(points[order], values[order], grouping=grouping, **options)


def test_a_large_leaf_has_the_core_vecchia_likelihood():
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
    no_trend = np.array([np.log(0.01), -60, 0, -60, -np.log(3), 0, 1, 1, 0])
    assert_allclose(Evidence(problem).log_evidence(rows, no_trend), -loss, atol=1e-5)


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
