"""Counts that are far too large are refused at once, by a message that gives the limit."""

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from common import make_data
from sklgp import KrigingRegressor, TreedGPRegressor, datasets, design, inspection, plotting
from sklgp.kernels import Gibbs

X, y = make_data(12)
BOUNDS = [(0, 1), (0, 1)]


@pytest.fixture(scope="module")
def model():
    return TreedGPRegressor(leaf_model="constant", max_depth=1, n_chains=1).fit(X, y)


def never_called(x):
    pytest.fail("The search started.")


CALLS = {
    "batch": lambda model, n: design.select_batch(model, X, n),
    "d_optimal": lambda model, n: design.d_optimal(X, n),
    "treed_d_optimal": lambda model, n: design.treed_d_optimal(model, X, n),
    "grid_side": lambda model, n: design.perturbed_grid(n),
    "grid_side_on_many_axes": lambda model, n: design.perturbed_grid(n, np.int64(40)),
    "grid_axes": lambda model, n: design.perturbed_grid(1, n),
    "calls": lambda model, n: design.minimize(never_called, BOUNDS, n),
    "initial": lambda model, n: design.minimize(never_called, BOUNDS, n_initial=n),
    "sobol_samples": lambda model, n: inspection.sobol_indices(model, BOUNDS, n_samples=n),
    "sobol_draws": lambda model, n: inspection.sobol_indices(model, BOUNDS, n_draws=n),
    "effects_grid": lambda model, n: inspection.main_effects(model, BOUNDS, grid_resolution=n),
    "effects_draws": lambda model, n: inspection.main_effects(model, BOUNDS, n_draws=n),
    "band": lambda model, n: plotting.BandDisplay.from_estimator(model, grid_resolution=n),
    "surface": lambda model, n: plotting.SurfaceDisplay.from_estimator(model, grid_resolution=n),
    "borders": lambda model, n: plotting.PartitionDisplay.from_estimator(model, grid_resolution=n),
    "sine": lambda model, n: datasets.make_sine_then_linear(n),
    "exp2d": lambda model, n: datasets.make_exp2d(n),
    "blocks": lambda model, n: datasets.make_blocks(n),
    "borehole": lambda model, n: datasets.make_borehole(n),
    "field_rows": lambda model, n: datasets.make_gaussian_field(n),
    "field_columns": lambda model, n: datasets.make_gaussian_field(1, n),
    "nodes": lambda model, n: Gibbs(n_nodes=n).adapted_to(X),
    "nodes_per_axis": lambda model, n: Gibbs(n_nodes=(n, n)).adapted_to(X),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_huge_count_is_refused(model, name):
    for count in (10**9, np.int64(2**62), 10**19, 10**400):
        with pytest.raises(ValueError, match=r"(limit of|at most) \d"):
            CALLS[name](model, count)


def test_counts_that_are_too_large_together_are_refused():
    model = KrigingRegressor(Matern(), optimizer=None).fit(X, y)
    with pytest.raises(ValueError, match=r"4 GiB\. Lower n_draws"):
        inspection.sobol_indices(model, BOUNDS, n_draws=10**6)
    with pytest.raises(ValueError, match=r"4 GiB\. Lower n_draws"):
        inspection.main_effects(model, BOUNDS, grid_resolution=1000, n_draws=10**4)
    with pytest.raises(ValueError, match=r"4 GiB\. Lower n_samples"):
        datasets.make_gaussian_field(10**6, 10**6)
