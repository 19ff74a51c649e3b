"""Any generator makes the tools that use SciPy's samplers repeatable."""

import numpy as np
import pytest
from numpy.random import PCG64, Generator, Philox
from numpy.testing import assert_array_equal
from sklearn.gaussian_process.kernels import Matern

from common import make_data
from sklgp import KrigingRegressor
from sklgp.design import minimize
from sklgp.inspection import main_effects, sobol_indices

BOUNDS = [(0, 1), (0, 1)]


def jumped(seed):
    return Generator(PCG64(seed).jumped())


def keyed(seed):
    return Generator(Philox(key=seed))


def advanced(seed):
    return Generator(PCG64(0).advance(seed))


def fitted():
    return KrigingRegressor(Matern(0.5), optimizer=None).fit(*make_data(10))


def starting_design(rng):
    return minimize(np.sum, BOUNDS, 3, random_state=rng).x_iters


def effects(rng):
    return main_effects(fitted(), BOUNDS, rng, grid_resolution=2, n_draws=2).mean


@pytest.mark.parametrize("make", [jumped, keyed, advanced, np.random.RandomState, int])
@pytest.mark.parametrize("run", [starting_design, effects])
def test_results_follow_the_generators_state(run, make):
    first = run(make(1))
    assert_array_equal(run(make(1)), first)
    assert not np.array_equal(run(make(2)), first)


def test_sobol_indices_repeat():
    first = sobol_indices(fitted(), BOUNDS, jumped(1), n_samples=16, n_draws=2)
    second = sobol_indices(fitted(), BOUNDS, jumped(1), n_samples=16, n_draws=2)
    assert_array_equal(first.total_order_interval, second.total_order_interval)


def test_a_shared_generator_moves_on():
    rng = keyed(1)
    assert not np.array_equal(starting_design(rng), starting_design(rng))
