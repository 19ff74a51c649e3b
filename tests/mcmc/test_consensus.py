import numpy as np
from numpy.testing import assert_allclose

from sklgp._mcmc.consensus import group_certainty, most_typical

RNG = np.random.default_rng(0)
DRAWS = np.where(RNG.random((15, 30)) < 0.3, RNG.integers(4, size=(15, 30)), np.arange(30) % 3)
TOGETHER = DRAWS[:, :, None] == DRAWS[:, None]


def test_the_typical_draw_is_nearest_to_the_mean_co_clustering():
    distances = ((TOGETHER - TOGETHER.mean(axis=0)) ** 2).sum(axis=(1, 2))
    assert most_typical(DRAWS) == distances.argmin()


def test_certainty_is_the_mean_over_pairs_of_different_rows():
    labels = np.arange(30) % 3
    pairs = [np.outer(labels == one, labels == one) & ~np.eye(30, dtype=bool) for one in range(3)]
    assert_allclose(group_certainty(labels, DRAWS), [TOGETHER[:, own].mean() for own in pairs])
