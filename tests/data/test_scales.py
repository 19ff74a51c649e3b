import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklgp._data.scales import Stretches, column_scale

EVEN = np.random.default_rng(0).random(200)


@pytest.mark.parametrize("size", [2, 3, 10, 200])
def test_ordinary_columns_have_no_voids(size):
    rng = np.random.default_rng(size)
    for column in [*rng.random((50, size)), *rng.standard_normal((50, size)), np.arange(size) % 2]:
        assert_allclose(Stretches.of(column).length, np.ptp(column))


@pytest.mark.parametrize(
    "column",
    [np.append(EVEN, 1e20), np.append(EVEN, [-9999] * 3), EVEN / 2 + 1e6 * (EVEN > 0.5)],
    ids=["one wild entry", "a code", "two far clusters"],
)
def test_voids_do_not_set_the_scale(column):
    stretches = Stretches.of(column)
    assert 0.4 < stretches.length < 1.6
    assert 0.1 < column_scale(column) < 0.5
    places = stretches.close_up(np.sort(column))
    assert (np.diff(places) >= 0).all()
    assert_allclose(places[[0, -1]], [0, stretches.length])


def test_heavy_tails_do_not_set_the_scale():
    column = np.random.default_rng(0).standard_t(0.8, 2000)
    assert column_scale(column) < 2 * np.quantile(np.abs(column), 0.95)


def test_a_rare_level_keeps_its_place():
    column = np.append(np.zeros(199), 1)
    assert_allclose(column_scale(column), column_scale(np.tile([0.0, 1.0], 100)))
