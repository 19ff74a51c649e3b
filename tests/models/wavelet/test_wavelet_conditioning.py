"""The slopes against dense generalised least squares, and models rebuilt on loading."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from wavelet_fields import nearly_additive, rough

from common import truth
from sklgp import WaveletSVGPRegressor
from sklgp._models.wavelet import saving, slopes
from sklgp._models.wavelet.learned import LearnedDetail
from sklgp._models.wavelet.rows import WaveletRows
from sklgp._models.wavelet.tiles import tiles
from sklgp._solvers.features import TREND_VARIANCE
from sklgp._utils.parallel import Runner


def make_rows(field, n_columns=2, n_sites=300, n_repeats=1, jitter=0.0, n_covariates=0):
    """Return X and y. The covariates come last, and the first of them is smooth over space."""
    rng = np.random.default_rng(0)
    points = np.repeat(rng.random((n_sites, n_columns)), n_repeats, axis=0)
    points = rng.permutation(points + rng.normal(0, jitter, points.shape))
    covariates = rng.standard_normal((len(points), n_covariates))
    covariates[:, :1] = np.sin(20 * points[:, :1])
    y = field(points) + covariates.sum(axis=1) + rng.normal(0, 0.05, len(points))
    return np.hstack([points, covariates]), y


def dense_design(grid, rows):
    """Return the kept features and the trend's terms at every row."""
    design = np.zeros((len(rows.places), len(grid.mean)))
    for tile, active, block in grid.basis.blocks(rows.places, grid.addresses, rows.table.terms):
        design[np.ix_(tile, active)] = block.T
    return design


def dense_slopes(grid, rows, errors):
    """Return the coefficients' mean and covariance, with the slopes fitted under these errors.

    Given the slopes, the other coefficients keep their distribution.
    """
    last = slice(len(grid.kept) + 1, None)
    covariance = grid.root @ grid.root.T
    per_slope = linalg.solve(covariance[last, last], covariance[last]).T
    at_zero = grid.mean - per_slope @ grid.mean[last]
    given_slopes = covariance - per_slope @ covariance[last]

    design = dense_design(grid, rows)
    effects = design @ per_slope
    weighted = linalg.solve(errors, effects).T
    prior = np.append(grid.variances[grid.kept], np.full(len(grid.trend), TREND_VARIANCE))
    pull = per_slope.T / prior
    of_slopes = linalg.inv(weighted @ effects + pull @ per_slope)
    estimate = of_slopes @ (weighted @ (rows.target - design @ at_zero) - pull @ at_zero)
    return at_zero + per_slope @ estimate, given_slopes + per_slope @ of_slopes @ per_slope.T


@pytest.mark.parametrize(
    ("n_sites", "n_repeats", "batch_rows", "tolerance"),
    [(150, 1, 1000, 1e-7), (50, 3, 1000, 1e-7), (400, 1, 100, 1e-7), (500, 1, 1000, 0.03)],
    ids=["exact", "replicates", "independent batches", "neighbours"],
)
def test_slopes_are_generalised_least_squares(
    n_sites, n_repeats, batch_rows, tolerance, monkeypatch
):
    X, y = make_rows(rough, n_sites=n_sites, n_repeats=n_repeats, n_covariates=3)
    model = WaveletSVGPRegressor(detail="white", spatial_features=[0, 1], n_inducing=30, n_shifts=2)
    model.fit(X, y, noise_variance=np.linspace(0, 0.02, len(y)))
    posterior = model._posteriors[0]
    rows = WaveletRows.of(model._data, posterior.basis, posterior.unit, posterior.frame)

    kernel = 0.9 * Matern(0.1, nu=0.5) + WhiteKernel(0.1)
    noise = 0.03 + 0.1 * rows.places[:, 0]
    std = np.sqrt(noise - 0.02)
    errors = kernel(rows.table.points) * np.outer(std, std) + np.diag(0.02 + rows.table.known_noise)
    batch = np.empty(len(y))
    for number, part in enumerate(tiles(rows.places, batch_rows)):
        batch[part] = number
    errors *= 1.3 * (batch[:, None] == batch)

    monkeypatch.setattr(slopes, "BATCH_ROWS", batch_rows)
    detail = LearnedDetail(kernel, nugget=0.02, n_neighbors=30)
    refitted = slopes.refit_slopes(posterior.grids, detail, 1.3, rows, noise, Runner())
    for before, after in zip(posterior.grids, refitted, strict=True):
        mean, covariance = dense_slopes(before, rows, errors)
        std = np.sqrt(np.diag(covariance))
        assert_allclose((after.mean - mean) / std, 0, atol=tolerance)
        assert_allclose(
            (after.root @ after.root.T - covariance) / np.outer(std, std), 0, atol=tolerance
        )
        assert not np.tril(after.root, -1).any()


def smooth_interaction(X):
    return np.sin(4 * X[:, 0] * X[:, 1] + 2 * X[:, 2]) + X[:, 3]


REPLICATED = {"n_sites": 80, "n_repeats": 5}
# The field, its rows, the model's parameters, and what shows that the fit took the intended path.
CASES = {
    "detail": (rough, {}, {}, lambda fit: fit.detail),
    "white residuals": (
        truth,
        {},
        {},
        lambda fit: fit.error_bars.inflation != 1 and not fit.detail,
    ),
    "no detail": (rough, {"n_covariates": 1}, {"detail": "white"}, lambda fit: not fit.detail),
    "given kernel": (rough, {}, {"kernel": 1.0 * Matern(0.1, nu=0.5)}, lambda fit: fit.detail),
    "covariates": (rough, {"n_covariates": 2}, {}, lambda fit: fit.detail),
    "replicates": (rough, REPLICATED | {"n_covariates": 2}, {}, lambda fit: fit.row_noise.common),
    "clusters": (rough, REPLICATED | {"jitter": 1e-5}, {}, lambda fit: fit.row_noise.cluster_side),
    "many columns": (
        nearly_additive,
        {"n_columns": 5, "n_covariates": 1},
        {},
        lambda fit: fit.detail.n_neighbors == 100 and len(fit.grids[0].kept),
    ),
    "dropped wavelets": (
        smooth_interaction,
        {"n_columns": 4, "n_sites": 150, "n_covariates": 1},
        {"n_inducing": None},
        lambda fit: not len(fit.grids[0].kept),
    ),
}


def assert_reloads_exactly(model, Z):
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict(Z, return_std=True), model.predict(Z, return_std=True))
    assert_array_equal(loaded.sample_y(Z), model.sample_y(Z))


@pytest.mark.parametrize("is_solved", [False, True], ids=["theta", "solved"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_a_reloaded_model_predicts_exactly_as_the_fitted_one(case, is_solved, monkeypatch):
    field, layout, options, took_its_path = CASES[case]
    X, y = make_rows(field, **layout)
    y[7] = 1e4 if "kernel" not in options else y[7]
    if is_solved:
        monkeypatch.setattr(saving, "_is_saved_solved", lambda grids, rows: True)
    spatial = slice(layout.get("n_columns", 2))
    model = WaveletSVGPRegressor(n_inducing=100, n_shifts=2, spatial_features=spatial)
    model.set_params(**options)
    model.fit(X, y, noise_variance=np.linspace(0, 1e-3, len(y)))
    learned = model._learned[0]
    assert took_its_path(learned)
    assert (learned.grids[0].theta is None) == (is_solved or case == "dropped wavelets")
    assert_reloads_exactly(model, 1.2 * X[:20] - 0.1)


def test_each_target_is_saved_solved_where_that_is_smaller_than_the_rows():
    X, y = make_rows(rough, n_sites=4000)
    model = WaveletSVGPRegressor(n_inducing=20, n_levels=2, n_shifts=2)
    model.fit(X, np.column_stack([y, y**2]))
    assert all(learned.grids[0].solved for learned in model._learned)
    assert_reloads_exactly(model, X[:20])
