import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from wavelet_fields import coverage, doppler, loss, ripples, rough

from common import dense_kriging, make_data, rmse, truth
from sklgp import LocalApproxGPRegressor, WaveletSVGPRegressor
from sklgp._models.wavelet import fitting, tiles
from sklgp.kernels import Gibbs


@pytest.fixture(scope="module")
def rippled():
    return WaveletSVGPRegressor(n_inducing=200, n_shifts=3).fit(*ripples(2000, 0))


@pytest.mark.parametrize(
    ("make", "n_rows"),
    [(doppler, 600), (lambda n_rows, seed: ripples(n_rows, seed, 3, 14), 1500)],
    ids=["1-d", "3-d"],
)
def test_it_beats_a_stationary_gp_where_roughness_varies(make, n_rows):
    (X, y), test = make(n_rows, 0), make(1000, 1)
    kernel = 1.0 * Matern(0.2) + WhiteKernel(0.01)
    stationary = LocalApproxGPRegressor(kernel, method="nn", n_neighbors=40).fit(X, y)
    model = WaveletSVGPRegressor(n_inducing=400, n_shifts=2).fit(X, y)
    assert loss(model, *test) < loss(stationary, *test) - 0.05
    assert 0.92 < coverage(model, *test) < 0.98


def test_the_detail_recovers_what_the_wavelets_leave(rippled):
    white = WaveletSVGPRegressor(n_inducing=200, n_shifts=3, detail="white").fit(*ripples(2000, 0))
    Z, z = ripples(1000, 1)
    assert rmse(rippled.predict(Z), z) < 0.6 * rmse(white.predict(Z), z)
    assert_allclose(rippled.elbo_, white.elbo_)
    assert not white.decompose(Z).detail.any()


def test_the_learned_fields_find_the_rough_region(rippled):
    estimates = rippled.local_estimates([[0.2, 0.2], [0.8, 0.8]])
    assert estimates.level_amplitude.shape == (2, rippled.n_levels_)
    assert_allclose(np.linalg.norm(estimates.level_amplitude, axis=1), estimates.amplitude)
    model = WaveletSVGPRegressor(n_inducing=150, n_shifts=2).fit(*doppler(600, 0))
    fast, slow = model.local_estimates([[0.08], [0.9]]).amplitude
    assert fast > 5 * slow
    assert estimates.detail_amplitude[0] > 10 * estimates.detail_amplitude[1]
    assert_allclose(np.sqrt(estimates.noise_level[1]), 0.02, rtol=0.3)


def test_the_parts_add_up_to_the_mean(rippled):
    X, y = doppler(200, 0)
    X = np.c_[X, np.random.default_rng(1).random(200)]
    targets = np.c_[y, 50 + 7 * y + 3 * X[:, 1]]
    linear = WaveletSVGPRegressor(spatial_features=[0], n_shifts=2).fit(X, targets)
    for parts, mean in [
        (rippled.decompose(X), rippled.predict(X)),
        (linear.decompose(X, target=1), linear.predict(X)[:, 1]),
    ]:
        assert_allclose(parts.trend + parts.levels.sum(axis=1) + parts.detail, mean, atol=1e-10)
    assert_allclose(parts.trend, linear.intercept_[1] + X[:, 1] * linear.coef_[1])
    assert (np.abs(linear.coef_[:, 0] - [0, 3]) < 3 * linear.coef_std_[:, 0]).all()
    with pytest.raises(ValueError, match="target"):
        linear.decompose(X, target=2)


@pytest.mark.parametrize("heteroscedastic", [True, False])
def test_noise_that_changes_over_space(heteroscedastic):
    X, y = make_data(1000, noise=0)
    y += np.random.default_rng(1).normal(0, 0.03 * 10 ** X[:, 0])
    model = WaveletSVGPRegressor(heteroscedastic=heteroscedastic, n_inducing=100, n_shifts=2).fit(
        X, y
    )
    learned = np.sqrt(model.local_estimates([[0.15, 0.5], [0.85, 0.5]]).noise_level)
    expected = 0.03 * 10 ** np.array([0.15, 0.85]) if heteroscedastic else [0.14, 0.14]
    assert_allclose(learned, expected, rtol=0.25)


def test_draws_agree_with_the_covariance(rippled):
    rng = np.random.default_rng(0)
    centers = np.repeat([[0.2, 0.2], [0.7, 0.7], [1.2, 0.5], [9.0, 9.0]], 5, axis=0)
    Z = centers + rng.normal(0, 0.01, centers.shape)
    Z[1] = Z[0]
    mean, covariance = rippled.predict(Z, return_cov=True, include_noise=False)
    std = rippled.predict(Z, return_std=True, include_noise=False)[1]
    assert_allclose(np.diag(covariance), std**2, rtol=1e-9)
    draws = (rippled.sample_y(Z, 1500, include_noise=False) - mean[:, None]) / std[:, None]
    correlation = covariance / std / std[:, None]
    assert_allclose(draws @ draws.T / 1500, correlation, atol=0.12)
    assert correlation[0, 1] > 0.999 and correlation[15:, 15:].min() > 0.9


def test_the_std_rises_to_a_prior_level_away_from_the_data(rippled):
    path = 0.8 + np.outer([0, 0.3, 1, 5, 50, 1e5], [1, 0.3])
    std = rippled.predict(path, return_std=True)[1]
    assert (np.diff(std[:3]) > 0).all()
    assert std[3:].min() > 0.8 * ripples(2000, 0)[1].std()
    assert std[3:].min() > rippled.predict(ripples(500, 1)[0], return_std=True)[1].max()


def test_the_void_between_distant_clusters_is_unknown():
    X, y = make_data(300)
    model = WaveletSVGPRegressor(n_inducing=150, n_shifts=2).fit(
        X + 1e4 * (np.arange(300) % 2)[:, None], y
    )
    near, between = model.predict([[0.5, 0.5], [5e3, 5e3]], return_std=True)[1]
    assert near < 0.15 and between > y.std()


def test_one_wild_entry_in_a_column_of_few_values():
    X, Z = np.random.default_rng(0).random((2, 200, 2))
    X[:, 0] = X[:, 0].round(1)
    y = truth(X) + np.random.default_rng(1).normal(0, 0.05, 200)
    X[0, 0] = -999
    model = WaveletSVGPRegressor(n_inducing=100, n_shifts=2).fit(X, y)
    assert rmse(model.predict(Z), truth(Z)) < 0.06


def test_a_front_in_a_calm_field_is_kriged():
    rng = np.random.default_rng(2)
    X, Z = rng.random((2, 600, 2))
    y = (X.sum(axis=1) > 1) + rng.normal(0, 0.05, 600)
    assert rmse(WaveletSVGPRegressor().fit(X, y).predict(Z), Z.sum(axis=1) > 1) < 0.12


@pytest.mark.parametrize(("n_columns", "jitter"), [(2, 0), (2, 1e-5), (5, 0)])
def test_replicates_of_a_rough_field(n_columns, jitter):
    rng = np.random.default_rng(0)
    sites, Z = rng.random((100, n_columns)), rng.random((500, n_columns))
    X = np.repeat(sites, 8, axis=0) + rng.normal(0, jitter, (800, n_columns))
    y, again = rough(X) + rng.normal(0, 0.05, (2, 800))
    model = WaveletSVGPRegressor(n_inducing=160, n_shifts=2).fit(X, y)
    assert coverage(model, Z, rough(Z) + rng.normal(0, 0.05, 500)) > 0.88
    assert_allclose(np.sqrt(model.noise_level_), 0.05, rtol=0.15)
    assert rmse(model.predict(X), again) < 0.06


def test_slopes_beside_a_rough_field():
    rng = np.random.default_rng(1)
    X = rng.random((700, 2))
    waves = rng.normal(0, 20, (2, 12))
    X = np.column_stack([X, np.sin(X @ waves)])
    y = rough(X) + X[:, 2:].sum(axis=1) + rng.normal(0, 0.03, 700)
    options = {"spatial_features": [0, 1], "n_inducing": 40, "n_shifts": 2}
    model = WaveletSVGPRegressor(**options).fit(X, y)
    assert 0.5 < rmse((model.coef_ - 1) / model.coef_std_, 0) < 1.6

    # The neighbours say nothing of the error that a changed covariate brings.
    Z = X[:3] + 1000 * np.eye(14)[2]
    std = model.predict(Z, return_std=True)[1]
    assert_allclose(std, 1000 * model.coef_std_[0], rtol=0.15)
    assert_allclose(model.predict(Z, return_cov=True)[1], np.outer(std, std), rtol=0.01)


def test_a_given_kernel_kriges_the_standardised_residuals():
    (X, y), (Z, _) = make_data(25), make_data(10, seed=1)
    kernel = 0.8 * RBF(0.2, "fixed") + WhiteKernel(0.1)
    options = {"n_inducing": 5, "alpha": 0, "optimizer": None, "heteroscedastic": False}
    model = WaveletSVGPRegressor(kernel, **options).fit(X, y)
    assert model.kernel_ == kernel
    residuals = y - model.predict(X) + model.decompose(X).detail
    assert_allclose(model.decompose(Z).detail, dense_kriging(kernel, X, residuals, Z, 0)[0])


def test_many_columns_get_a_sum_and_their_interactions():
    def target(X):
        return truth(X) + np.abs(3 * X[:, 4] - 1) + 2 * (X[:, 2] - 0.5) * np.sin(4 * X[:, 3])

    (X, y), (Z, _) = make_data(400, 6), make_data(500, 6, seed=1)
    y += target(X) - truth(X)
    white, kriged = (
        WaveletSVGPRegressor(detail=detail, n_inducing=200, n_shifts=2).fit(X, y)
        for detail in ("white", "kriging")
    )
    assert rmse(white.predict(Z), target(Z)) < 0.35
    assert rmse(kriged.predict(Z), target(Z)) < 0.07
    assert kriged.n_inducing_ > 0
    corners = np.tile(Z[0], (4, 1))
    corners[[1, 3], 2], corners[[2, 3], 3] = 0.1, 0.9
    assert_allclose(white.predict(corners) @ [1, -1, -1, 1], 0, atol=1e-12)


@pytest.mark.parametrize("n_covariates", [0, 1])
def test_a_sum_that_only_hides_smooth_interactions_is_dropped(n_covariates):
    X, Z = np.random.default_rng(0).random((2, 150, 4 + n_covariates))
    y, z = (np.sin(4 * A[:, 0] * A[:, 1] + 2 * A[:, 2]) + A[:, 3:].sum(axis=1) for A in (X, Z))
    model = WaveletSVGPRegressor(n_shifts=2, spatial_features=slice(4)).fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    assert model.n_inducing_ == 0
    mean, covariance = model.predict(Z, return_cov=True)
    assert rmse(mean, z) < 0.015 and coverage(model, Z, z) > 0.8
    assert_allclose(model.sample_y(Z, 500).std(axis=1), np.diag(covariance) ** 0.5, rtol=0.15)
    assert_allclose(model.coef_, 1, atol=0.01)


@pytest.mark.parametrize("wavelet", ["haar", "db1", "db2", "sym8"])
def test_other_wavelets_and_sizes(wavelet):
    (X, y), (Z, _) = make_data(300), make_data(200, seed=1)
    model = WaveletSVGPRegressor(wavelet=wavelet, n_inducing=150, n_levels=3, n_shifts=3).fit(X, y)
    assert (model.n_inducing_ <= 150, model.n_levels_) == (True, 3)
    assert rmse(model.predict(Z), truth(Z)) < (0.1 if wavelet in ("haar", "db1") else 0.05)


def test_batches_samples_and_threads(monkeypatch):
    X, y = doppler(2000, 0)
    options = {"n_inducing": 120, "n_shifts": 1}
    whole = WaveletSVGPRegressor(**options).fit(X, y)
    monkeypatch.setattr(tiles, "BATCH_ROWS", 500)
    serial, threaded = (WaveletSVGPRegressor(**options, n_jobs=n).fit(X, y) for n in (1, 2))
    assert serial.elbo_ == threaded.elbo_
    assert_allclose(serial.elbo_, whole.elbo_, rtol=1e-6)
    monkeypatch.setattr(fitting, "_MAX_SAMPLE", 1000)
    assert_allclose(WaveletSVGPRegressor(**options).fit(X, y).elbo_, whole.elbo_, atol=60)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *[({"wavelet": bad}, "wavelet") for bad in ("bior2.2", "db99", "sym1", 4, None)],
        *[({"n_inducing": bad}, "n_inducing") for bad in (0, 1.5, 10**6)],
        *[({"n_levels": bad}, "n_levels") for bad in (0, 15, 10**9)],
        *[({"n_shifts": bad}, "n_shifts") for bad in (0, None, 10**6)],
        ({"n_shifts": 100, "n_inducing": 4000, "n_levels": 6}, "GiB"),
        ({"heteroscedastic": "yes"}, "heteroscedastic"),
        ({"detail": None}, "detail"),
        ({"kernel": RBF(), "detail": "white"}, "detail"),
        *[({"kernel": bad}, "RBF, Matern") for bad in (DotProduct(), Gibbs())],
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        WaveletSVGPRegressor(**options).fit(*make_data())
