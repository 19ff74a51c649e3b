import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.spatial.distance import cdist, pdist
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from common import KERNELS, dense_kriging, make_data
from sklgp import LocalApproxGPRegressor

pytestmark = pytest.mark.usefixtures("instruction_set")

LAGP = json.loads((Path(__file__).parents[2] / "stored" / "lagp.json").read_text())
FIXED = {"optimizer": None, "normalize_y": False}


class CalledMatern(Matern):
    """Has no native form."""


def like_lagp(method, **options):
    model = LocalApproxGPRegressor(
        RBF(np.sqrt(LAGP["start"] / 2)),
        alpha=LAGP["nugget"],
        method=method,
        n_neighbors=30,
        n_candidates=200,
        **FIXED,
        **options,
    )
    return model.fit(LAGP["X"], LAGP["y"])


def test_designs_equal_lagp():
    nearest, greedy = (like_lagp(one).local_neighbors(LAGP["site"])[0] for one in ("nn", "alc"))
    # laGP leaves its nearest neighbours unsorted.
    assert sorted(nearest) == sorted(LAGP["nn"]["idx"])
    assert sorted(greedy[:6]) == sorted(LAGP["alc"]["idx"][:6])
    assert_array_equal(greedy[6:], LAGP["alc"]["idx"][6:])


@pytest.mark.parametrize("method", ["nn", "alc"])
def test_local_length_scale_equals_lagp(method):
    model, expected = like_lagp(method, local_fit="length_scale"), LAGP[method]
    length_scale = model.local_estimates(LAGP["site"]).length_scale
    assert_allclose(2 * length_scale**2, expected["theta"], rtol=1e-4)
    mean, std = model.predict(LAGP["site"], return_std=True)
    assert_allclose(mean, expected["mean"], rtol=1e-5)
    # laGP reports a Student-t scale, and counts the nugget, which alpha never adds.
    nugget = LAGP["nugget"] * model.local_estimates(LAGP["site"]).variance_factor
    assert_allclose((std**2 + nugget) * 28 / 30, expected["s2"], rtol=1e-4)


@pytest.mark.parametrize("name", ["matern12", "rotated", "nonstationary"])
def test_alc_picks_what_refitting_would(name):
    kernel, (X, y), site = KERNELS[name], make_data(70, 3), np.array([[0.4, 0.5, 0.6]])
    noise = np.linspace(0, 0.1, 70)
    model = LocalApproxGPRegressor(kernel, method="alc", n_neighbors=14, **FIXED)
    design = list(model.fit(X, y, noise_variance=noise).local_neighbors(site)[0])
    for step in range(6, 14):
        trials = {row: [*design[:step], row] for row in range(70) if row not in design[:step]}
        left = {
            row: dense_kriging(kernel, X[rows], y[rows], site, noise[rows])[1][0, 0]
            for row, rows in trials.items()
        }
        assert design[step] == min(left, key=left.get)


def mspe_by_formula(X, y, site, design, candidate, theta, nugget):
    """Gramacy and Apley's criterion, with analytic derivatives in the squared length scale."""
    j, values = len(design), y[design]
    squared = cdist(X[design], X[design], "sqeuclidean")
    correlation = np.exp(-squared / theta)
    inverse = np.linalg.inv(correlation + nugget * np.eye(j))
    first = correlation * squared / theta**2
    second = correlation * squared * (squared - 2 * theta) / theta**4
    dual = inverse @ values
    psi, pull = values @ dual, dual @ first @ dual
    information = (
        np.trace(inverse @ second - inverse @ first @ inverse @ first)
        + j * dual @ (2 * first @ inverse @ first - second) @ dual / psi
        - j * (pull / psi) ** 2
    ) / 2

    def at(point):
        distance = ((X[design] - point) ** 2).sum(axis=1)
        k = np.exp(-distance / theta)
        slope, weights = k * distance / theta**2, inverse @ k
        variance_slope = weights @ first @ weights - 2 * slope @ weights
        return k, 1 + nugget - k @ weights, (slope - first @ weights) @ dual, variance_slope

    (k_site, v_site, site_slope, _), (k, v, mean_slope, v_slope) = at(site), at(X[candidate])
    shared = np.exp(-((site - X[candidate]) ** 2).sum() / theta) - k_site @ inverse @ k
    error = (j + 1) / (j * (j - 1)) * psi * (v_site - shared**2 / v)
    if information <= 0:
        return error
    gained = (v_slope / v - pull / psi) ** 2 / 2 + mean_slope**2 * (j - 2) / (psi * v)
    return error + site_slope**2 / (information + gained)


def test_mspe_picks_what_the_formula_does():
    X, y, site = (np.array(LAGP[name]) for name in ("X", "y", "site"))
    design = list(like_lagp("mspe").local_neighbors(site)[0])
    assert design != list(like_lagp("alc").local_neighbors(site)[0])
    candidates = np.argsort(cdist(site, X)[0])[:200]
    for step in range(6, 30):
        scores = {
            row: mspe_by_formula(X, y, site[0], design[:step], row, LAGP["start"], LAGP["nugget"])
            for row in candidates
            if row not in design[:step]
        }
        assert design[step] == min(scores, key=scores.get)


@pytest.mark.parametrize("family", [Matern, CalledMatern])
@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("local_fit", ["length_scale", "noise", "both"])
def test_local_fit_finds_the_posterior_mode(local_fit, per_column, family):
    (X, y), site, lengths = make_data(300, noise=0.1), np.array([[0.3, 0.6]]), np.array([0.1, 0.2])
    y = np.column_stack([y, np.cos(9 * X[:, 1]) + y])
    model = LocalApproxGPRegressor(
        family(lengths, nu=2.5) + WhiteKernel(0.01),
        method="nn",
        local_fit=local_fit,
        local_anisotropy=per_column,
        **FIXED,
    ).fit(X, y)
    rows = model.local_neighbors(site)[0]
    n_lengths = 0 if local_fit == "noise" else 1 + per_column
    caps = [pdist(X / lengths).max() ** 2 / 2] * n_lengths + [100] * (local_fit != "length_scale")

    def kernel_at(logs):
        factors = np.exp(logs[:n_lengths] / 2) if n_lengths else 1
        return Matern(lengths * factors, nu=2.5) + WhiteKernel(
            0.01 * np.exp(logs[n_lengths:].sum())
        )

    def loss(logs):
        matrix = kernel_at(logs)(X[rows])
        psi = (y[rows] * np.linalg.solve(matrix, y[rows])).sum(axis=0)
        prior = (logs / 2 - 3.907364 * np.exp(logs) / caps).sum()
        return 25 * np.log(psi).sum() + np.linalg.slogdet(matrix)[1] - prior

    bounds = [(None, np.log(cap)) for cap in caps]
    best = kernel_at(optimize.minimize(loss, np.zeros(len(caps)), bounds=bounds, tol=1e-13).x)
    estimates = model.local_estimates(site, target=1)
    assert_allclose(estimates.length_scale[0], best.k1.length_scale, rtol=1e-3)
    noise_ratio = estimates.noise_level / estimates.variance_factor
    assert_allclose(noise_ratio, best.k2.noise_level, rtol=1e-3)
    mean, variance = dense_kriging(best, X[rows], y[rows], site, 0)
    psi = (y[rows] * np.linalg.solve(best(X[rows]), y[rows])).sum(axis=0)
    assert_allclose(
        model.predict(site, return_std=True), [mean, np.sqrt(variance * psi / 48)], rtol=1e-3
    )
