"""The chain visits the 203 partitions of six rows as often as dense algebra says it should."""

import functools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from sklgp._models.product_partition.clusters import Clusters
from sklgp._models.product_partition.problem import COHESIONS, ClusterPriors, ClusterProblem
from sklgp._models.product_partition.sampler import FACTORS, ClusterSampler

PLACES = np.array([[-0.9, -0.5], [-0.6, -0.2], [-0.1, 0.3], [0.2, -0.4], [0.6, 0.5], [0.9, 0.3]])
COVARIATE = np.array([-1.2, 0.4, 1.0, -0.3, 1.4, -0.8])
Y = np.array([-1.1, -0.6, 0.9, -0.4, 1.3, 0.6])
KNOWN_NOISE = np.linspace(0, 0.1, 6)
FIXED = ClusterPriors((0.1, 0), (-0.5, 0), (-2.0, 0), (0.0, 0))
N_DRAWS, TOLERANCE = 6000, 0.03
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(24)


def tiny_problem(cohesion="auxiliary", joint=False, priors=FIXED):
    return ClusterProblem(
        features=np.column_stack([PLACES, COVARIATE][: 1 + joint]),
        n_spatial=2,
        terms=np.column_stack([np.ones(6), COVARIATE]),
        y=Y,
        known_noise=KNOWN_NOISE,
        cohesion=cohesion,
        concentration=0.7,
        priors=priors,
    )


def marginal(points):
    """Return the normal-inverse-Wishart marginal, as a product of Student-t predictions."""
    n_dims = points.shape[1]
    mean, worth, degrees, scale, total = np.zeros(n_dims), 1, n_dims, 2 * np.eye(n_dims), 1
    for point in points:
        own = degrees - n_dims + 1
        total *= stats.multivariate_t(mean, scale * (worth + 1) / (worth * own), own).pdf(point)
        scale = scale + worth / (worth + 1) * np.outer(point - mean, point - mean)
        mean, worth, degrees = (worth * mean + point) / (worth + 1), worth + 1, degrees + 1
    return total


def cohesion_of(name, places, covariates=None):
    if name == "centroid":
        spread = np.linalg.norm(places - places.mean(axis=0), axis=1).sum()
        value = 1 / (special.gamma(spread) if spread >= 1 else max(spread, 6**-0.5))
        value = 1 if len(places) == 1 else value
    elif name == "diameter":
        value = np.linalg.norm(places[:, None] - places, axis=2).max() <= 1.5
    elif name == "auxiliary":
        value = marginal(places)
    else:
        value = marginal(places.repeat(2, axis=0)) / marginal(places)
    value *= 1 if covariates is None else marginal(covariates[:, None])
    return 0.7 * special.gamma(len(places)) * value


@functools.cache
def evidence(rows):
    """Integrate a cluster's noise by quadrature."""
    rows = list(rows)
    terms = np.column_stack([np.ones(6), COVARIATE])[rows]
    signal = np.exp(-0.5) * terms @ terms.T
    densities = [
        stats.multivariate_normal.pdf(Y[rows], terms @ [0.1, 0.1], signal + np.diag(noise))
        for noise in np.exp(NODES - 2)[:, None] + KNOWN_NOISE[rows]
    ]
    return np.average(densities, weights=NODE_WEIGHTS)


def partitions(n_rows):
    if n_rows == 0:
        yield ()
        return
    for labels in partitions(n_rows - 1):
        yield from ((*labels, label) for label in range(max(labels, default=-1) + 2))


def groups_of(labels):
    return [tuple(np.flatnonzero(np.equal(labels, label))) for label in set(labels)]


def summary(labels):
    """Return which rows are together, and then marks for the number of clusters."""
    labels = np.array(labels)
    return np.append(labels[:, None] == labels, np.arange(1, 7) == len(set(labels)))


@functools.cache
def exact(cohesion, joint, power):
    @functools.cache
    def weight(rows):
        covariates = COVARIATE[list(rows)] if joint else None
        return cohesion_of(cohesion, PLACES[list(rows)], covariates) * evidence(rows) ** power

    every = list(partitions(6))
    assert len(every) == 203
    weights = [np.prod(list(map(weight, groups_of(labels)))) for labels in every]
    return np.average(list(map(summary, every)), axis=0, weights=weights)


def draws(problem, n_draws, powers, **moves):
    sampler = ClusterSampler(problem, problem.start(np.arange(6)), 0)
    for factor, power in powers.items():
        sampler.powers[FACTORS.index(factor)] = power
    for _ in range(n_draws):
        sampler.run(2, **moves)
        yield sampler.state()


def distance(cohesion, joint, n_draws, powers, **moves):
    states = draws(tiny_problem(cohesion, joint), n_draws, powers, **moves)
    counts = Counter(tuple(state.labels.tolist()) for state in states)
    found = np.average(list(map(summary, counts)), axis=0, weights=list(counts.values()))
    return np.abs(found - exact(cohesion, joint, powers.get("likelihood", 1))).max()


GIBBS = {"n_splits": 0}
SPLITS = {"n_splits": 6, "moves_rows": False}


@pytest.mark.parametrize("moves", [GIBBS, SPLITS], ids=["gibbs", "splits"])
@pytest.mark.parametrize("power", [0, 1], ids=["prior", "posterior"])
@pytest.mark.parametrize(
    ("cohesion", "joint"), [*((name, False) for name in COHESIONS), ("auxiliary", True)]
)
def test_partitions_have_their_enumerated_probabilities(cohesion, joint, power, moves):
    assert distance(cohesion, joint, N_DRAWS, {"likelihood": power}, **moves) < TOLERANCE


@pytest.mark.parametrize("power", [0, 1], ids=["prior", "posterior"])
@pytest.mark.parametrize("factor", FACTORS[1:])
def test_a_missing_factor_is_noticed(factor, power):
    powers = {"likelihood": power, factor: 0}
    assert distance("auxiliary", False, N_DRAWS // 4, powers, **SPLITS) > 2 * TOLERANCE


def test_the_likelihood_matters():
    assert np.abs(exact("auxiliary", False, 1) - exact("auxiliary", False, 0)).max() > 0.2


def test_shared_parameters_return_their_prior():
    priors = ClusterPriors()
    states = list(draws(tiny_problem(priors=priors), 12000, {"likelihood": 0}, n_splits=1))
    shared = [(one.coefficients[0], one.log_variances[1], *one[-2:]) for one in states]
    means, stds = np.transpose(priors)
    assert_allclose((np.mean(shared, axis=0) - means) / stds, 0, atol=0.2)
    assert_allclose(np.std(shared, axis=0) / stds, 1, atol=0.15)


def test_a_shared_variance_has_its_posterior():
    """With one term and one cluster, that is a double integral."""
    priors = FIXED._replace(log_variance=(-4.0, 2.5))
    problem = replace(tiny_problem(priors=priors), terms=np.ones((6, 1)), y=Y + 3, max_clusters=1)
    sampler = ClusterSampler(problem, problem.start(np.zeros(6, int)), 0)
    found = [(sampler.run(3, 0), sampler.state().log_variances[0])[1] for _ in range(3000)]
    logs = np.linspace(-6, 8, 57)
    weights = stats.norm.pdf(logs, -4, 2.5) * [
        NODE_WEIGHTS
        @ [
            stats.multivariate_normal.pdf(Y + 2.9, None, np.exp(log) + np.diag(noise))
            for noise in np.exp(NODES - 2)[:, None] + KNOWN_NOISE
        ]
        for log in logs
    ]
    assert abs(np.mean(found) - np.average(logs, weights=weights)) < 0.1


@pytest.mark.parametrize("cohesion", COHESIONS)
def test_a_new_rows_odds_are_ratios_of_cohesions(cohesion):
    problem, labels = tiny_problem(cohesion, joint=True), np.array([0, 0, 1, 0, 1, 1])
    query = np.array([[0.8, 0.4, 0.2]])
    (found,) = Clusters(problem, problem.start(labels), 3).log_odds(query)
    expected = []
    for own in (problem.features[labels == label] for label in range(3)):
        before, after = (
            cohesion_of(cohesion, rows[:, :2], rows[:, 2]) if len(rows) else 1
            for rows in (own, np.vstack([own, query]))
        )
        expected.append(after / before)
    assert_allclose(np.exp(found), expected, rtol=1e-9)


def test_left_out_densities_are_those_of_the_other_rows_posterior():
    problem = tiny_problem()
    sampler = ClusterSampler(problem, problem.start(np.arange(6)), 0)
    sampler.run(40_000, 0, records=True)
    with_last, without = 0, 0
    for labels in partitions(6):
        groups = groups_of(labels)
        prior = np.prod([cohesion_of("auxiliary", PLACES[list(rows)]) for rows in groups])
        others = [rest for rows in groups if (rest := tuple(row for row in rows if row < 5))]
        with_last += prior * np.prod(list(map(evidence, groups)))
        without += prior * np.prod(list(map(evidence, others)))
    assert_allclose(sampler.n_recorded / sampler.inverse_densities[5], with_last / without, 0.05)
