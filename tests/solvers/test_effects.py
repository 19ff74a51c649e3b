"""Models with effects, against one dense covariance that holds the field and every effect."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import ConstantKernel as C
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import central_differences, dense_kriging, rmse
from sklgp import KrigingRegressor, LocalApproxGPRegressor
from sklgp._data.tracks import Tracks
from sklgp._data.trend_basis import TrendBasis
from sklgp._estimator.structure import LearnedStructure
from sklgp._solvers.effects import blocks, posterior
from sklgp._solvers.effects.kinds import Axis, Cycle, Effects, Levels
from structured import stations, tracks

FIELD = C(0.3) * Matern([0.5, 0.4, 2.0], nu=2.5) + WhiteKernel(0.03)
SITES = Levels(np.array([0, 1]), C(0.2) * Matern([0.4, 0.6], nu=1.5) + WhiteKernel(0.1))
DAYS = Levels(np.array([2]), C(0.6) * Matern(3.0, nu=2.5) + WhiteKernel(0.2))
SLOPES = Levels(np.array([2]), C(0.1) * Matern(5.0) + WhiteKernel(0.05), Axis(3, 0.5, 0.3))
WEEKS = Cycle(Axis(2, 10.0, 6.0), 6 / 7, np.linspace(0.3, 0.05, 10))
KINDS = {
    "sites": [SITES],
    "days and slopes": [DAYS, SLOPES],
    "cycle": [WEEKS],
    "all": [SITES, DAYS, SLOPES, WEEKS],
}


def effect_covariance(effect, A, B):
    if isinstance(effect, Cycle):

        def features(X):
            place = (X[:, 2:3] - 10) / 6
            angles = 2 * np.pi * (X[:, 2:3] - 10) / 7 * [1, 2]
            waves = np.hstack([np.cos(angles), np.sin(angles)])
            return np.hstack([waves, place * waves, place, place**2 - 1])

        return features(A) * effect.variances @ features(B).T
    left, right = A[:, effect.columns], B[:, effect.columns]
    is_same = (left[:, None] == right).all(axis=2)
    shared = effect.kernel(left, right) + effect.kernel.k2.noise_level * is_same
    return shared * (np.outer(A[:, 3] - 0.5, B[:, 3] - 0.5) / 0.09 if effect.slope else 1)


def whole_kernel(effects):
    def kernel(A, B=None):
        field = FIELD(A[:, :3]) if B is None else FIELD(A[:, :3], B[:, :3])
        return field + sum(effect_covariance(one, A, A if B is None else B) for one in effects)

    return kernel


def with_effects(model, X, y, effects, is_exact=True, kernel=FIELD, **options):
    """Return a model with a given kernel, conditioned on these effects too."""
    model.set_params(kernel=kernel, optimizer=None, normalize_y=False).fit(X, y, **options)
    levels = [one for one in effects if isinstance(one, Levels)]
    cycles = [one for one in effects if isinstance(one, Cycle)]
    basis = TrendBasis.from_rows(model._data.rows, None)
    learned = LearnedStructure(
        [Effects(levels, cycles, kernel, basis, is_exact)], None, None, [], []
    )
    model._set_structure(model._data, learned, model._runner)
    model._learned = [model._adapt(model._rest, model._learned[0])]
    model._posteriors = [model._condition(model._rest, model._learned[0], model._runner)]
    model._report(model._data)
    return model


def problem(n_stations=9, n_days=20):
    """Return rows, and queries at seen and unseen stations and days."""
    X, y, station = stations(n_stations + 2, n_days + 3)
    is_new = (station >= n_stations) | (X[:, 2] >= n_days) | (np.arange(len(y)) % 11 == 0)
    return X[~is_new], y[~is_new], X[is_new][:: max(is_new.sum() // 40, 1)]


def reference(effects, X, y, queries, noise=0.0):
    terms = (np.column_stack([np.ones(len(one)), one[:, 3]]) for one in (X, queries))
    return dense_kriging(whole_kernel(effects), X, y, queries, noise, *terms)


@pytest.mark.parametrize("effects", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("make", [KrigingRegressor, LocalApproxGPRegressor])
def test_exact_models_equal_the_dense_reference(make, effects):
    X, y, queries = problem()
    noise = np.linspace(0, 0.1, len(y))
    model = with_effects(make(spatial_features=[0, 1, 2]), X, y, effects, noise_variance=noise)
    mean, covariance = reference(effects, X, y, queries, noise)
    assert_allclose(
        model.predict(queries, return_std=True), [mean, np.diag(covariance) ** 0.5], 1e-6
    )
    assert_allclose(model.predict(queries, return_cov=True)[1], covariance, atol=1e-7)

    draws = model.sample_y(queries, 20_000)
    assert np.abs(np.cov(draws) - covariance).max() < 0.05 * covariance.max()
    assert_allclose(draws.mean(axis=1), mean, atol=0.04 * covariance.max() ** 0.5)
    groups = np.arange(len(queries)) % 3
    shares = np.eye(3)[groups].T / np.bincount(groups)[:, None]
    found = model.predict_average(queries, groups, return_std=True, include_noise=True)
    assert_allclose(found, [shares @ mean, np.diag(shares @ covariance @ shares.T) ** 0.5], 1e-6)


def test_a_slope_is_reported_with_the_mean_of_its_levels():
    X, y, _ = problem()
    model = with_effects(KrigingRegressor(spatial_features=[0, 1, 2]), X, y, KINDS["all"])
    # The slope, averaged over the days, is a contrast between two heights at one place.
    days = np.unique(X[:, 2])
    queries = np.array([[0.5, 0.5, day, height] for height in (0, 1) for day in days])
    mean, covariance = reference(KINDS["all"], X, y, queries)
    contrast = np.repeat([-1, 1], len(days)) / len(days)
    own_noise = 0.03 * contrast @ contrast
    assert_allclose(model.coef_, contrast @ mean, 1e-6)
    assert_allclose(model.coef_std_**2, contrast @ covariance @ contrast - own_noise, 1e-5)


def test_leaving_one_out_refits_the_effects():
    X, y, _ = problem()
    model = with_effects(KrigingRegressor(spatial_features=[0, 1, 2]), X, y, KINDS["all"])
    mean, std = model.loo_predict()
    for row in (0, 50, 101):
        others = np.arange(len(y)) != row
        own, variance = reference(KINDS["all"], X[others], y[others], X[[row]])
        assert_allclose([mean[row], std[row] ** 2], [own[0], variance[0, 0]], 1e-6)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_neighbours_and_the_sparse_solve_come_near_the_reference(is_sparse, monkeypatch):
    if is_sparse:
        monkeypatch.setattr(posterior, "MAX_DENSE", 10)
        monkeypatch.setattr(blocks, "MAX_DENSE", 10)
    X, y, queries = problem(12, 80)
    effects = [SITES, DAYS, SLOPES]
    model = LocalApproxGPRegressor(spatial_features=[0, 1, 2], method="tiles")
    with_effects(model, X, y, effects, is_exact=False)
    mean, covariance = reference(effects, X, y, queries)
    std = np.diag(covariance) ** 0.5
    found, found_std = model.predict(queries, return_std=True)
    assert rmse(found / std, mean / std) < 0.1
    assert_allclose(found_std, std, rtol=0.08)
    average_std = model.predict_average(queries, return_std=True, include_noise=True)[1]
    assert_allclose(average_std, covariance.mean() ** 0.5, rtol=0.12)


def test_tracks_equal_the_dense_reference():
    X, y, line = tracks(3, n_tracks=4, n_rows=100)
    found = Tracks.find(np.random.default_rng(0).permutation(X), 1 / X.std(axis=0))
    labels = found.labels_of(X)
    assert np.mean((labels[:, None] == labels) == (line[:, None] == line)) > 0.99
    kernel = C(1.0) * Matern(0.5, nu=2.5) + WhiteKernel(0.003)
    offsets = Levels(np.arange(2), C(1e-14) * Matern(1e-3) + WhiteKernel(0.01), None, found)
    model = with_effects(KrigingRegressor(), X, y, [offsets], kernel=kernel)

    def whole(A, B=None):
        other = A if B is None else B
        same = (A[:, 2:] == other[:, 2]) & (A[:, 2:] >= 0)
        return (kernel(A[:, :2]) if B is None else kernel(A[:, :2], B[:, :2])) + 0.01 * same

    queries = np.vstack([(X[10:400:50] + X[11:401:50]) / 2, [[2, 2], [-1, 0.5]]])
    own = np.append(labels[10:400:50], [-1, -1])
    mean, covariance = dense_kriging(whole, np.c_[X, labels], y, np.c_[queries, own], 0)
    std = np.sqrt(np.diag(covariance) + 0.01 * (own < 0))
    assert_allclose(model.predict(queries, return_std=True), [mean, std], atol=1e-6)


def test_gradients_and_their_stds_match_differences():
    X, y, _ = problem()
    effects = KINDS["all"]
    model = with_effects(KrigingRegressor(spatial_features=[0, 1, 2]), X, y, effects)
    query = np.array([0.33, 0.61, 7.4, 0.8])
    gradient, std = model.predict_gradient([query], return_std=True)
    assert_allclose(gradient[0], central_differences(lambda x: model.predict([x])[0], query), 1e-5)
    for column, step in enumerate(1e-3 * np.eye(4)):
        # The part that each level has to itself makes a jump and no slope, bar in the height.
        pair = np.array([query + step, query - step])
        covariance = reference(effects, X, y, pair)[1] - 0.03 * np.eye(2)
        jumps = 0.1 * (column < 2) + (0.2 + 0.05) * (column == 2)
        variance = np.array([1, -1]) @ covariance @ [1, -1] - 2 * jumps
        assert_allclose(std[0, column], np.sqrt(variance) / 2e-3, rtol=0.02)
