"""The convolution's algebra against dense formulas, what it finds, and its own parameters."""

import pickle

import numpy as np
import pytest
from knot_reference import dense_bumps, level_bumps
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data, random_field, rmse
from sklgp import TreedConvolutionRegressor
from sklgp._models.convolution.knots import Knots
from sklgp._models.convolution.products import upper_products
from sklgp.datasets import make_ripples

BRIEF = {"n_chains": 1, "n_burn": 10, "n_draws": 10}


@pytest.mark.parametrize("sides", [[1], [1, 0.25], [1, 1, 0.5]])
def test_products_are_those_of_the_dense_bumps(sides):
    rng = np.random.default_rng(0)
    knots = Knots(np.array(sides, dtype=float), 3)
    places = np.vstack([rng.random((40, len(sides))), np.ones(len(sides)), np.zeros(len(sides))])
    places *= sides
    values, precisions = rng.normal(size=(42, 2)), rng.random(42)
    design = np.hstack([dense_bumps(knots, places), values])
    found = upper_products(knots, places, values, precisions).toarray()
    assert_allclose(found, np.triu(design.T * precisions @ design), atol=1e-10)


def test_predictions_are_those_of_the_dense_process_inside_the_box_and_beyond():
    rng = np.random.default_rng(0)
    rows = rng.random((150, 3))
    values = np.sin(9 * rows[:, 0]) * (rows[:, 1] > 0.5) + rows[:, 2] + rng.normal(0, 0.1, 150)
    known = rng.random(150) / 50
    model = TreedConvolutionRegressor(
        spatial_features=[0, 1], n_levels=3, stationary_weight=0, n_trees=3, **BRIEF
    )
    model.fit(rows, values, noise_variance=known)
    queries = np.vstack([rng.uniform(-0.4, 1.4, (30, 3)), [5, 0.5, 0], [5.1, 0.5, 0]])
    (learned,) = model._learned
    layout, knots = learned.layout, learned.layout.knots
    both = model._rows(np.vstack([rows, queries]))
    places, terms = layout.frame(both.points), layout.basis(both)
    scale = model._scaling.scale[0] * layout.unit
    trend = model._scaling.offset + model._scaling.scale * (terms @ layout.coefficients)
    means, covariances = [], []
    for draw in learned.draws:
        variances = draw.variances[
            np.cumsum(draw.rules.left < 0)[draw.rules.apply(knots.nodes.T)] - 1, knots.knot_levels
        ]
        prior = 1e4 * terms @ terms.T
        for level in knots.levels:
            # The lattice goes on far enough for every query, with the nearest knot's variance.
            indices = [range(-8, 32)] * 2
            inside = variances[knots.numbers[level]].reshape(knots.shape(level))
            beyond = np.pad(inside, [(8, 32 - size) for size in inside.shape], "edge").ravel()
            bumps = level_bumps(places, level, 5, indices)
            prior += bumps * beyond @ bumps.T
        system = prior[:150, :150] + np.diag(layout.noise + known / scale**2)
        weights = np.linalg.solve(system, prior[:150, 150:])
        means.append(trend[150:] + weights.T @ (values - trend[:150]))
        covariances.append(
            draw.scale * scale**2 * (prior[150:, 150:] - weights.T @ prior[:150, 150:])
        )
    expected = np.mean(covariances, axis=0) + np.cov(np.transpose(means), bias=True)

    mean, std = model.predict(queries, return_std=True, include_noise=False)
    assert_allclose(mean, np.mean(means, axis=0), atol=1e-6)
    assert_allclose(std**2, np.diag(expected), rtol=1e-5)
    assert_allclose(
        model.predict(queries, return_cov=True, include_noise=False)[1], expected, atol=1e-6
    )
    draws = model.sample_y(queries, 9000, include_noise=False)
    assert_allclose((np.cov(draws) - expected) / np.outer(std, std), 0, atol=0.08)
    assert_allclose(model.predict_average(queries, return_std=True)[1] ** 2, expected.mean(), 1e-5)


@pytest.fixture(scope="module")
def model():
    rows, values = make_ripples(10_000, noise=0.2, random_state=0)
    return TreedConvolutionRegressor(**BRIEF).fit(rows * [10, 1000] + [0, 5e5], values)


def test_the_finest_level_is_used_only_among_the_ripples(model):
    tree = model.tree_
    calm, rippled = model.apply([[2, 5e5 + 200], [8, 5e5 + 800]])
    finest = [np.flatnonzero(tree.amplitude[leaf]).max() for leaf in (calm, rippled)]
    assert finest[0] < finest[1] == 5 and model.stationary_weight_ == 0
    assert_allclose(tree.spacing[5], np.array([10, 1000]) / 32, rtol=0.01)
    assert np.abs(tree.threshold[tree.feature == 0] - 6).min() < 0.7
    assert tree.n_node_samples[tree.feature < 0].sum() == 10_000
    assert f"leaf {rippled}: {tree.n_node_samples[rippled]} rows, std" in model.export_text()
    queries, truth = make_ripples(2000, noise=0, random_state=1)
    mean, std = model.predict(queries * [10, 1000] + [0, 5e5], True, include_noise=False)
    assert rmse(mean, truth) < 0.04 and np.mean(np.abs(mean - truth) < 2 * std) > 0.85
    assert_allclose(model.noise_level_, 0.04, rtol=0.05)


def test_there_is_no_step_at_a_cut(model):
    tree = model.tree_
    for node in np.flatnonzero(tree.feature >= 0):
        line = np.linspace([0, 5e5], [10, 5e5 + 1000], 50)
        line[:, tree.feature[node]] = tree.threshold[node]
        nudge = 1e-7 * np.eye(2)[tree.feature[node]]
        sides = [model.predict(line + sign * nudge, return_std=True) for sign in (-1, 1)]
        assert_allclose(*sides, atol=1e-5)


def test_a_loaded_model_has_the_same_tree_and_numbers(model):
    loaded, rows = pickle.loads(pickle.dumps(model)), model.X_train_[:50]
    assert_array_equal(loaded.predict(rows, return_std=True), model.predict(rows, return_std=True))
    assert_array_equal(loaded.apply(rows), model.apply(rows))


@pytest.mark.parametrize("seed", range(3))
def test_stationary_data_keep_one_leaf(seed):
    rng = np.random.default_rng(seed)
    rows = rng.random((2000, 2))
    values = random_field(rows, rng, 0.2, 2.5) + rng.normal(0, 0.3, 2000)
    assert TreedConvolutionRegressor(n_chains=1).fit(rows, values).tree_.n_leaves == 1


def test_a_narrow_peak_under_heavy_noise_is_kept():
    rng = np.random.default_rng(0)
    rows = rng.random((10_000, 2))
    values = 3 * np.exp(-((rows - [0.3, 0.7]) ** 2).sum(axis=1) / 0.002) + rng.normal(size=10_000)
    model = TreedConvolutionRegressor(**BRIEF).fit(rows, values)
    peak, plain = model.predict([[0.3, 0.7], [0.7, 0.3]])
    assert peak > 2.2 and abs(plain) < 0.1


def test_the_lattices_take_the_columns_that_matter():
    rng = np.random.default_rng(0)
    rows = rng.random((400, 5))
    values = np.sin(6 * rows[:, 4]) * np.cos(6 * rows[:, 1]) + rng.normal(0, 0.1, 400)
    model = TreedConvolutionRegressor(stationary_weight=0, **BRIEF).fit(rows, values)
    assert not np.isnan(model.tree_.spacing[0, [1, 4]]).any() and model.score(rows, values) > 0.9


@pytest.mark.parametrize(
    "options",
    [{"n_levels": 0}, {"n_levels": 30}, {"max_depth": -1}, {"split_prior": (1, 2)}, {"n_trees": 0}],
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TreedConvolutionRegressor(**options).fit(*make_data(50))
