import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import ExpSineSquared, Matern, WhiteKernel

from common import dense_kriging, make_data, rmse, truth
from sklgp import LocalApproxGPRegressor
from sklgp._models.local.designs import Design
from sklgp._models.local.validation import Trials
from sklgp._utils.parallel import Runner
from sklgp.kernels import RotatedMatern
from sklgp.metrics import interval_coverage


def simulate(kernel, X, seed=0):
    return np.linalg.cholesky(kernel(X)) @ np.random.default_rng(seed).standard_normal(len(X))


def test_a_rotated_field_is_recovered_and_its_gaps_are_covered():
    X = np.random.default_rng(0).random((4000, 2))
    true = RotatedMatern([0.03, 0.06], -1.5) + WhiteKernel(0.01)
    y = simulate(true, X)
    in_gap = (np.sin(25 * X) > 0.45).all(axis=1)
    model = LocalApproxGPRegressor().fit(X[~in_gap], y[~in_gap])
    mean, std = model.predict(X[in_gap], return_std=True)
    best = dense_kriging(true, X[~in_gap], y[~in_gap], X[in_gap], 0)[0]
    assert model.method_ != "all"
    assert rmse(mean, y[in_gap]) < 1.05 * rmse(best, y[in_gap])
    assert 0.92 < interval_coverage(y[in_gap], mean, std) < 0.98


def test_error_bars_follow_noise_that_changes():
    (X, y), (Z, _) = make_data(3000, noise=0), make_data(500, seed=1)
    y += (0.03 + 0.5 * X[:, 0] ** 2) * np.random.default_rng(1).standard_normal(3000)
    std = LocalApproxGPRegressor().fit(X, y).predict(Z, return_std=True)[1]
    assert np.abs(np.log(std / (0.03 + 0.5 * Z[:, 0] ** 2))).mean() < 0.25


def test_weak_inputs_are_not_mistaken_for_noise():
    def function(X):
        return np.exp(2 * X[:, 0]) * (1 + X[:, 1]) + 1e-2 * np.sin(2 * X[:, 2:5]).sum(axis=1)

    (X, _), (Z, _) = make_data(2500, 6), make_data(300, 6, seed=1)
    mean, std = LocalApproxGPRegressor().fit(X, function(X)).predict(Z, return_std=True)
    # Ignoring them would leave 4e-3.
    assert rmse(mean, function(Z)) < 4e-4
    assert interval_coverage(function(Z), mean, std) > 0.9


def test_pure_noise_is_not_fitted():
    scores = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = rng.random((700, 3)), rng.standard_normal(700)
        scores.append(LocalApproxGPRegressor().fit(X[:200], y[:200]).score(X[200:], y[200:]))
    assert np.mean(scores) > -0.04


def test_a_covariate_that_follows_the_field_keeps_its_own_slope():
    rng = np.random.default_rng(0)
    X, y = make_data(2500)
    covariate = truth(X) + 0.3 * rng.standard_normal(2500)
    model = LocalApproxGPRegressor(spatial_features=[0, 1])
    model.fit(np.column_stack([X, covariate]), y + 2 * covariate)
    # Ordinary least squares gives 2.9.
    assert abs(model.coef_[0] - 2) < 3 * model.coef_std_[0] < 0.015


def test_each_target_gets_its_own_kernel():
    (X, y), (Z, _) = make_data(), make_data(20, seed=1)
    rough = np.sin(25 * X[:, 1])
    together = LocalApproxGPRegressor().fit(X, np.column_stack([y, rough]))
    alone = LocalApproxGPRegressor().fit(X, rough)
    assert_allclose(np.array(together.predict(Z, True))[..., 1], alone.predict(Z, True), atol=1e-5)
    assert together.noise_level_[0] > 1e3 * together.noise_level_[1]


def test_the_fitted_kernel_can_be_given_back():
    (X, y), (Z, _) = make_data(n_columns=3), make_data(20, 3, seed=1)
    X[:, 2] = 4
    fitted = LocalApproxGPRegressor().fit(X, y)
    again = LocalApproxGPRegressor(fitted.kernel_, optimizer=None).fit(X, y)
    assert rmse(again.predict(Z), fitted.predict(Z)) < 0.01
    assert np.isfinite(fitted.kernel_(Z)).all()


@pytest.mark.parametrize("design", [Design("all", 150, 150), Design("nn", 149, 149)])
def test_held_out_errors_equal_refits(design):
    kernel, (X, y) = Matern(0.3) + WhiteKernel(0.01), make_data(150)
    posterior = LocalApproxGPRegressor(kernel, optimizer=None).fit(X, y)._posteriors[0]
    leader, sites = posterior.leader, posterior.sites
    trials = Trials.draw(
        leader, sites, 10, 20, [Design("nn", 149, 149)], np.random.default_rng(0), Runner()
    )
    ((errors, variances, _, _),) = trials.errors([leader], design)
    points, values = sites.points, sites.targets[:, 0]
    n_kept = (trials.candidates >= 0).sum(axis=1)
    assert (n_kept[:10] == 149).all() and n_kept[10:].mean() < 147
    for index, (row, kept) in enumerate(zip(trials.balls.sites, trials.candidates, strict=True)):
        kept = kept[kept >= 0]
        assert row not in kept
        mean, variance = dense_kriging(kernel, points[kept], values[kept], points[[row]], 1e-10)
        expected = [values[row] - mean[0], variance[0, 0]]
        assert_allclose([errors[index], variances[index]], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "fish"}, "method"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 2.5}, "n_neighbors"),
        ({"n_neighbors": 3500}, "n_neighbors=3,500 is above the limit"),
        ({"n_neighbors": 30, "n_candidates": 10}, "n_candidates"),
        ({"n_neighbors": 3000, "method": "alc"}, "n_neighbors times n_candidates"),
        ({"local_fit": True}, "local_fit"),
        ({"local_anisotropy": "yes"}, "local_anisotropy"),
        ({"trend": "cubic"}, "trend"),
        ({"kernel": ExpSineSquared(1, 0.1), "optimizer": None}, "not positive definite"),
    ],
)
def test_bad_settings_are_named(options, cause):
    X, y = make_data(4000)
    with pytest.raises(ValueError, match=cause):
        LocalApproxGPRegressor(**options).fit(X, y).predict(X[:3])


def test_many_bounds_share_one_warning():
    kernel = Matern([0.01, 0.01], (0.005, 0.02)) + WhiteKernel(1e-3, (1e-3, 1e-2))
    with pytest.warns(UserWarning, match="length_scale_bounds.*noise_level_bounds") as caught:
        LocalApproxGPRegressor(kernel).fit(*make_data())
    assert len(caught) == 1
