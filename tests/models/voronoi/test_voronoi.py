"""What the Voronoi model finds, what it shows, and its own parameters."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.gaussian_process.kernels import Matern

from sklgp import VoronoiGPRegressor
from sklgp.datasets import make_front

ROWS, y = make_front(250, random_state=0)
UNITS, ORIGIN = np.array([1000, 0.01]), np.array([5e5, 0])
X = ORIGIN + UNITS * ROWS
IS_INSIDE = np.hypot(*(ROWS - 0.5).T) < 0.3


@pytest.fixture(scope="module")
def model():
    return VoronoiGPRegressor(n_chains=2).fit(X, y)


def test_a_disc_is_one_region_of_many_cells(model):
    regions = model.regions_
    assert regions.n_regions == 2 and len(model.centers_) == len(regions.labels) > 5
    assert_array_equal(model.apply(X), IS_INSIDE)
    assert_array_equal(regions.n_samples, np.bincount(IS_INSIDE))
    assert_allclose(regions.value, [y[~IS_INSIDE].mean(), y[IS_INSIDE].mean()])
    assert_allclose(np.sqrt(regions.noise_level), 0.05, rtol=0.3)
    assert regions.certainty.min() > 0.95 and model.warp_ is None
    queries, values = make_front(1000, random_state=1)
    assert model.log_predictive_density(ORIGIN + UNITS * queries, values).mean() > 1.1


def test_the_centres_are_in_the_users_units(model):
    offsets = (X[:, None] - model.centers_) / np.ptp(X, axis=0)
    nearest = (offsets**2).sum(axis=2).argmin(axis=1)
    assert_array_equal(model.regions_.labels[nearest], model.apply(X))


def test_membership_and_borders_are_in_doubt_only_at_the_rim(model):
    angles = np.linspace(0, 2 * np.pi, 50)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    inner, rim, outer = (ORIGIN + UNITS * (0.5 + radius * circle) for radius in (0.1, 0.3, 0.48))
    inside = [model.predict_membership(rows)[:, 1].mean() for rows in (inner, rim, outer)]
    borders = [model.boundary_probability(rows).mean() for rows in (inner, rim, outer)]
    assert_allclose(model.predict_membership(rim).sum(axis=1), 1)
    assert inside[0] > 0.98 and 0.15 < inside[1] < 0.85 and inside[2] < 0.02
    assert borders[1] > 0.6 and max(borders[::2]) < 0.05


def test_one_draw_predicts_as_dense_algebra_does():
    model = VoronoiGPRegressor(
        leaf_model="gp", n_chains=1, n_draws=1, normalize_y=False, max_exact_samples=1000
    )
    model.fit(ROWS[:100], y[:100])
    queries, values = make_front(40, random_state=2)
    (learned,) = model._learned
    ((_, regions),) = learned.draws
    units = learned.units
    labels, query_labels = (
        model._posteriors[0].source.labels(one)[0] for one in (ROWS[:100], queries)
    )
    expected = np.empty(40)
    for index in np.unique(query_labels):
        rows, asked = ROWS[:100][labels == index], queries[query_labels == index]
        scaled = [units.columns.points(one) * regions.factors[index] for one in (rows, asked)]
        kernel = Matern(nu=regions.nus[index])
        system = kernel(scaled[0]) + regions.own_noise[index] * np.eye(len(rows))
        weights = np.linalg.solve(system, kernel(*scaled))
        left = units.columns.basis(asked) - weights.T @ units.columns.basis(rows)
        mean = (
            weights.T @ y[:100][labels == index] + units.unit * left @ regions.coefficients[index]
        )
        variance = 1 + regions.own_noise[index] - (weights * kernel(*scaled)).sum(axis=0)
        variance = regions.variances[index] * variance + ((left @ regions.roots[index]) ** 2).sum(1)
        degrees = regions.degrees[index]
        scale = units.unit * np.sqrt(variance * (degrees - 2) / degrees)
        expected[query_labels == index] = stats.t.logpdf(
            values[query_labels == index], degrees, mean, scale
        )
    assert_allclose(model.log_predictive_density(queries, values), expected, rtol=0.02, atol=0.02)


def test_unjoined_cells_are_each_a_region():
    rows, values = make_front(150, shape="slant", random_state=0)
    model = VoronoiGPRegressor(join_cells=False, n_chains=1).fit(rows, values)
    assert_array_equal(model.trace_["n_regions"], model.trace_["n_cells"])
    assert model.regions_.n_regions >= 2 and model.regions_.n_samples.min() >= 8


def test_cells_ignore_the_columns_that_they_are_not_given():
    frame = pd.DataFrame({"east": ROWS[:, 0], "north": ROWS[:, 1], "other": ROWS[::-1, 0]})
    model = VoronoiGPRegressor(split_features=["north", "east"], n_chains=1, n_draws=20)
    model.fit(frame, y)
    assert_array_equal(np.isnan(model.centers_).all(axis=0), [False, False, True])
    assert_array_equal(model.apply(frame.assign(other=9.0)), model.apply(frame))


def test_a_warm_start_keeps_the_border(model):
    warm = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, n_burn=0, n_draws=2)
    assert_array_equal(warm.fit(X[:200], y[:200]).apply(X[:200]), IS_INSIDE[:200])


@pytest.mark.parametrize(
    "options",
    [
        {"join_cells": "yes"},
        {"mean_cells": 1},
        {"concentration": 0},
        {"n_kept": 0},
        {"split_features": [2]},
    ],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        VoronoiGPRegressor(**options).fit(X, y)
