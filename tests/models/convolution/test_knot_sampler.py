"""The chain has the right stationary distribution, and loses it with any factor of a ratio."""

import functools
import itertools
from collections import Counter

import numpy as np
import pytest
from knot_reference import dense_bumps
from numpy.testing import assert_allclose

from sklgp._models.convolution.knots import Knots
from sklgp._models.convolution.problem import KnotProblem, KnotTree
from sklgp._models.convolution.products import upper_products
from sklgp._models.convolution.sampler import FACTORS, MOVES, KnotSampler

KNOTS = Knots(np.ones(1), 2)
PLACES = np.linspace(0, 1, 12)[:, None]
Y = np.array([0.2, 1.9, 2.8, 2.0, -0.6, -2.2, -2.9, -1.0, 0.3, 0.1, -0.2, 0.4])
BUMPS = dense_bumps(KNOTS, PLACES)
LOWEST, HIGHEST, LOG_BASE = (1, 2), 3, 4.0
N_DRAWS, TOLERANCE = 6000, 0.03


def tiny_problem(learns_noise):
    return KnotProblem(
        levels=np.ascontiguousarray(KNOTS.nodes, dtype=np.intc),
        n_levels=np.array([3]),
        categorical=np.zeros(1, dtype=bool),
        split_prior=(0.8, 0.2),
        max_depth=None,
        min_leaf=1,
        products=upper_products(KNOTS, PLACES, np.column_stack([np.ones(12), Y]), np.ones(12)),
        knot_levels=KNOTS.knot_levels,
        term_precisions=np.array([0.5]),
        n_rows=12,
        learns_noise=learns_noise,
        noise_floor=0.0,
        log_base=LOG_BASE,
        lowest=np.array(LOWEST),
        highest=HIGHEST,
        use_prior=0.6,
        max_knots=100,
    )


@functools.cache
def dense_evidence(by_node, learns_noise):
    """Return it, less a constant, given the rungs at each of the three nodes."""
    rungs = np.array(by_node)[KNOTS.nodes[0], KNOTS.knot_levels]
    covariance = BUMPS * (rungs > 0) * np.exp(LOG_BASE + rungs / 4) @ BUMPS.T + 2 + np.eye(12)
    squares = Y @ np.linalg.solve(covariance, Y)
    return (
        -(np.linalg.slogdet(covariance)[1] + (12 * np.log(squares) if learns_noise else squares))
        / 2
    )


def views(cuts, by_node):
    return cuts, by_node[0], by_node[2], tuple(rungs[1] > 0 for rungs in by_node)


@functools.cache
def exact(power, learns_noise):
    chances = [
        {0: 0.4} | dict.fromkeys(range(low, HIGHEST + 1), 0.6 / (HIGHEST + 1 - low))
        for low in LOWEST
    ]
    leaves = {(a, b): chances[0][a] * chances[1][b] for a, b in itertools.product(*chances)}
    first, second, third = 0.8 / np.arange(1, 4) ** 0.2
    stump = first / 2 * (1 - second) ** 2
    chain = first / 2 * (1 - second) * second / 2 * (1 - third) ** 2
    # Each tree's cuts in preorder, its prior, and the leaf of each node.
    trees = [
        ((), 1 - first, (0, 0, 0)),
        ((0,), stump, (0, 1, 1)),
        ((1,), stump, (0, 0, 1)),
        ((0, 1), chain, (0, 1, 2)),
        ((1, 0), chain, (0, 1, 2)),
    ]
    margins = [Counter() for _ in range(4)]
    for cuts, prior, owners in trees:
        for rungs in itertools.product(leaves, repeat=len(cuts) + 1):
            by_node = tuple(rungs[owner] for owner in owners)
            weight = prior * np.prod([leaves[one] for one in rungs])
            weight *= np.exp(power * dense_evidence(by_node, learns_noise))
            for margin, key in zip(margins, views(cuts, by_node), strict=True):
                margin[key] += weight
    return [{key: value / margin.total() for key, value in margin.items()} for margin in margins]


def describe(tree):
    leaves = tree.rules().apply(np.arange(3)[:, None])
    cuts = tuple(tree.nodes[tree.nodes[:, 0] >= 0, 3].tolist())
    return cuts, tuple(map(tuple, tree.rungs[leaves].astype(int).tolist()))


def distance(n_draws, powers, learns_noise=True):
    """Return the largest total variation from the enumerated trees, and the accepted moves."""
    sampler = KnotSampler(
        tiny_problem(learns_noise), KnotTree(np.full((1, 4), -1), np.zeros((1, 2))), 0
    )
    for factor, power in powers.items():
        sampler.powers[FACTORS.index(factor)] = power
    found = [Counter() for _ in range(4)]
    for _ in range(n_draws):
        sampler.run(100)
        for margin, key in zip(found, views(*describe(sampler.state())), strict=True):
            margin[key] += 1 / n_draws
    assert_allclose(
        sampler.log_evidence, dense_evidence(describe(sampler.state())[1], learns_noise)
    )
    pairs = zip(exact(powers.get("likelihood", 1), learns_noise), found, strict=True)
    gaps = [sum(abs(true[key] - own[key]) for key in true) / 2 for true, own in pairs]
    return max(gaps), dict(zip(MOVES, sampler.tallies[1], strict=True))


@pytest.mark.parametrize(("power", "learns_noise"), [(0, True), (1, True), (1, False)])
def test_trees_have_their_enumerated_probabilities(power, learns_noise):
    gap, accepted = distance(N_DRAWS, {"likelihood": power}, learns_noise)
    assert gap < TOLERANCE and min(accepted.values()) > 20


@pytest.mark.parametrize("power", [0, 1], ids=["prior", "posterior"])
@pytest.mark.parametrize("factor", FACTORS[1:])
def test_a_missing_factor_is_noticed(factor, power):
    # The nodes' ratio is 2 at most, and only between the two largest sizes of tree.
    n_draws = 4 * N_DRAWS if factor == "node" else N_DRAWS // 4
    gap, _ = distance(n_draws, {"likelihood": power, factor: 0})
    assert gap > TOLERANCE * np.sqrt(N_DRAWS / n_draws)


def test_the_likelihood_matters():
    posterior, prior = (exact(power, True)[3] for power in (1, 0))
    assert sum(abs(posterior[key] - prior[key]) for key in prior) / 2 > 0.2
