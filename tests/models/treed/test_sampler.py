"""The chain has the right stationary distribution, and loses it with any factor of a ratio."""

import functools
import itertools
from collections import Counter

import numpy as np
import pytest

from sklgp._mcmc.chains import Schedule
from sklgp._models.treed.ladder import TreeLadder
from sklgp._models.treed.moves import FACTORS, MOVES
from sklgp._models.treed.sampler import Sampler
from treed_reference import dense_evidence, leaf_covariance, leaves_of, make_problem, start_of

POINTS = np.array([[-0.5], [-0.4], [-0.2], [-0.1], [0.1], [0.2], [0.4], [0.5]])
Y = np.array([0.1, 0.5, 0.4, -0.3, 1.2, 0.6, 1.5, -0.2])
# Two numeric columns, which cross so that twins occur, and three categories.
LEVELS = [[0, 0, 1, 1, 2, 3, 4, 4], [0, 2, 0, 1, 0, 2, 0, 2], [0, 1, 2, 2, 0, 1, 1, 0]]
N_DRAWS, TOLERANCE = 6000, 0.03
FIXED = {
    "length_scale": (0.2, 0, 0),
    "noise_ratio": (0.3, 0, 0),
    "trend_ratio": (0.5, 0, 0),
    "intercept_ratio": (0.5, 0, 0),
    "variance": (0.3, 0, 0),
    "linear": 0.3,
}


def tiny_problem(**options):
    options = {"categorical": np.array([False, False, True]), "nus": [2.5, 0.5], **options}
    return make_problem(POINTS, Y, LEVELS, leaf_priors=FIXED, **options)


def enumerate_trees(problem, power):
    """Return each tree's probability, by its rules and its leaves' forms in preorder."""
    theta = start_of(problem).thetas[0]
    rules = []
    for column, size in enumerate(problem.n_levels):
        sides = [tuple(np.arange(size) <= cut) for cut in range(size - 1)]
        if problem.categorical[column]:
            sides = list(itertools.product([False, True], repeat=size))
        rules += [(column, side, 1 / len(sides) / len(problem.n_levels)) for side in sides]

    @functools.cache
    def subtrees(rows, depth):
        split = problem.split_prior[0] / (1 + depth) ** problem.split_prior[1]
        split, rows, out = split * (depth != problem.max_depth), np.array(rows), {}
        for form, weight in enumerate(problem.priors.form_weights, -1):
            evidence = dense_evidence(problem, rows, np.append(theta[:-1], form), 0.3)
            out[form,] = (1 - split) * weight * np.exp(power * evidence)
        for column, side, chance in rules if split else []:
            is_left = np.array(side)[problem.levels[column, rows]]
            if min(is_left.sum(), (~is_left).sum()) >= problem.min_leaf:
                lefts = subtrees(tuple(rows[is_left]), depth + 1).items()
                rights = subtrees(tuple(rows[~is_left]), depth + 1).items()
                for (left, one), (right, other) in itertools.product(lefts, rights):
                    out[(column, side), *left, *right] = split * chance * one * other
        return out

    weights = subtrees(tuple(range(len(Y))), 0)
    total = sum(weights.values())
    return {tree: weight / total for tree, weight in weights.items()}


def describe(problem, state):
    sizes, nodes = problem.n_levels.tolist(), state.nodes.tolist()
    for (left, _, column, cut), mask, theta in zip(nodes, state.masks, state.thetas, strict=True):
        if left < 0:
            yield int(theta[-1])
        elif problem.categorical[column]:
            yield column, tuple(mask.tolist())
        else:
            yield column, tuple(level <= cut for level in range(sizes[column]))


VIEWS = {
    "root": lambda tree: tree[0],
    "size": len,
    "shape": lambda tree: tuple(isinstance(node, tuple) for node in tree),
    "last rule": lambda tree: [None, *(node for node in tree if isinstance(node, tuple))][-1],
    "forms": lambda tree: tuple(node for node in tree if not isinstance(node, tuple))[-2:],
}


def margins(weights):
    """Return the distribution of each view of the trees."""
    out, total = [Counter() for _ in VIEWS], sum(weights.values())
    for margin, view in zip(out, VIEWS.values(), strict=True):
        for tree, weight in weights.items():
            margin[view(tree)] += weight / total
    return out


@functools.cache
def exact(power, max_depth):
    probabilities = enumerate_trees(tiny_problem(max_depth=max_depth), power)
    return set(probabilities), margins(probabilities)


def distance(trees, power=1, max_depth=None):
    """Return the largest total variation from the enumerated trees, over several views."""
    possible, expected = exact(power, max_depth)
    assert set(trees) <= possible
    pairs = zip(expected, margins(trees), strict=True)
    return max(sum(abs(true[key] - found[key]) for key in true) / 2 for true, found in pairs)


def sample_trees(problem, n_draws, powers):
    sampler = Sampler(problem, start_of(problem), 0)
    sampler.use_rows(len(Y))
    for factor, power in powers.items():
        sampler.powers[FACTORS.index(factor)] = power
    trees = Counter()
    for _ in range(n_draws):
        sampler.run(1, 40)
        trees[tuple(describe(problem, sampler.state()))] += 1
    return trees, dict(zip(MOVES, sampler.tallies[1], strict=True))


@pytest.mark.parametrize("power", [0, 1], ids=["prior", "posterior"])
def test_trees_have_their_enumerated_probabilities(power):
    problem = tiny_problem()
    trees, accepted = sample_trees(problem, N_DRAWS, {"likelihood": power})
    assert distance(trees, power) < TOLERANCE
    assert min(accepted[move] for move in MOVES[3:]) > 20


@pytest.mark.parametrize(
    ("power", "factor"),
    [(0, "node"), (0, "rule"), (0, "relative"), *((1, factor) for factor in FACTORS)],
)
def test_a_missing_factor_is_noticed(power, factor):
    problem = tiny_problem()
    n_draws = N_DRAWS if factor == "node" else N_DRAWS // 4
    trees, _ = sample_trees(problem, n_draws, {"likelihood": power, factor: 0})
    assert distance(trees, power) > TOLERANCE * np.sqrt(N_DRAWS / n_draws)


def test_scans_of_a_sample_keep_the_posterior():
    """A large leaf's cuts are proposed from its first rows. Here its blocks are still exact."""
    earlier = np.where(np.arange(8) < np.arange(8)[:, None], np.arange(8), -1)
    problem = tiny_problem(max_exact=4, max_depth=2, grouping=(np.arange(8), earlier, 8))
    assert distance(sample_trees(problem, N_DRAWS, {})[0], max_depth=2) < TOLERANCE


def test_tempering_keeps_the_posterior():
    problem, trees = tiny_problem(), Counter()
    schedule = Schedule(1, 0, 1, 1, 1, np.array([1.0, 0.1]))
    ladder = TreeLadder(problem, start_of(problem), schedule, np.random.default_rng(0))
    ladder.burn(len(Y), 0)
    for _ in range(N_DRAWS):
        ladder.run(1, 40)
        trees[tuple(describe(problem, ladder.cold.state()))] += 1
    assert distance(trees) < TOLERANCE
    assert 0.1 < ladder.exchanges[1] / ladder.exchanges[0] < 0.9


def geweke_scores(conjugate, n_draws, dropped=None):
    """Alternate the sampler with fresh data from the model, which must leave the prior in place.

    Returns each statistic's distance from its prior mean, in standard errors.
    """
    rng = np.random.default_rng(0)
    leaf_priors = {
        "length_scale": (0.4, 0.6, 0.5),
        "noise_ratio": (0.3, 0.8, 0.5),
        "trend_ratio": (0.5, 0.8, 0.5),
        "intercept_ratio": (0.8, 0.7, 0.5),
        "variance": (0.5, 0.6, 0.5),
        "degrees": (8, 4),
        "linear": 0.3,
    }
    points = rng.random((6, 2)) - 0.5
    problem = make_problem(
        points, Y[:6], [range(6)], "gp_llm", leaf_priors, conjugate=conjugate, max_depth=1
    )
    priors, sampler = problem.priors, Sampler(problem, start_of(problem), 1)
    sampler.use_rows(6)
    if dropped:
        sampler.powers[FACTORS.index(dropped)] = 0
    rows = []
    for _ in range(n_draws):
        sampler.run(1, 40)
        state = sampler.state()
        for members, node in leaves_of(problem, state):
            theta = state.thetas[node]
            covariance, degrees = leaf_covariance(problem, members, theta)
            variance = np.exp(state.centers[2]) * degrees / rng.chisquare(degrees)
            vectors, spectrum, _ = np.linalg.svd(covariance)
            root = vectors * np.sqrt(spectrum * (variance if conjugate else np.exp(theta[2])))
            problem.values[members, -1] = root @ rng.standard_normal(len(members))
        sampler.use_rows(6)
        own = ((theta[:6] - state.centers) / priors.spreads)[priors.free]
        normal = np.append(own, (state.centers - priors.medians) / priors.shared_spreads)
        # Three of the five cuts leave two rows on each side.
        events = [theta[-1] < 0, theta[-1] == 0, theta[6], theta[7] * state.inclusion[1]]
        events = np.array([*events, len(state.nodes) > 1]) - [0.3, 0.35, 0.5, 1 / 3, 0.54 / 0.64]
        first = ((state.thetas[-2:][0, :6] - state.centers) / priors.spreads)[priors.free]
        siblings = ((first - own)[:2] ** 2 - 2).sum() * (len(state.nodes) > 1)
        rows.append([*normal, *(normal**2 - 1), *events, siblings])
    means = np.reshape(rows, (40, n_draws // 40, -1)).mean(axis=1)
    return means.mean(axis=0) / (means.std(axis=0, ddof=1) + 1e-12) * np.sqrt(40)


@pytest.mark.parametrize("conjugate", [True, False])
def test_geweke(conjugate):
    assert np.abs(geweke_scores(conjugate, 2400)).max() < 3.8


@pytest.mark.parametrize("factor", ["prior", "rule", "relative"])
def test_geweke_notices_a_missing_factor(factor):
    assert np.abs(geweke_scores(True, 400 if factor == "prior" else 800, factor)).max() > 3.8
