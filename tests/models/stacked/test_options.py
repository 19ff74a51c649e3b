import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    DotProduct,
    Matern,
    RationalQuadratic,
    WhiteKernel,
)
from sklearn.model_selection import cross_val_score

from common import make_data, rmse, truth
from sklgp import StackedSpatialRegressor
from sklgp.kernels import FreeMatern, RotatedMatern

X, y = make_data(403)
Z, _ = make_data(60, seed=1)
SPLITS = [
    {"partition_size": 50},
    {"partition_size": 50, "cv": 4},
    {"partition": "random", "partition_size": 150},
    {"partition": "random", "partition_size": 150, "combine": "pseudo_bma"},
]


@pytest.mark.parametrize("options", SPLITS)
def test_every_row_is_in_a_partition_and_is_scored(options):
    model = StackedSpatialRegressor(**options).fit(X, y)
    counts = np.bincount(model.partition_labels_)
    assert counts.sum() == 403 and counts.min() > 0 and counts.max() <= options["partition_size"]
    assert model.weights_.shape == (len(counts), len(model.grid_))
    assert_allclose([*model.weights_.sum(axis=1), model.partition_weights_.sum()], 1)
    assert_allclose(model.partition_weights(X).sum(axis=1), 1)
    assert 1.3 < model.held_out_log_density_.mean() < 1.7
    assert rmse(model.predict(Z), truth(Z)) < 0.03


@pytest.mark.parametrize("combine", ["stacking", "pseudo_bma"])
def test_a_corrupted_subset_loses_its_weight(combine):
    labels = np.array(["north", "east", "west"])[np.arange(403) % 3]
    values = y + (labels == "west") * np.random.default_rng(0).normal(0, 1, 403)
    model = StackedSpatialRegressor(partition="random", combine=combine)
    model.fit(X, values, partition_labels=labels)
    assert_array_equal(np.array(["east", "north", "west"])[model.partition_labels_], labels)
    # A third of the rows are wild, and only the wild subset gives them any density.
    assert_allclose(model.partition_weights_[2], 1 / 3 if combine == "stacking" else 1, atol=0.1)


@pytest.mark.parametrize("routing", [False, True])
def test_regions_of_any_shape_as_cells(routing):
    rings = pd.Series((np.hypot(*(X - 0.5).T) * 6).astype(int))
    model = StackedSpatialRegressor().fit(X, y, partition_labels=rings)
    assert_array_equal(model.partition_labels_, rings)
    assert_array_equal(
        model.partition_weights([[0.5, 0.5], [0.5, 0.75]]).toarray().argmax(axis=1), [0, 1]
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        assert cross_val_score(model, X, y, cv=2, params={"partition_labels": rings}).min() > 0.99


def test_the_halo_brings_neighbours_to_agree():
    exact = StackedSpatialRegressor().fit(X, y).predict(Z)
    models = [StackedSpatialRegressor(partition_size=30, halo=halo) for halo in (0, 3)]
    bare, wide = (rmse(model.fit(X, y).predict(Z), exact) for model in models)
    assert wide < 0.85 * bare


def described(model):
    return np.array([(g["nu"], g["length_scale"][0], g["noise_ratio"]) for g in model.grid_])


def test_grids():
    kernel = 2.0 * Matern(0.6, nu=2.5) + WhiteKernel(0.06)
    around = described(StackedSpatialRegressor(kernel, optimizer=None).fit(X, y))
    assert_allclose(around[::3], [[2.5, 0.6, 0.03], [2.5, 0.2, 0.27], [2.5, 1.8, 0.03 / 9]])
    assert_allclose(around[:3, 2], [0.03, 0.01, 0.09])
    fixed = StackedSpatialRegressor(Matern(0.6, "fixed"), alpha=0.01).fit(X, y)
    assert_allclose(described(fixed), [[1.5, 0.6, 0]])

    both = described(StackedSpatialRegressor(grid={"nu": [0.5, np.inf]}).fit(X, y))
    assert_array_equal(both[:, 0], np.repeat([0.5, np.inf], 9))
    assert both[0, 1] != both[9, 1]
    listed = [
        {"nu": [1.5], "length_scale": [0.01, [0.7, 3]], "noise_ratio": np.array([0.002])},
        {"nu": [0.5], "length_scale": [0.01], "noise_ratio": [0, 9]},
    ]
    model = StackedSpatialRegressor(grid=listed).fit(X, y)
    expected = [[1.5, 0.01, 0.002], [1.5, 0.7, 0.002], [0.5, 0.01, 0], [0.5, 0.01, 9]]
    assert_allclose(described(model), expected)
    assert model.weights_[0, 1] > 0.95
    assert_allclose(model.kernel_.k1.k2.length_scale, [0.7, 3])


@pytest.mark.parametrize(
    "shape",
    [RBF([0.3, 1.0]), FreeMatern(0.5, 2.0, nu_bounds="fixed"), RotatedMatern([0.5, 2], [0])],
)
def test_other_kernels_in_cells(shape):
    model = StackedSpatialRegressor(1.0 * shape + WhiteKernel(0.01), partition_size=100).fit(X, y)
    assert rmse(model.predict(Z), truth(Z)) < 0.03


@pytest.mark.parametrize("options", [{}, *SPLITS[::2]])
def test_priors_take_effect(options):
    rows = np.column_stack([X, np.random.default_rng(0).normal(50, 10, 403)])
    model = StackedSpatialRegressor(
        spatial_features=[0, 1],
        trend="linear",
        coef_prior_mean=[0, 0.7],
        coef_prior_cov=[1e4, 1e-14],
        covariance_prior_scale=5e9,
        covariance_prior_degrees=1e9,
        **options,
    ).fit(rows, y + 0.69 * rows[:, 2])
    assert_allclose([model.coef_[0], model.covariance_[0, 0]], [0.7, 5], rtol=1e-4)


@pytest.mark.parametrize("options", [{}, *SPLITS[::2]])
def test_known_noise_per_target(options):
    noise = np.where((np.arange(403) % 3)[:, None] == [0, 1], 9.0, 1e-4)
    errors = np.sqrt(noise) * np.random.default_rng(0).standard_normal((403, 2))
    model = StackedSpatialRegressor(**options).fit(X, truth(X)[:, None] + errors, noise)
    mean, std = model.predict(Z, return_std=True)
    assert rmse(mean, truth(Z)[:, None]) < 0.03 and np.median(std) < 0.03
    assert model.covariance_[0, 1] == 0 and model.log_predictive_density(Z, mean).shape == (60,)
    assert model.sample_posterior(Z, 3).latent.shape == model.sample_y(Z, 3).shape == (60, 2, 3)


@pytest.mark.parametrize("options", [{}, *SPLITS[::2]])
@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_a_missing_value_code_is_set_aside(options):
    model = StackedSpatialRegressor(**options).fit(X, np.where(np.arange(403) == 7, -9999, y))
    mean, std = model.predict(np.vstack([Z, [99, 99]]), return_std=True)
    assert_array_equal(model.outliers_, [7])
    assert rmse(mean[:-1], truth(Z)) < 0.03 and std[:-1].max() < 0.1 and abs(mean[-1]) < 5


@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_a_glitch_in_one_target_spoils_no_slope():
    rows, values = make_data(403, 3)
    Y = np.column_stack([values + 2 * rows[:, 2], np.random.default_rng(1).normal(values, 0.05)])
    Y[7, 1] = 300
    model = StackedSpatialRegressor(spatial_features=[0, 1], partition_size=100).fit(rows, Y)
    assert_array_equal(model.outliers_, [7])
    assert_allclose(model.coef_[:, 0], [2, 0], atol=0.04)
    assert model.coef_std_.max() < 0.02


@pytest.mark.parametrize(
    ("rows", "values"), [(X, np.full(403, 0.1)), (X[:1], y[:1]), (np.tile(X[0], (403, 1)), y)]
)
def test_random_subsets_with_nothing_to_learn(rows, values):
    model = StackedSpatialRegressor(partition="random", partition_size=50, cv=3).fit(rows, values)
    mean, std = model.predict(Z, return_std=True)
    assert_allclose(mean, values.mean(), atol=1e-6)
    assert np.isfinite(std).all() and "latent" not in model.sample_posterior()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"partition": "grid"}, "partition"),
        ({"partition_size": 1}, "partition_size"),
        *[({"halo": bad}, "halo") for bad in (-1, "wide", [1, 2])],
        ({"combine": "vote"}, "combine"),
        ({"cv": 1}, "cv"),
        ({"trend": "cubic"}, "trend"),
        *[
            ({"grid": bad}, "grid")
            for bad in (
                "auto",
                [],
                {"phi": [1]},
                {"nu": 0.5},
                {"nu": {0.5}},
                {"nu": []},
                {"nu": [99]},
                {"noise_ratio": [-1]},
                {"length_scale": [0]},
                {"length_scale": [[1, 2, 3]]},
                {"length_scale": range(1, 400)},
            )
        ],
        *[
            ({"kernel": bad}, "kernel must be one Matern")
            for bad in (RationalQuadratic(), RBF() + RBF(), DotProduct(), ConstantKernel())
        ],
        ({"coef_prior_mean": 1}, "needs coef_prior_cov"),
        ({"coef_prior_mean": [1, 2], "coef_prior_cov": 1}, "coef_prior_mean"),
        *[({"coef_prior_cov": bad}, "coef_prior_cov") for bad in (0, -1, np.eye(2), np.nan)],
        ({"covariance_prior_scale": -1}, "covariance_prior_scale"),
        ({"covariance_prior_degrees": 0}, "covariance_prior_degrees"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        StackedSpatialRegressor(**options).fit(X, y)


def test_bad_labels_and_oversized_partitions_are_refused():
    many, values = make_data(6000)
    for options, labels, cause in [
        ({}, np.zeros(5), "partition_labels must have shape"),
        ({}, np.r_[np.nan, np.zeros(5999)], "missing"),
        ({}, [None, *"a" * 5999], "partition_labels"),
        ({"partition": None}, np.zeros(6000), "partition_labels needs"),
        ({}, np.zeros(6000), "6,000 rows.*partition_labels"),
        ({"partition": None}, None, "6,000 rows.*spatial"),
        ({"partition": "random", "partition_size": 9000}, None, "partition_size"),
        ({"partition_size": 3000}, None, "halo"),
    ]:
        model = StackedSpatialRegressor(**options)
        with pytest.raises(ValueError, match=cause):
            model.fit(many, values, partition_labels=labels)
        assert vars(model).keys() == model.get_params().keys()
    with pytest.raises(ValueError, match="GiB"):
        StackedSpatialRegressor().fit(X, y).sample_posterior(many, 10**6)


def test_cells_in_many_dimensions():
    rows = np.random.default_rng(0).standard_normal((400, 40))
    model = StackedSpatialRegressor(
        RBF(12.0) + WhiteKernel(0.01), optimizer=None, partition_size=40
    )
    assert model.fit(rows[:350], rows[:350, 0]).score(rows[350:], rows[350:, 0]) > 0.8
