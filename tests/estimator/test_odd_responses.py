"""Wild, skewed, bounded and counted targets, through every estimator."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from common import make_data, rmse, truth
from estimators import DEFAULTS, require_parameter, short_chains
from sklgp import KrigingRegressor, OutlierWarning, StackedSpatialRegressor
from sklgp.design import variance_reduction
from sklgp.metrics import neg_crps_scorer

X, y = make_data()
Z = make_data(100, seed=1)[0]
every_estimator = pytest.mark.parametrize("make", DEFAULTS)


def brief(make, **options):
    """Return an estimator whose chains, if it has any, are short."""
    return make(**short_chains(make, n_chains=1, n_draws=40, n_kept=8), **options)


@every_estimator
def test_codes_and_a_glitch_are_as_if_dropped(make):
    both = np.column_stack([y, 2 * y[::-1] - 2 * truth(X)[::-1] + 2 * truth(X)])
    both[:6, 1] = -9999, -9999, 999999, 1e20, 9.96921e36, 60
    with pytest.warns(OutlierWarning, match="target 1, y = -9999 to") as caught:
        model = brief(make).fit(X, both)
    mean, std = model.predict(Z, return_std=True)
    assert caught[0].filename == __file__
    assert_array_equal(model.dropped_, np.arange(6))
    assert rmse(mean / [1, 2], truth(Z)[:, None]) < 0.04 and np.median(std[:, 1]) < 0.15
    if not hasattr(model, "linear_probability_"):
        assert abs(model.predict([[1e6, 1e6]])[0, 1] - 1) < 3


@every_estimator
def test_dropped_rows_leave_the_very_fit_of_the_others(make):
    coded = np.where(np.arange(30) < 7, -9999, y[:30])
    model = brief(make, outliers="drop").fit(X[:30], coded)
    clean = brief(make).fit(X[7:30], y[7:30])
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(loaded.predict(Z, return_std=True), clean.predict(Z, return_std=True))


@every_estimator
def test_rare_counts(make):
    counts = np.random.default_rng(0).poisson(0.04, 300)
    model = brief(make).fit(make_data(300)[0], counts)
    mean, std = model.predict(Z, return_std=True)
    assert_allclose([mean.mean(), std.mean()], [counts.mean(), counts.std()], rtol=0.15)
    assert model.predict_interval(Z)[0].min() == 0


@every_estimator
@pytest.mark.parametrize("kind", ["lognormal", "mostly zero"])
def test_the_mean_of_skewed_amounts(make, kind):
    rng = np.random.default_rng(0)
    amounts = rng.gamma(2, size=300) * (rng.random(300) < 0.1)
    if kind == "lognormal":
        amounts = np.exp(2 * rng.standard_normal(300))
    model = brief(make).fit(make_data(300)[0], amounts)
    assert_allclose(model.predict(make_data(300)[0]).mean(), amounts.mean(), rtol=0.02)
    assert_allclose(model.predict(Z).mean(), amounts.mean(), rtol=0.25)
    assert model.predict_quantiles(Z, 0.001).min() >= 0


@every_estimator
def test_rare_events_keep_their_chance(make):
    with pytest.warns(OutlierWarning, match='3 rows .* rare event .*outliers="drop"'):
        model = brief(make).fit(X, y + np.pad([190, 200, 210], (0, 197)))
    assert model.dropped_.size == 0
    assert rmse(model.predict(Z), truth(Z) + 3) < 0.05
    assert_allclose(model.predict_cdf(Z, 100), 0.985)
    assert model.predict(Z, return_std=True, include_noise=False)[1].max() < 0.2


@every_estimator
def test_a_storm_is_not_erased(make):
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.tile(X[:6], (70, 1)), np.repeat(np.arange(70), 6)])
    rain = np.where(rows[:, 2] == 50, rng.normal(60, 3, 420), rng.gamma(1, 2, 420))
    model = brief(make).fit(rows, rain)
    storm, after = (model.predict(np.insert(Z, 2, day, axis=1)).mean() for day in (50, 51))
    assert 55 < storm < 65 and after < 3


@every_estimator
def test_heavy_tails_are_adopted_only_where_the_errors_have_them(make):
    rows, plain = make_data(300, noise=0.2)
    heavy = truth(rows) + 0.15 * np.random.default_rng(1).standard_t(3, 300)
    degrees = brief(make, outliers="keep").fit(rows, np.column_stack([heavy, plain])).degrees_
    assert degrees[0] <= 5 and degrees[1] == np.inf


def rain_at(rows, seed):
    wetness = truth(rows) - 0.4 + np.random.default_rng(seed).normal(0, 0.4, len(rows))
    return 5 * np.maximum(wetness, 0) ** 2


@every_estimator
def test_all_methods_agree_on_rain(make):
    model = brief(make).fit(X, rain_at(X, 0))
    plain = brief(make, warp=None, bounds=None).fit(X, rain_at(X, 0))
    new = rain_at(Z, 1)
    assert model.warp_ and model.bounds_[0] == 0
    assert neg_crps_scorer(model, Z, new) > 0.95 * neg_crps_scorer(plain, Z, new)
    assert np.mean((model.predict_cdf(Z, 0) - (new == 0)) ** 2) < 0.1

    rows = np.array([[0.3, 0.5], [0.32, 0.55], [0.5, 0.4], [0.3, 1.5]])
    model = pickle.loads(pickle.dumps(model))
    for include_noise in (True, False):
        mean, std = model.predict(rows, return_std=True, include_noise=include_noise)
        covariance = model.predict(rows, return_cov=True, include_noise=include_noise)[1]
        draws = model.sample_y(rows, 8000, include_noise=include_noise)
        assert_allclose(mean, model.predict(rows))
        assert_allclose(np.diag(covariance), std**2)
        assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.06)
        assert_allclose((np.cov(draws) - covariance) / np.outer(std, std), 0, atol=0.15)
        upper = model.predict_quantiles(rows, 0.8, include_noise)
        assert_allclose((draws <= upper).mean(axis=1), 0.8, atol=0.03)
        assert draws.min() >= 0
    if hasattr(model, "decompose"):
        parts = model.decompose(rows)
        assert_allclose(parts.trend + parts.levels.sum(axis=1) + parts.detail, mean)
    if hasattr(model, "loo_predict"):
        assert rmse(model.loo_predict()[0], rain_at(X, 0)) < 1.3 * rmse(model.predict(Z), new)


@pytest.mark.parametrize("make", DEFAULTS[:1])
def test_rain_follows_its_unit_and_a_novel_row_keeps_its_mean(make):
    rows, queries = np.insert(X, 2, 1, axis=1), np.insert(Z, 2, 1, axis=1)
    model = make().fit(rows, rain_at(X, 0))
    mean, std = model.predict(queries, return_std=True)
    scaled = make().fit(rows, 1e100 * rain_at(X, 0)).predict(queries, return_std=True)
    assert_allclose(scaled, [1e100 * mean, 1e100 * std], rtol=1e-3)
    queries[:, 2] = 2
    assert_allclose(model.predict(queries), mean, rtol=1e-4, atol=1e-6)
    assert (model.predict(queries, return_std=True)[1] >= std).all()
    assert_allclose(model.sample_y(queries, 2000).mean(), mean.mean(), rtol=0.1)


@every_estimator
def test_poisson_counts(make):
    require_parameter(make, "likelihood")
    counts = np.random.default_rng(0).poisson(np.exp(truth(X)))
    model = make(likelihood="poisson").fit(X, counts)
    lower, upper = model.predict_interval(Z, include_noise=False)
    assert rmse(np.log(model.predict(Z)), truth(Z)) < 0.25
    assert np.mean((lower < np.exp(truth(Z))) & (np.exp(truth(Z)) < upper)) > 0.85
    assert not (model.sample_y(Z, 3) % 1).any()


def test_warped_targets_keep_their_dependence_in_the_density():
    rng = np.random.default_rng(0)
    shared = rng.normal(0, 0.4, (300, 1)) + rng.normal(0, 0.1, (300, 2))
    rows = np.vstack([X, Z])
    amounts = np.exp(truth(rows)[:, None] + shared)
    model = StackedSpatialRegressor().fit(X, amounts[:200])
    apart = [
        StackedSpatialRegressor().fit(X, one[:200]).log_predictive_density(Z, one[200:])
        for one in amounts.T
    ]
    assert all(model.warp_)
    assert 0.7 < np.mean(model.log_predictive_density(Z, amounts[200:]) - sum(apart)) < 1.4


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.poisson(50, 200) * (rng.random(200) < 0.6),
        lambda rng: rng.poisson(0.03, 200),
        lambda rng: np.full(200, 7),
    ],
    ids=["often zero", "rare", "constant"],
)
def test_the_mean_of_counts_that_strain_a_lognormal_rate(draw):
    counts = draw(np.random.default_rng(0))
    model = KrigingRegressor(likelihood="poisson").fit(X, counts)
    mean, std = model.predict(Z, return_std=True, include_noise=False)
    assert_allclose(mean.mean(), counts.mean(), rtol=0.15)
    assert std.min() > 0.5 * np.sqrt(counts.mean() / 200)


def test_rates_do_not_explode_beyond_a_hotspot_or_between_few_rows():
    counts = np.random.default_rng(0).poisson(200 * np.exp(-50 * ((X - 0.5) ** 2).sum(axis=1)))
    model = KrigingRegressor(likelihood="poisson")
    assert model.fit(X, counts).predict([[1.3, 1.3], [2, 0.5]]).max() < 10
    assert model.fit(X[:5], [0, 0, 30, 1, 0]).predict(Z).max() < 60


def test_amounts_that_are_zero_or_large_leave_the_gap_empty():
    amounts = (20 + 3 * y) * (np.random.default_rng(0).random(200) < 0.6)
    model = KrigingRegressor().fit(X, amounts)
    assert_allclose(model.predict_cdf(Z, 10), model.predict_cdf(Z, 0))
    assert_allclose(model.predict_cdf(Z, 0).mean(), np.mean(amounts == 0), atol=0.07)
    assert_allclose(model.sample_y(Z, 100).mean(), amounts.mean(), rtol=0.1)


@pytest.mark.filterwarnings("ignore::sklgp.OutlierWarning")
def test_events_do_not_lower_the_worth_of_a_measurement():
    values = y + np.pad([190, 200, 210], (0, 197))
    models = [KrigingRegressor(outliers=choice).fit(X, values) for choice in ("auto", "drop")]
    assert_allclose(*(variance_reduction(model, Z) for model in models), rtol=0.01)
