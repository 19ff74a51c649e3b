"""The chain has the right stationary distribution, and loses it with any factor of a ratio."""

import functools
import itertools
from collections import Counter
from dataclasses import fields

import numpy as np
import pytest

from sklgp._mcmc.region import RegionProblem
from sklgp._mcmc.region_start import first_parameters
from sklgp._models.voronoi.problem import CellProblem, CellState
from sklgp._models.voronoi.sampler import FACTORS, MOVES, CellSampler
from treed_reference import dense_evidence, make_problem

PLACES = np.array([0.0, 0.15, 0.3, 0.4, 0.6, 0.7, 0.85, 1.0])
Y = np.array([0.1, 0.5, 0.4, -0.3, 1.2, 0.6, 1.5, -0.2])
FIXED = {
    "length_scale": (0.2, 0, 0),
    "noise_ratio": (0.3, 0, 0),
    "trend_ratio": (0.5, 0, 0),
    "intercept_ratio": (0.5, 0, 0),
    "variance": (0.1, 0, 0),
    "linear": 0.3,
}
ODDS, CONCENTRATION = 0.8, 1.5
N_DRAWS, TOLERANCE = 6000, 0.03
# The ways to put up to three cells into regions, each with its Chinese restaurant weight.
SEATINGS = {
    (0,): 1,
    (0, 0): 1 / 2.5,
    (0, 1): 1.5 / 2.5,
    (0, 0, 0): 2 / 8.75,
    **dict.fromkeys([(0, 0, 1), (0, 1, 0), (0, 1, 1)], 1.5 / 8.75),
    (0, 1, 2): 2.25 / 8.75,
}


@functools.cache
def tiny_problem(joins):
    regions = make_problem(PLACES[:, None] - 0.5, Y, leaf_priors=FIXED, nus=[2.5, 0.5])
    return CellProblem(
        **{field.name: getattr(regions, field.name) for field in fields(RegionProblem)},
        places=PLACES[:, None].copy(),
        min_rows=2,
        joins=joins,
        cell_odds=ODDS,
        concentration=CONCENTRATION,
        max_cells=3,
    )


def in_order(labels):
    return tuple(np.unique(labels, return_index=True)[1][labels].tolist())


def views(n_cells, row_labels, width):
    """Return the cells and regions, the rows' grouping, and how far the centres spread.

    A fourth view is the number of different forms among the regions.
    """
    return (n_cells, max(row_labels) + 1), in_order(np.array(row_labels)), int(width / 0.3)


@functools.cache
def exact(joins, power):
    """Integrate over the centres on a grid, which no border between two rows falls on."""
    problem = tiny_problem(joins)
    theta = first_parameters(problem, problem.priors.medians)[0][0]

    @functools.cache
    def evidence(rows):
        logs = [
            dense_evidence(problem, list(rows), np.append(theta[:-1], k), 0.1) for k in (-1, 0, 1)
        ]
        return problem.priors.form_weights * np.exp(power * np.array(logs))

    margins = [Counter() for _ in range(4)]
    for n_cells in (1, 2, 3):
        axes = [-0.1 + 1.2 * (np.arange(size) + 0.5) / size for size in (47, 49, 53)[:n_cells]]
        centers = np.array(list(itertools.product(*axes)))
        owners = np.abs(centers[:, :, None] - PLACES).argmin(axis=1)
        widths = np.ptp(centers, axis=1) // 0.3
        kinds, counts = np.unique(np.c_[owners, widths].astype(int), axis=0, return_counts=True)
        for seating, chance in SEATINGS.items():
            if len(seating) != n_cells or not (joins or max(seating) + 1 == n_cells):
                continue
            for kind, count in zip(kinds, counts, strict=True):
                labels = np.array(seating)[kind[:-1]]
                groups = [tuple(np.flatnonzero(labels == region)) for region in set(seating)]
                if min(map(len, groups)) >= 2:
                    weight = ODDS**n_cells * (chance if joins else 1) * count / len(centers)
                    keys = views(n_cells, labels, 0.3 * kind[-1] + 0.1)
                    for forms in itertools.product(range(3), repeat=len(groups)):
                        fit = np.prod([evidence(g)[k] for g, k in zip(groups, forms, strict=True)])
                        alike = (len(forms), len(set(forms)))
                        for margin, key in zip(margins, (*keys, alike), strict=True):
                            margin[key] += weight * fit
    return [{key: value / margin.total() for key, value in margin.items()} for margin in margins]


def distance(joins, n_draws, powers, shares=None):
    """Return the largest total variation from the exact distribution, and the accepted moves."""
    problem = tiny_problem(joins)
    parameters = first_parameters(problem, problem.priors.medians)
    sampler = CellSampler(
        problem, CellState(np.full((1, 1), 0.5), np.zeros(1, int), *parameters), 0
    )
    sampler.use_rows(len(Y))
    for factor, power in powers.items():
        sampler.powers[FACTORS.index(factor)] = power
    np.asarray(sampler.shares)[:] = shares or (0.3, 0.2, 0.15, 0.15)
    found = [Counter() for _ in range(4)]
    for _ in range(n_draws):
        sampler.run(1, 100)
        sites, labels, thetas, *_ = sampler.state()
        row_labels = labels[np.abs(sites - PLACES).argmin(axis=0)]
        alike = (len(thetas), len(set(thetas[:, -1])))
        keys = (*views(len(sites), row_labels, np.ptp(sites)), alike)
        for margin, key in zip(found, keys, strict=True):
            margin[key] += 1 / n_draws
    pairs = zip(exact(joins, powers.get("likelihood", 1)), found, strict=True)
    gaps = [
        sum(abs(true.get(key, 0) - own[key]) for key in {*true, *own}) / 2 for true, own in pairs
    ]
    return max(gaps), dict(zip(MOVES, sampler.tallies[1], strict=True))


@pytest.mark.parametrize("joins", [True, False])
@pytest.mark.parametrize("power", [0, 1], ids=["prior", "posterior"])
def test_cells_have_their_exact_probabilities(power, joins):
    gap, accepted = distance(joins, N_DRAWS, {"likelihood": power})
    assert gap < TOLERANCE
    assert min(accepted[move] for move in MOVES[3 : None if joins else 7]) > 20


@pytest.mark.parametrize("power", [0, 1], ids=["prior", "posterior"])
@pytest.mark.parametrize("factor", ["prior", "label", "relative"])
def test_a_missing_factor_is_noticed(power, factor):
    assert distance(True, N_DRAWS // 2, {"likelihood": power, factor: 0})[0] > 1.5 * TOLERANCE


def test_a_missing_likelihood_or_correction_of_the_first_stage_is_noticed():
    assert distance(True, N_DRAWS // 2, {"screen": 0})[0] > 1.5 * TOLERANCE
    posterior, prior = (exact(True, power)[1] for power in (1, 0))
    assert sum(abs(posterior[key] - prior[key]) for key in prior) / 2 > 3 * TOLERANCE


def test_pairs_that_move_apart_need_their_jacobian():
    mostly_pairs = (0.05, 0.9, 0.0, 0.0)
    assert distance(False, N_DRAWS, {"likelihood": 0}, mostly_pairs)[0] < TOLERANCE
    assert distance(False, N_DRAWS // 2, {"likelihood": 0, "jacobian": 0}, mostly_pairs)[0] > 0.06
