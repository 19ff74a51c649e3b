"""Targets that are correlated, that have gaps, or that are many."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import central_differences, make_data, rmse
from sklgp import (
    KrigingRegressor,
    LocalApproxGPRegressor,
    OutlierWarning,
    StackedSpatialRegressor,
)
from sklgp.metrics import log_density_scorer, neg_crps_scorer, neg_interval_score_scorer
from structured import curves, stations, two_fields

both = pytest.mark.parametrize("make", [KrigingRegressor, LocalApproxGPRegressor])


def with_gaps(Y, n_measured=30):
    gappy = Y.copy()
    gappy[n_measured:, 1] = np.nan
    return gappy


@both
@pytest.mark.parametrize("sign", [1, -1])
def test_identical_targets_are_drawn_alike(make, sign):
    X, y = make_data(100)
    model = make().fit(X, np.column_stack([y, sign * y]))
    assert sign * model.target_correlation_[0, 1] > 0.99
    for include_noise in (True, False):
        draws = model.sample_y([[0.5, 0.5], [1.5, 0]], 2000, include_noise=include_noise)
        std = model.predict([[0.5, 0.5], [1.5, 0]], True, include_noise=include_noise)[1]
        assert all(sign * np.corrcoef(own)[0, 1] > 0.99 for own in draws)
        assert_allclose(draws.std(axis=2), std, 0.06)


def test_a_shared_field_and_shared_noise_are_told_apart():
    X, Y = two_fields(300, correlation=1, noise=0.3)
    model = KrigingRegressor().fit(X, Y)
    assert model.target_correlation_[0, 1] > 0.85
    near, far = model.sample_y([[0.5, 0.5], [5, 5]], 2000)
    assert abs(np.corrcoef(near)[0, 1]) < 0.6 < 0.85 < np.corrcoef(far)[0, 1]

    X, Y = two_fields(300, correlation=0, noise=0)
    Y += np.random.default_rng(1).normal(0, 0.5, (300, 1)) * [1, 3]
    near, far = KrigingRegressor().fit(X, Y).sample_y([[0.5, 0.5], [5, 5]], 2000)
    assert np.corrcoef(far)[0, 1] < 0.45 < 0.7 < np.corrcoef(near)[0, 1]


@both
def test_a_dense_target_fills_the_gaps_of_a_sparse_one(make):
    X, Y = two_fields(300)
    model = make().fit(X[:200], with_gaps(Y[:200]))
    alone = make().fit(X[:30], Y[:30, 1])
    assert model.target_correlation_[0, 1] > 0.8
    assert "target 1: gaps filled with the help of target 0" in model.structure_
    for rows in (slice(30, 200), slice(200, None)):
        mean, std = (one[:, 1] for one in model.predict(X[rows], return_std=True))
        assert rmse(mean, Y[rows, 1]) < 0.65 * rmse(alone.predict(X[rows]), Y[rows, 1])
        assert 0.6 < rmse(mean / std, Y[rows, 1] / std) < 1.6
    assert not len(model.outliers_)

    queries = X[195:205]
    mean, std = model.predict(queries, return_std=True)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(queries, True), [mean, std])
    assert_allclose(model.predict(queries), mean)
    assert_allclose(np.einsum("iit->it", model.predict(queries, return_cov=True)[1]), std**2, 1e-6)
    assert_allclose(model.sample_y(queries, 4000).std(axis=2), std, 0.08)
    expected = central_differences(lambda x: model.predict([x])[0], X[250], 1e-6)
    assert_allclose(model.predict_gradient(X[[250]])[0], expected, 1e-3)


def test_targets_that_share_no_site_are_linked():
    X, Y = two_fields(400, correlation=-0.98)
    gappy = with_gaps(Y[:300], 40)
    gappy[:40, 0] = np.nan
    model = LocalApproxGPRegressor().fit(X[:300], gappy)
    alone = LocalApproxGPRegressor().fit(X[:40], Y[:40, 1])
    assert model.target_correlation_[0, 1] < -0.8
    assert rmse(model.predict(X[300:])[:, 1], Y[300:, 1]) < 0.7 * rmse(
        alone.predict(X[300:]), Y[300:, 1]
    )


@both
@pytest.mark.parametrize("options", [{}, {"structure": None}])
def test_an_unrelated_target_changes_nothing(make, options):
    X, Y = two_fields(120, correlation=0.95 if options else 0)
    model = make(**options).fit(X, with_gaps(Y, 50))
    assert model.structure_ == []
    assert_array_equal(model.target_correlation_, np.eye(2))
    alone = make().fit(X[:50], Y[:50, 1]).predict(X[50:], return_std=True)
    assert_allclose(np.array(model.predict(X[50:], return_std=True))[..., 1], alone, atol=0.05)


def test_gaps_as_users_mark_them():
    X, Y = two_fields(60)
    gappy = with_gaps(Y)
    model = KrigingRegressor(Matern(0.2) * 1 + WhiteKernel(0.01, "fixed"), normalize_y=True)
    expected = model.fit(X, gappy).predict(X)
    assert model.structure_
    frames = [pd.DataFrame(gappy).convert_dtypes(), pl.DataFrame(gappy).fill_nan(None)]
    for y in [np.ma.masked_invalid(gappy), *frames]:
        assert_allclose(model.fit(X, y).predict(X), expected)
    model.fit(np.vstack([X, X[:1] + 1]), np.vstack([gappy, [np.nan, np.nan]]))
    assert_allclose(model.predict(X), expected)

    assert model.score(X, gappy) > 0.9
    assert np.isfinite(model.log_predictive_density(X, gappy)).all()
    mean, std = model.loo_predict()
    assert_allclose(mean[30:60, 1], expected[30:, 1])
    assert np.isfinite(std).all() and not model.alpha_[30:, 1].any()
    assert np.isfinite(model.log_marginal_likelihood(model.kernel_.theta))
    model.partial_fit(X[:2] + 0.1, [[0.0, np.nan], [np.nan, 5.0]])
    assert len(model.X_train_) == 63


def test_gaps_that_cannot_be_filled_are_refused():
    X, Y = two_fields(40)
    with pytest.raises(ValueError, match="not NaN in target 1"):
        KrigingRegressor().fit(X, with_gaps(Y, 1))
    with pytest.raises(ValueError, match="y contains NaN"):
        KrigingRegressor().fit(X, with_gaps(Y)[:, 1:])
    with pytest.raises(ValueError, match="y contains NaN"):
        StackedSpatialRegressor().fit(X, with_gaps(Y))


@both
def test_curves_go_through_components(make):
    X, Y = curves(110, noise=0.02)
    model = make().fit(X[:70], Y[:70])
    assert model.structure_[0].startswith("30 targets made of")
    assert len(model._posteriors) <= 6 and len(model.kernels_) == 30
    mean, std = model.predict(X[70:], return_std=True)
    assert rmse(mean, Y[70:]) < 0.026
    assert np.mean(np.abs(mean - Y[70:]) < 2 * std) > 0.9
    assert_allclose(np.sqrt(model.noise_level_).mean(), 0.02, 0.2)
    assert_allclose(model.target_correlation_, np.corrcoef(Y[:70].T), atol=0.02)

    far = [[1.5, 1.5], [1.5, 1.4]]
    mean, std = model.predict(far, return_std=True)
    draws = model.sample_y(far, 3000)
    assert np.corrcoef(draws[0, 10], draws[0, 11])[0, 1] > 0.9
    assert_allclose(draws.std(axis=2), std, 0.07)
    covariance = model.predict(far, return_cov=True)[1]
    assert_allclose(np.einsum("iit->it", covariance), std**2, 1e-6)
    average_std = model.predict_average(far, return_std=True, include_noise=True)[1]
    assert_allclose(average_std[0] ** 2, covariance.mean(axis=(0, 1)), 1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(far), mean)
    expected = central_differences(lambda x: model.predict([x])[0], X[100])
    assert_allclose(model.predict_gradient(X[[100]])[0], expected, atol=1e-3)


def test_curves_with_gaps_and_a_code():
    X, Y = curves(110, noise=0.02)
    gappy = np.where(np.random.default_rng(0).random((70, 30)) < 0.1, np.nan, Y[:70])
    gappy[3, 4] = -9999
    with pytest.warns(OutlierWarning, match="-9999"):
        model = KrigingRegressor().fit(X[:70], gappy)
    assert model.structure_[0].startswith("30 targets made of")
    assert rmse(model.predict(X[70:]), Y[70:]) < 0.03
    assert rmse(model.loo_predict()[0], Y[:70]) < 0.03


def test_many_targets_with_inputs_of_their_own_are_fitted_alone():
    rng = np.random.default_rng(0)
    X = rng.random((40, 5))
    Y = np.sin(np.tile(X, 2) * np.repeat([6, 7], 5)) + 2 * X[:, :1]
    model = KrigingRegressor().fit(X, Y)
    assert not any("components" in one for one in model.structure_)


def test_a_station_that_lacks_one_target_gets_it_from_the_other():
    X, y, station = stations(16, 20, site_std=0.8)
    X = X[:, :3]
    Y = np.column_stack([y, np.random.default_rng(0).normal(-y, 0.1)])
    is_lacking = station >= 11
    model = LocalApproxGPRegressor().fit(X, np.where(is_lacking[:, None] & [0, 1], np.nan, Y))
    assert "target 1: an effect for each of 20 values of x2" in model.structure_
    assert model.target_correlation_[0, 1] < -0.95
    assert rmse(model.predict(X[is_lacking])[:, 1], Y[is_lacking, 1]) < 0.2

    queries = np.vstack([X[-10:], X[-10:] + np.array([0.2, 0.2, 0])])
    mean, std = model.predict(queries, return_std=True)
    covariance = model.predict(queries, return_cov=True)[1]
    assert_allclose(np.einsum("iit->it", covariance), std**2, 1e-6)
    draws = model.sample_y(queries, 3000)
    assert_allclose(
        [draws.mean(axis=2) / std, draws.std(axis=2) / std], [mean / std, std / std], atol=0.1
    )
    average_std = model.predict_average(queries[10:], return_std=True, include_noise=True)[1]
    assert_allclose(average_std[0] ** 2, covariance[10:, 10:].mean(axis=(0, 1)), 1e-6)
    # A new station's own effect lasts.
    assert average_std[0, 1] > 0.4


@pytest.mark.parametrize("scorer", [log_density_scorer, neg_crps_scorer, neg_interval_score_scorer])
def test_scorers_skip_gaps(scorer):
    X, Y = two_fields(80, correlation=0)
    model = KrigingRegressor(structure=None).fit(X[:60], Y[:60])
    alone = KrigingRegressor().fit(X[:60], Y[:60, 0])
    assert_allclose(scorer(model, X[60:], with_gaps(Y[60:], 0)), scorer(alone, X[60:], Y[60:, 0]))
