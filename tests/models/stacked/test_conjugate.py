"""One exact model, against spBPS's numbers and a dense reference that refits for every row."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.gaussian_process.kernels import Matern

from sklgp import StackedSpatialRegressor

REFERENCES = json.loads((Path(__file__).parents[2] / "stored" / "spbps.json").read_text())
PRIORS = {"M0": np.array([[0.5, -1.0], [2.0, 0.3]]), "V0": np.array([[4.0, 1.0], [1.0, 2.0]])}
PSI0, NU0 = np.array([[1.5, 0.4], [0.4, 3.0]]), 4.0


def make_case(n_rows, n_targets, seed=0):
    """Return rows of two coordinates and a covariate, and targets in units far from 1."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 3)) * [1, 1, 10] + [0, 0, 3]
    shared = np.sin(5 * X[:, 0]) * X[:, 1] + 0.3 * X[:, 2]
    Y = np.column_stack([3 * shared + 2, -shared]) + rng.normal(0, 0.4, (n_rows, 2))
    return X, Y[:, :n_targets]


def fit(X, Y, candidates, **options):
    q = Y.shape[1]
    grid = [{"nu": [nu], "length_scale": [ell], "noise_ratio": [d]} for nu, ell, d in candidates]
    return StackedSpatialRegressor(
        **{"partition": None} | options,
        grid=grid,
        spatial_features=[0, 1],
        coef_prior_mean=PRIORS["M0"][:, :q].T,
        coef_prior_cov=PRIORS["V0"],
        covariance_prior_scale=PSI0[:q, :q],
        covariance_prior_degrees=NU0,
        alpha=0,
    ).fit(X, Y)


def reference(X, Y, Z, candidate, latent=False):
    """Return the matrix-t of new rows, with B in the kernel: centre, row factor, scale, degrees."""
    (nu, length, ratio), q = candidate, Y.shape[1]
    rows = np.vstack([X, Z])
    design, n = np.column_stack([np.ones(len(rows)), rows[:, 2]]), len(X)
    design[n:] *= not latent
    joint = Matern(length, nu=nu)(rows[:, :2]) + design @ PRIORS["V0"] @ design.T
    joint += ratio * np.diag(np.r_[np.ones(n), np.full(len(Z), not latent)])
    errors = Y - design[:n] @ PRIORS["M0"][:, :q]
    gain = np.linalg.solve(joint[:n, :n], joint[:n, n:]).T
    return (
        design[n:] @ PRIORS["M0"][:, :q] + gain @ errors,
        joint[n:, n:] - gain @ joint[:n, n:],
        PSI0[:q, :q] + errors.T @ np.linalg.solve(joint[:n, :n], errors),
        NU0 + n - q + 1,
    )


def reference_density(X, Y, Z, values, candidate):
    centers, factors, scale, degrees = reference(X, Y, Z, candidate)
    return np.array(
        [
            stats.multivariate_t(center, factor * scale / degrees, degrees).logpdf(value)
            for center, factor, value in zip(centers, np.diag(factors), values, strict=True)
        ]
    )


@pytest.mark.parametrize("normalize_y", [True, False])
@pytest.mark.parametrize("case", REFERENCES, ids=["one target", "two targets"])
def test_the_posterior_matches_spbps(case, normalize_y):
    case = {name: np.array(value) for name, value in case.items()}
    X, q = np.column_stack([case["S"], case["X"][:, 1]]), case["Y"].shape[1]
    model = StackedSpatialRegressor(
        partition=None,
        grid={
            "nu": [0.5],
            "length_scale": [1 / case["phi"]],
            "noise_ratio": [1 / case["alpha"] - 1],
        },
        spatial_features=[0, 1],
        coef_prior_mean=case["M0"].T,
        coef_prior_cov=case["V0"],
        covariance_prior_scale=case["Psi0"],
        covariance_prior_degrees=case["nu0"],
        alpha=0,
        normalize_y=normalize_y,
    ).fit(X, case["Y"])
    covariance = case["Psi"] / (case["nu"] - q - 1)
    std = np.sqrt(np.outer(np.diag(case["V"]), np.diag(covariance)))
    for actual, expected in [
        (np.r_[np.ravel(model.intercept_), np.ravel(model.coef_)], case["M"]),
        (np.r_[np.ravel(model.intercept_std_), np.ravel(model.coef_std_)], std),
        (model.covariance_, covariance),
        (model.predict_latent(X), case["W"]),
    ]:
        assert_allclose(np.ravel(actual), np.ravel(expected), rtol=0, atol=1e-11)
    if q == 1:
        assert_allclose(np.exp(model.held_out_log_density_), case["loo_density"], atol=1e-11)


@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.parametrize("candidate", [(0.5, 0.4, 0.3), (1.5, [0.3, 0.6], 0.05), (0.9, 0.5, 1.0)])
def test_leave_one_out_matches_refits(instruction_set, n_targets, candidate):
    X, Y = make_case(77, n_targets)
    rows = np.arange(0, 77, 4)
    expected = [
        reference_density(np.delete(X, i, 0), np.delete(Y, i, 0), X[[i]], Y[[i]], candidate)[0]
        for i in rows
    ]
    assert_allclose(fit(X, Y, [candidate]).held_out_log_density_[rows], expected, atol=1e-9)


def test_leave_one_out_of_a_large_part_matches_a_refit():
    (X, Y), candidate = make_case(610, 2), (0.5, 0.4, 0.3)
    expected = reference_density(X[1:], Y[1:], X[:1], Y[:1], candidate)
    assert_allclose(fit(X, Y, [candidate]).held_out_log_density_[:1], expected, atol=1e-9)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_every_fold_is_scored_and_matches_a_refit(n_targets):
    (X, Y), candidate = make_case(43, n_targets), (1.5, 0.4, 0.2)
    model = fit(X, Y, [candidate], cv=5)
    order = model._posteriors[0].global_experts.members[0]
    for fold in (order[first::5] for first in range(5)):
        rest = np.delete(X, fold, 0), np.delete(Y, fold, 0)
        expected = reference_density(*rest, X[fold], Y[fold], candidate)
        assert_allclose(model.held_out_log_density_[fold], expected, atol=1e-9)


CANDIDATES = [(0.5, 0.1, 0.05), (2.5, 0.6, 1.5), (1.5, 0.15, 0.02), (0.5, 3.0, 0.001)]


def mixture(model, X, Y, Z, latent=False):
    """Return the weights and references of all the components that count."""
    weights = model.partition_weights_[:, None] * model.weights_
    parts = [model.partition_labels_ == k for k in range(len(weights))]
    used = list(zip(*np.nonzero(weights), strict=True))
    assert len(used) > 1
    cases = [(X[parts[k]], Y[parts[k]], Z, CANDIDATES[j]) for k, j in used]
    means, covariances = [], []
    for case in cases:
        center, factors, scale, degrees = reference(*case, latent)
        means.append(center.ravel())
        covariances.append(np.kron(factors, scale) / (degrees - 2))
    weights = weights[weights > 0]
    mean = weights @ means
    spread = np.tensordot(weights, covariances, 1) + (means - mean).T * weights @ (means - mean)
    return weights, cases, mean.reshape(len(Z), -1), spread


@pytest.mark.parametrize("options", [{}, {"partition": "random", "partition_size": 20}])
def test_predictions_are_those_of_the_mixture(options):
    (X, Y), (Z, values) = make_case(50, 2), make_case(7, 2, seed=1)
    model = fit(X, Y, CANDIDATES, **options)
    weights, cases, mean, covariance = mixture(model, X, Y, Z)
    std = np.sqrt(np.diag(covariance)).reshape(mean.shape)
    assert_allclose(model.predict(Z, return_std=True), [mean, std], atol=1e-9)
    by_target = np.dstack([covariance[t::2, t::2] for t in range(2)])
    assert_allclose(model.predict(Z, return_cov=True)[1], by_target, atol=1e-9)
    logs = [reference_density(*case[:3], values, case[3]) for case in cases]
    expected = special.logsumexp(logs, b=weights[:, None], axis=0)
    assert_allclose(model.log_predictive_density(Z, values), expected, atol=1e-9)

    draws = model.sample_y(Z, 40000).reshape(14, -1)
    assert_allclose((np.cov(draws) - covariance) / np.outer(std, std), 0, atol=0.04)
    upper = model.predict_quantiles(Z, 0.98).reshape(14, 1)
    assert_allclose((draws > upper).mean(axis=1), 0.02, atol=0.003)


def test_the_latent_field_and_its_draws():
    (X, Y), (Z, _) = make_case(50, 2), make_case(7, 2, seed=1)
    model = fit(X, Y, CANDIDATES)
    _, _, mean, covariance = mixture(model, X, Y, Z, latent=True)
    std = np.sqrt(np.diag(covariance)).reshape(mean.shape)
    assert_allclose(model.predict_latent(Z, return_std=True), [mean, std], atol=1e-9)

    draws = model.sample_posterior(Z, 40000)
    errors = np.cov(draws.latent.reshape(14, -1)) - covariance
    assert_allclose(errors / np.outer(std, std), 0, atol=0.08)
    assert_allclose(draws.covariance.mean(axis=2), model.covariance_, rtol=0.04)
    assert_allclose(draws.noise_level.mean(axis=1), model.noise_level_, rtol=0.01)
    assert_allclose(draws.coef.std(axis=2), model.coef_std_, rtol=0.02)
    # The parts add up to the function only if they were drawn jointly.
    function = draws.intercept + Z[:, 2, None, None] * draws.coef[:, 0] + draws.latent
    expected = model.predict(Z, return_std=True, include_noise=False)
    assert_allclose([function.mean(axis=2), function.std(axis=2)], expected, atol=0.012)


def test_random_partitions_are_stacked_on_rows_from_all_of_them():
    X, Y = make_case(60, 2)
    model = fit(X, Y, CANDIDATES, partition="random", partition_size=20)
    densities = np.empty((3, 60))
    for k, row in enumerate(densities):
        own = model.partition_labels_ == k
        logs = [reference_density(X[own], Y[own], X, Y, one) for one in CANDIDATES]
        row[:] = model.weights_[k] @ np.exp(logs)
        row[own] = np.exp(model.held_out_log_density_[own])
    slopes = (densities / (model.partition_weights_ @ densities)).mean(axis=1)
    assert slopes.max() < 1 + 1e-7 and model.optimality_gap_ <= 1e-9
