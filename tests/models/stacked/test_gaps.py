"""Predictions inside gaps. Each test has a field on which one of the model's devices is needed."""

import numpy as np
import pytest

from common import make_data, rmse
from sklgp import StackedSpatialRegressor
from sklgp._models.stacked import fitting, gate
from sklgp._models.stacked.hold_out import HeldOut, Trials

# Between neighbours this suits a field of short range, but its variance is many times too large.
TOO_LONG = {"nu": [0.5], "length_scale": [1], "noise_ratio": [0.001]}
SHORT = {"nu": [1.5], "length_scale": [0.02], "noise_ratio": [0.05]}


def waves(X, frequency, seed):
    """A smooth field of unit variance, whose length scale is one over the frequency."""
    rng = np.random.default_rng(seed)
    return np.cos(X @ rng.normal(0, frequency, (2, 200)) + rng.uniform(0, 7, 200)).sum(axis=1) / 10


def with_holes(n_rows, radius=0.1):
    """Return points, and how deep each lies in one of nine round holes. Outside it is negative."""
    X = np.random.default_rng(0).random((n_rows, 2))
    return X, radius - np.hypot(*(X % (1 / 3) - 1 / 6).T)


def noise(n_rows, std):
    return np.random.default_rng(1).normal(0, std, n_rows)


def fill(X, y, depth, **options):
    """Fit outside the holes, and return the model with its errors and stds inside them."""
    model = StackedSpatialRegressor(partition_size=40, **options).fit(X[depth < 0], y[depth < 0])
    mean, std = model.predict(X[depth > 0], return_std=True)
    return model, mean - y[depth > 0], std


@pytest.fixture
def cells_only(monkeypatch):
    monkeypatch.setattr(gate, "_best_takeover", lambda one, *_: one._replace(start=1e8, end=1e9))


def test_the_cells_variance_is_corrected_at_the_edge_of_a_gap_and_deep_inside(cells_only):
    X, depth = with_holes(8000)
    _, errors, std = fill(X, waves(X, 100, 0) + noise(8000, 0.1), depth, grid=TOO_LONG)
    squares, depth = (errors / std) ** 2, depth[depth > 0]
    edge, deep = squares[(depth > 0.005) & (depth < 0.03)].mean(), squares[depth > 0.05].mean()
    # Uncorrected, the squares deep inside average a quarter.
    assert 0.45 < deep < 1.3
    assert 0.7 < edge < 1.6


def test_deep_in_gaps_the_spread_depends_little_on_the_roughness_of_their_edges(cells_only):
    X, depth = with_holes(8000)
    # The amplitude changes within half a hole's radius, so an edge is no guide to the inside.
    y = np.exp(0.8 * waves(X, 20, 1)) * waves(X, 100, 0) + noise(8000, 0.05)
    _, _, std = fill(X, y, depth, grid=TOO_LONG)
    # With the cells' own variances this is 0.46.
    assert np.log(std[depth[depth > 0] > 0.04]).std() < 0.35


def broad_and_fine(X):
    return 2 * waves(X, 8, 3) + 0.5 * waves(X, 100, 1) + noise(len(X), 0.05)


def test_global_experts_take_over_where_they_predict_better(request):
    X, depth = with_holes(6000)
    _, errors, _ = fill(X, broad_and_fine(X), depth)
    request.getfixturevalue("cells_only")
    _, cell_errors, _ = fill(X, broad_and_fine(X), depth)
    is_deep = depth[depth > 0] > 0.04
    assert rmse(errors[is_deep], 0) < 0.9 * rmse(cell_errors[is_deep], 0)


def test_global_experts_do_not_take_over_by_chance():
    rng, gaps = np.random.default_rng(0), np.geomspace(1, 10, 200)
    default = gate.Gate(1, 4, None, np.ones(1))
    n_early = 0
    for _ in range(40):
        errors, change = rng.standard_normal((2, 200, 1))
        cells = Trials(gaps, np.full(200, 0.3), errors, None, None)
        rivals = cells._replace(errors=errors + 0.01 * change)
        found = gate._best_takeover(default, HeldOut(cells, cells, rivals), 2.0 ** np.arange(8))
        n_early += found.start < 10
    assert n_early < 8


def test_the_coarse_field_carries_cells_across_a_gap(cells_only, monkeypatch):
    monkeypatch.setattr(fitting, "_MIN_SITES_FOR_COARSE", 0)
    X, depth = with_holes(6000)
    model, errors, _ = fill(X, broad_and_fine(X), depth)
    ratio = model.grid_[0]["length_scale"] / np.ravel(model.kernel_.k1.k2.length_scale)
    assert rmse(errors[depth[depth > 0] > 0.04], 0) < 0.6
    # The cells' grid suits what is left, which is the fine field.
    assert (ratio < 0.5).all()


def test_a_gap_gets_the_level_of_the_cells_on_all_its_sides(cells_only):
    X, depth = with_holes(5000)
    slope = 10 * X[:, 0]
    _, errors, _ = fill(X, slope + 0.1 * waves(X, 100, 0), depth, grid=SHORT)
    assert rmse(errors[depth[depth > 0] > 0.06], 0) < 0.4


def test_a_few_cells_hide_nothing():
    model = StackedSpatialRegressor(partition_size=50, halo=0, grid=TOO_LONG).fit(*make_data(300))
    found = model._posteriors[0].cells.gate
    assert found.global_factor == 1 and not found.variance.shifts.any()
