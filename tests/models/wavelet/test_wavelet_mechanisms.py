"""Each rule on the default paths, on data that it exists for. Each test fails without its rule."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.gaussian_process.kernels import WhiteKernel
from wavelet_fields import loss, nearly_additive, rippled_field, rough, waves

from common import rmse, truth
from sklgp import WaveletSVGPRegressor
from sklgp._data.sites import Sites
from sklgp._models.wavelet.sums import Energies
from sklgp._models.wavelet.whiteness import is_correlated


class Outcome(NamedTuple):
    """A model, its training rows and its test rows."""

    model: WaveletSVGPRegressor
    X: np.ndarray
    y: np.ndarray
    Z: np.ndarray
    z: np.ndarray

    @property
    def rmse(self):
        return rmse(self.model.predict(self.Z), self.z)

    @property
    def loss(self):
        return loss(self.model, self.Z, self.z)

    @property
    def mean_square(self):
        """That of the standardised errors, which is 1 if the error bars are right."""
        mean, std = self.model.predict(self.Z, return_std=True)
        return np.mean(((mean - self.z) / std) ** 2)

    def std_at(self, points):
        return self.model.predict(points, return_std=True)[1]


def run(field, n_sites, noise, *, n_columns=2, n_repeats=1, gap=None, seed=0, **options):
    """Fit noisy values of a field. With a `gap`, the test rows fill a square of side 0.3 there."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_sites, n_columns))
    Z = rng.random((1000, n_columns))
    if gap:
        X = X[np.abs(X - gap).max(axis=1) > 0.15]
        Z = gap + 0.15 * (2 * Z - 1)
    X = np.repeat(X, n_repeats, axis=0)

    def measure(points):
        std = noise(points) if callable(noise) else noise
        return field(points) + std * rng.normal(size=len(points))

    y = measure(X)
    model = WaveletSVGPRegressor(n_shifts=2, **options).fit(X, y)
    return Outcome(model, X, y, Z, measure(Z))


def rough_strip(X):
    return np.where(X[:, 0] < 0.25, rough(X), 0.02 * waves(X, 25))


def test_the_pilot_stretches_the_column_along_which_the_field_changes_fast():
    assert run(lambda X: waves(X, [2, 30]), 800, 0.05, n_inducing=150).rmse < 0.08


def test_features_are_chosen_for_the_error_and_the_bound_alike():
    energies = Energies(plain=np.array([9.0, 4, 1, 0]), weighted=np.array([1.0, 4, 9, 0]))
    assert energies.best_features(np.ones(4), 1).tolist() == [1]
    assert energies.best_features(np.array([1.0, 1, 2, 1]), 1).tolist() == [2]
    assert energies.best_features(np.ones(4), 4).tolist() == [0, 1, 2]


def test_far_beyond_a_calm_edge_the_std_is_that_of_y():
    outcome = run(lambda X: rough(X) * np.exp(-5 * X[:, 0]), 1000, 0.002, n_inducing=100)
    edge, far = outcome.std_at([[1, 0.5], [3, 0.5]])
    assert edge < 0.1 * outcome.y.std()
    assert far > outcome.y.std()


def test_beyond_a_rough_edge_the_std_stays_up_where_the_features_end():
    outcome = run(lambda X: np.sin(6 * X[:, 0]) * np.exp(3 * X[:, 0]), 300, 0.02, n_columns=1)
    near, *far = outcome.std_at([[1.5], [2], [3], [9]])
    assert min(far) > near


@pytest.fixture(scope="module")
def smooth():
    return run(truth, 600, 0.1, n_inducing=30)


def test_white_residuals_are_not_kriged():
    assert isinstance(run(truth, 400, 0.1, n_inducing=400).model.kernel_, WhiteKernel)


def test_white_residuals_scale_the_error_bars(smooth):
    assert 0.85 < smooth.mean_square < 1.2


def test_that_scale_fades_away_from_the_data(smooth):
    unscaled = run(truth, 600, 0.1, n_inducing=30, detail="white")
    points = [[0.5, 0.5], [9, 9]]
    among, far = smooth.std_at(points) / unscaled.std_at(points)
    assert among < 0.9
    assert far > 0.97


@pytest.mark.parametrize(("loud_share", "is_loud_correlated"), [(0.5, False), (0.02, True)])
def test_correlation_is_found_among_the_calm_rows_or_the_loud_ones(loud_share, is_loud_correlated):
    rng = np.random.default_rng(0)
    places = rng.random((2000, 1))
    is_loud = places[:, 0] < loud_share
    noise = np.where(is_loud, 1, 1e-8)
    white = rng.standard_normal(2000)

    def verdict(standardized):
        residuals = np.sqrt(noise) * standardized
        return is_correlated(Sites.of_rows(places, residuals[:, None], 0 * noise), places, noise)

    assert not verdict(white)
    assert verdict(np.where(is_loud == is_loud_correlated, np.sin(300 * places[:, 0]), white))


def test_a_rough_field_gets_the_exponential_kernel():
    # What the wavelets leave of it has a higher likelihood under a smoother one.
    assert run(rough, 1500, 0.02, n_inducing=100).model.kernel_.k1.k2.nu == 0.5


def test_a_smooth_detail_gets_the_smoother_kernel():
    outcome = run(lambda X: waves(X, 25), 1000, 0.05, n_inducing=60, seed=1)
    assert outcome.rmse < 0.19


def test_kriging_narrows_the_wavelets_error_bars_too():
    assert run(lambda X: waves(X, 25), 1000, 0.05, n_inducing=60, seed=1).mean_square > 0.4


def test_the_rough_region_chooses_the_kernel():
    assert run(rippled_field, 2000, 0.02, n_inducing=200).rmse < 0.065


def test_all_rows_set_the_kernels_scale():
    assert run(rough_strip, 2000, 0.001, n_inducing=60).mean_square > 0.6


def test_even_noise_beside_a_rough_strip_becomes_a_nugget():
    outcome = run(lambda X: (X[:, 0] < 0.25) * waves(X, 25), 2000, 0.03, n_inducing=60)
    assert outcome.loss < -1.3


def test_a_range_near_the_features_spacing_keeps_a_step_out_of_a_gap():
    # The error is 0.019 with no upper limit on the range, and 0.014 with no lower one.
    outcome = run(lambda X: 1.0 * (X[:, 0] > 0.3), 1500, 0.01, gap=0.47, n_inducing=100, seed=1)
    assert outcome.rmse < 0.0132


def test_heavy_noise_is_averaged_over_more_neighbours():
    outcome = run(lambda X: waves(X, 8), 6000, 3.0, n_inducing=4)
    assert rmse(outcome.model.predict(outcome.Z), waves(outcome.Z, 8)) < 0.41


def test_new_sites_get_the_variance_that_replicates_have_in_common():
    assert run(rough, 40, 0.05, n_repeats=20).mean_square < 1.93


def test_a_site_informs_the_noise_field_once_however_often_it_is_measured():
    assert run(rough, 40, 0.05, n_repeats=20, seed=1).mean_square < 1.2


def test_the_function_at_a_replicated_site_is_known_as_well_as_its_mean():
    outcome = run(rough, 150, 0.5, n_repeats=30, n_inducing=100)
    mean, std = outcome.model.predict(outcome.X, return_std=True, include_noise=False)
    assert 0.6 < np.mean(((mean - rough(outcome.X)) / std) ** 2) < 1.4


def test_replicates_that_agree_only_by_chance_bring_no_detail():
    model = run(truth, 200, 0.2, n_repeats=2, n_inducing=150).model
    assert isinstance(model.kernel_, WhiteKernel)


@pytest.fixture(scope="module")
def product():
    def field(X):
        interaction = 4 * (X[:, 1] - 0.5) * (X[:, 2] - 0.5)
        return np.abs(3 * X[:, 0] - 1) + np.sin(9 * X[:, 3]) + interaction

    return run(field, 600, 0.01, n_columns=4, n_inducing=150)


def test_an_interaction_is_not_taken_for_changing_noise(product):
    assert np.ptp(product.model.local_estimates(product.Z).noise_level) == 0
    assert product.rmse < 0.022


def test_noise_that_does_change_over_many_columns_is_followed():
    outcome = run(nearly_additive, 800, lambda X: 0.02 * 30 ** X[:, 0], n_columns=5, n_inducing=200)
    std = outcome.std_at(outcome.Z)
    is_loud = outcome.Z[:, 0] > 0.5
    assert std[is_loud].mean() > 1.2 * std[~is_loud].mean()


def test_interactions_are_fitted_with_neighbours_in_their_own_metric():
    def field(X):
        return 3 * X[:, 0] + np.sin(6 * X[:, 1]) * np.sin(6 * X[:, 2])

    assert run(field, 1200, 0.05, n_columns=10, n_inducing=100, seed=1).rmse < 0.057


def test_the_search_for_interactions_starts_from_the_columns_that_matter():
    starts = []

    def recorder(objective, start, bounds):
        starts.append(start)
        end = optimize.minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 10})
        return end.x, end.fun

    run(lambda X: np.sin(15 * X[:, 0]), 300, 0.05, n_columns=4, optimizer=recorder)
    # A kernel has a variance, four lengths and a noise.
    _, used, *unused, _ = next(start for start in starts if len(start) == 6)
    assert used < min(unused) - 1


def test_error_bars_allow_for_all_that_was_fitted_to_few_rows():
    outcomes = [run(nearly_additive, 60, 0.1, n_columns=8, random_state=seed) for seed in range(3)]
    assert np.median([outcome.mean_square for outcome in outcomes]) < 2.2


def test_wavelets_stay_only_where_they_predict_better():
    assert run(rippled_field, 1500, 0.02).model.n_inducing_ > 0
    assert run(rough, 400, 0.1).model.n_inducing_ == 0


def test_kriging_takes_over_a_forecast_from_wavelets_that_are_kept():
    def field(X):
        return 50 * X[:, 0] + 3 * np.sin(120 * X[:, 0])

    outcome = run(field, 1000, 0.3, n_columns=1, n_inducing=400)
    (mean,), (std,) = outcome.model.predict([[1.12]], return_std=True)
    assert abs(mean - 56) < 3 * std < 6 * outcome.y.std()


def test_with_its_wavelets_kept_it_interpolates_exact_rows():
    outcome = run(rippled_field, 500, 0.0, n_inducing=100, noise_level=0)
    mean, std = outcome.model.predict(outcome.X, return_std=True)
    assert_allclose([mean, std], [outcome.y, 0 * std], atol=1e-3)
    assert 0.4 < outcome.mean_square < 2.5


def test_dense_noisy_rows_get_the_faint_features_that_only_they_can_show():
    grown, held = (run(rippled_sheet, 60000, 1.0, n_levels=6, n_inducing=n) for n in (None, 400))
    assert grown.model.n_inducing_ > 440
    errors = [rmse(one.model.predict(one.Z), rippled_sheet(one.Z)) for one in (grown, held)]
    assert errors[0] < errors[1]


def rippled_sheet(X):
    return waves(X, 22)


def test_a_trend_carries_the_field_beyond_the_data():
    outcome = run(lambda X: rippled_field(X) + 20 * X[:, 0], 1500, 0.02, trend="linear", n_levels=5)
    assert_allclose(np.diff(outcome.model.predict([[4.0, 0.5], [5.0, 0.5]])), 20, rtol=0.15)


def test_the_coefficients_are_one_model_with_the_detail():
    outcome = run(rough, 380, 0.01, n_inducing=30, heteroscedastic=False)
    model = outcome.model
    posterior = model._posteriors[0]
    assert posterior.detail.learned.is_one_model
    rows = model._rest.rows
    places = posterior.frame(rows.points)
    grid = posterior.grids[0]
    features = np.zeros((len(places), len(grid.mean)))
    for own, active, block in grid.basis.blocks(places, grid.addresses, posterior.basis(rows)):
        features[np.ix_(own, active)] = block.T
    prior = np.append(grid.variances[grid.kept], 1e4)
    covariance = posterior.noise(places)[0] * posterior.detail.learned.kernel(rows.points)
    covariance += features * prior @ features.T
    weights = np.linalg.solve(covariance, model._rest.targets[:, 0] / posterior.unit)
    assert_allclose(grid.mean, prior * (weights @ features), atol=1e-4)
