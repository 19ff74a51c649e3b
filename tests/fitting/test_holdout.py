import numpy as np
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from sklgp._covariance.search import MetricSearch
from sklgp._fitting.holdout import HiddenBalls
from sklgp._utils.parallel import Runner

POINTS = np.random.default_rng(0).random((2000, 2))
METRIC = np.array([1.0, 3.0])
BALLS = HiddenBalls.draw(
    MetricSearch(POINTS, METRIC), POINTS, 50, 400, (10, 160), np.random.default_rng(1), Runner()
)


def test_balls_hold_their_site_and_span_the_sizes_asked_for():
    is_hidden = BALLS.hides(POINTS)
    sizes = is_hidden.sum(axis=1)
    assert is_hidden[np.arange(450), BALLS.sites].all() and (sizes[:50] == 1).all()
    low, middle, high = np.quantile(sizes[50:], [0.1, 0.5, 0.9])
    assert low < 15 and 25 < middle < 55 and high > 100


def test_larger_balls_overlap_and_so_are_worth_less():
    sizes = BALLS.hides(POINTS).sum(axis=1)
    assert (BALLS.worth[:50] == 1).all()
    assert BALLS.worth[sizes > 100].mean() < 0.8 * BALLS.worth[50:][sizes[50:] < 15].mean()


def test_sites_lie_off_the_centres_of_their_balls():
    centers, radii = BALLS.holes
    offsets = np.linalg.norm(BALLS.search.embed(BALLS.points) - centers, axis=1) / radii
    assert 0.2 < offsets[50:].mean() < 0.4


def test_the_nearest_sites_outside_are_those_of_a_full_scan():
    distances = cdist(BALLS.points * METRIC, POINTS * METRIC)
    distances[BALLS.hides(POINTS)] = np.inf
    assert_array_equal(BALLS.nearest_outside(5, Runner()), np.argsort(distances)[:, :5])
