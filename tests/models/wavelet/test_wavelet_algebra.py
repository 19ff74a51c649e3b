"""The features, the bound and the posterior, against dense references built on PyWavelets."""

import functools
import itertools

import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from common import central_differences, make_data
from sklgp import WaveletSVGPRegressor
from sklgp._core.lattice import Lattice
from sklgp._fitting.feature_variances import NegativeBound
from sklgp._models.wavelet import prior as prior_module
from sklgp._models.wavelet.basis import Basis
from sklgp._models.wavelet.filters import cascade, scaling_filter
from sklgp._models.wavelet.pilot import pilot_sides, variogram_loss
from sklgp._models.wavelet.prior import Prior
from sklgp._models.wavelet.replicates import SharedErrors
from sklgp._models.wavelet.sums import Batch, sum_energies, sum_rows
from sklgp._solvers.features import TREND_VARIANCE
from sklgp._utils.parallel import Runner

# The wavelet, the sides of a term's box, the number of terms and of levels.
LAYOUTS = {
    "line": ("db4", [1.0], 1, 4),
    "plane": ("sym5", [1.0, 0.4], 1, 2),
    "haar": ("haar", [0.7, 1.0], 1, 3),
    "cube": ("db2", [1.0, 0.5, 0.8], 1, 2),
    "sum": ("db4", [1.0], 4, 2),
}


@functools.cache
def reference_functions(name):
    """Return the scaling function and the wavelet, as functions."""
    if name == "haar":
        return (
            lambda t: 1.0 * ((t >= 0) & (t < 1)),
            lambda t: np.sign(0.5 - t) * ((t >= 0) & (t < 1)),
        )
    values = cascade(scaling_filter(name))
    grid = np.arange(values.shape[1]) / 4096
    return [functools.partial(np.interp, xp=grid, fp=row, left=0, right=0) for row in values]


def dense_features(name, basis, points):
    """Return every feature at every point, and each one's level."""
    functions, length, columns, levels = reference_functions(name), len(basis.taps) - 1, [], []
    for level, term in itertools.product(range(basis.n_levels), range(basis.n_terms)):
        product, step = np.ones((len(points), 1)), 0.5 ** (level + 1)
        for axis, (extent, shift) in enumerate(zip(basis.extents, basis.shift, strict=True)):
            t = (points[:, term * len(basis.extents) + axis] + shift / 2) / step
            moves = range(int(shift / 2 / step) - length + 1, int((extent + shift / 2) / step) + 1)
            along = np.column_stack([f(t - move) for move in moves for f in functions])
            product = (product[:, :, None] * along[:, None]).reshape(len(points), -1)
        columns.append(product)
        levels += [level] * product.shape[1]
    return np.hstack(columns), np.array(levels)


def setting(layout, n_rows=70):
    name, extents, n_terms, n_levels = LAYOUTS[layout]
    rng, sides = np.random.default_rng(0), np.tile(extents, n_terms)
    shift = rng.random(len(extents))
    basis = Basis(scaling_filter(name), np.array(extents), n_terms, n_levels, shift)
    return name, basis, rng.random((n_rows, len(sides))) * sides, rng


@pytest.mark.parametrize("name", ["db3", "db4", "db7", "db38", "sym4", "sym11"])
def test_tables_match_pywavelets(name):
    taps, wavelet = scaling_filter(name), pywt.Wavelet(name)
    assert_allclose(taps, np.sqrt(2) * np.array(wavelet.rec_lo), rtol=1e-14)
    # PyWavelets' cascade converges to the functions slowly, and moved by a few of its steps.
    *theirs, grid = wavelet.wavefun(15)
    lag = (np.arange(len(taps)) @ taps / 2 - 1) / 2**15
    for ours, values in zip(cascade(taps), theirs, strict=True):
        expected = np.interp(np.arange(len(ours)) / 4096, grid + lag, values)
        assert_allclose(ours, expected, atol=5e-4 if name == "db3" else 2e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_native_features(layout, instruction_set):
    name, basis, points, rng = setting(layout, 500 if layout == "line" else 40)
    points[:10] += rng.normal(0, 1.5, points[:10].shape)
    points[10], points[11] = 0, np.tile(basis.extents, basis.n_terms)
    (dense, levels), weights = dense_features(name, basis, points), rng.random(len(points))
    assert_allclose(
        basis.energies(points, weights), [(dense**2).sum(0), weights @ dense**2], atol=1e-10
    )
    values = rng.standard_normal(basis.size)
    by_level = values * (levels == np.arange(basis.n_levels)[:, None])
    assert_allclose(basis.combine(points, values), by_level @ dense.T, atol=1e-10)
    assert_allclose(basis.combine(points, values, squared=True), by_level @ dense.T**2, atol=1e-10)

    kept = np.flatnonzero(rng.random(basis.size) < 0.4)
    rebuilt = np.zeros((len(points), len(kept) + 1))
    for rows, active, block in basis.blocks(
        points, basis.addresses(kept), points[:, :1], weights, 16
    ):
        rebuilt[np.ix_(rows, active)] = block.T
    assert_allclose(rebuilt, weights[:, None] * np.c_[dense[:, kept], points[:, 0]], atol=1e-11)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_missing_features_complete_a_periodic_variance(layout):
    _, basis, points, rng = setting(layout)
    points *= 0.3
    moved, ones = points + rng.integers(-8, 9, points.shape) / 2, np.ones(basis.size)
    total = basis.combine(moved, ones, squared=True).sum(0) + basis.missing_variance(moved, ones)
    assert_allclose(total, basis.combine(points, ones, squared=True).sum(0), rtol=1e-9)


def make_objective(layout, n_kept):
    name, basis, points, rng = setting(layout)
    sides = np.tile(basis.extents, basis.n_terms)
    prior = Prior(basis, Lattice(0 * sides, sides, (4, 3, 3)[: len(basis.extents)]))
    columns = np.column_stack([rng.standard_normal(70), np.sin(5 * points.sum(axis=1))])
    precisions = rng.uniform(5, 50, 70)
    parameters = np.append(prior.mode, 0) + rng.normal(0, 0.5, len(prior.mode) + 1)
    batches = [Batch(points[i], columns[i], precisions[i]) for i in np.split(np.arange(70), 2)]
    energies = sum_energies(basis, batches, Runner())
    kept = energies.best_features(prior.variances(prior.mode), n_kept)
    sums = sum_rows(basis, batches, energies, kept, Runner())
    dense = dense_features(name, basis, points)
    return NegativeBound(prior, sums, -3.0), parameters, dense, columns, precisions


@pytest.mark.parametrize("n_kept", [25, 400])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_bound_equals_its_dense_form_and_is_a_bound(layout, n_kept):
    objective, parameters, (dense, levels), columns, precisions = make_objective(layout, n_kept)
    variances, solution = objective.solution(parameters)
    kept = objective.sums.kept
    noise = np.exp(parameters[-1]) / precisions
    covariate, y = columns.T
    trend = TREND_VARIANCE * np.outer(covariate, covariate)
    tail = dense**2 @ (variances * (levels == levels.max())) / 3
    full = dense * variances @ dense.T + np.diag(tail) + trend
    low_rank = dense[:, kept] * variances[kept] @ dense[:, kept].T + trend
    expected = multivariate_normal(cov=low_rank + np.diag(noise)).logpdf(y)
    expected -= (np.diag(full - low_rank) / noise).sum() / 2
    assert_allclose(solution.bound, expected, rtol=1e-7)
    assert solution.bound < multivariate_normal(cov=full + np.diag(noise)).logpdf(y)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradient_of_the_bound(layout):
    objective, parameters, *_ = make_objective(layout, 40)
    objective = objective.penalised()
    numeric = central_differences(lambda point: objective(point, eval_gradient=False), parameters)
    assert_allclose(objective(parameters)[1], numeric, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sparse_readers_change_nothing(layout, monkeypatch):
    objective, parameters, *_ = make_objective(layout, 40)
    expected = np.append(*objective(parameters))
    monkeypatch.setattr(prior_module, "_MOST_DENSE", 0)
    assert_allclose(np.append(*make_objective(layout, 40)[0](parameters)), expected, atol=1e-8)


def test_decorrelated_replicates_have_the_density_of_a_common_error():
    rng = np.random.default_rng(0)
    sites = rng.integers(0, 9, 25)
    noise, known, y = rng.random(9)[sites], rng.random(25), rng.standard_normal(25)
    features = rng.standard_normal((9, 3))[sites]
    replicates = SharedErrors(sites, known, noise, 0.7)
    columns, precisions = replicates.decorrelate(y[:, None])
    errors = np.diag(known + 0.3 * noise) + 0.7 * noise * (sites[:, None] == sites)
    ours = multivariate_normal(cov=features @ features.T + np.diag(1 / precisions))
    expected = multivariate_normal(cov=features @ features.T + errors).logpdf(y)
    assert_allclose(ours.logpdf(columns[:, 0]) + replicates.log_jacobian(), expected)


def test_the_pilot_and_its_gradient():
    rng = np.random.default_rng(0)
    points, logs, parameters = rng.random((2000, 2)), rng.normal(0, 1, 2000), rng.random(4)
    numeric = central_differences(lambda at: variogram_loss(at, points, logs)[0], parameters)
    assert_allclose(variogram_loss(parameters, points, logs)[1], numeric, rtol=1e-6)
    waves = rng.normal(0, 1, (2, 300)) * [[3], [12]]
    values = np.cos(points @ waves + np.arange(300)).sum(axis=1)
    assert_allclose(pilot_sides(points, values), [0.25, 1], rtol=0.45)


def test_the_white_model_is_the_dense_variational_posterior():
    (X, y), (Z, _) = make_data(90, noise=0.1), make_data(150, seed=1)
    y += np.random.default_rng(2).normal(0, 1, 90) * (X[:, 0] > 0.6)
    Z, known = np.clip(Z, X.min(axis=0), X.max(axis=0)), np.linspace(0, 0.01, 90)
    Z[1] = Z[0]
    options = {"n_shifts": 2, "n_inducing": 60, "normalize_y": False, "alpha": 0}
    model = WaveletSVGPRegressor(detail="white", **options).fit(X, y, noise_variance=known)
    posterior = model._posteriors[0]
    noise = known + model.local_estimates(X).noise_level
    assert np.ptp(noise) > 0.1

    bounds, means, covariances = [], [], []
    for grid in posterior.grids:
        dense, levels = dense_features("db4", grid.basis, posterior.frame(np.vstack([X, Z])))
        variances, kept = posterior.unit**2 * grid.variances, grid.kept
        low_rank = dense[:, kept] * variances[kept] @ dense[:, kept].T
        tail = np.sqrt(dense**2 @ (variances * (levels == levels.max())) / 3)
        is_same = (np.vstack([X, Z])[:, None] == np.vstack([X, Z])).all(axis=2)
        full = dense * variances @ dense.T + np.outer(tail, tail) * is_same
        system = low_rank[:90, :90] + np.diag(noise)
        trace = (np.diag(full - low_rank)[:90] / noise).sum()
        bounds.append(multivariate_normal(cov=system).logpdf(y) - trace / 2)
        weights = np.linalg.solve(system, low_rank[:90, 90:])
        means.append(y @ weights)
        covariances.append(full[90:, 90:] - low_rank[90:, :90] @ weights)

    mean, covariance = model.predict(Z, return_cov=True, include_noise=False)
    assert_allclose(model.elbo_, np.mean(bounds), rtol=1e-8)
    assert_allclose(mean, np.mean(means, axis=0), atol=1e-8)
    expected = np.mean(covariances, axis=0) + np.cov(np.transpose(means), bias=True)
    assert_allclose(covariance, expected, atol=1e-8)
