"""`predict_gradient` against finite differences of `predict`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

from common import KERNELS, central_differences, make_data, random_field
from sklgp import KrigingRegressor, LocalApproxGPRegressor

X, y = make_data(300, 3)
Z = make_data(12, 3, seed=1)[0] * 1.2 - 0.1
SMOOTH = 1.0 * RBF([0.3, 0.8, 2]) + WhiteKernel(0.003)
COUNTS = np.random.default_rng(0).poisson(np.exp(y))


def check(model, queries, step=1e-6, tolerance=1e-4):
    moves = central_differences(lambda shift: model.predict(queries + shift), 0 * queries[0], step)
    found = model.predict_gradient(queries)
    assert_allclose(found, moves.swapaxes(0, 1), atol=tolerance * np.abs(moves).max())


@pytest.mark.parametrize("name", KERNELS)
def test_any_kernel_and_a_trend(name):
    model = KrigingRegressor(KERNELS[name], optimizer=None, trend="quadratic")
    check(model.fit(X[:80], np.column_stack([y, X[:, 2]])[:80]), Z)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "tiles", "n_neighbors": 30},
        {"method": "nn", "n_neighbors": 20, "trend": "linear"},
        {
            "method": "alc",
            "n_neighbors": 20,
            "spatial_features": [2, 0],
            "kernel": RBF(0.3) + WhiteKernel(0.1),
        },
        {"local_fit": "both", "n_neighbors": 30},
        {},
    ],
    ids=str,
)
def test_each_design(options):
    check(LocalApproxGPRegressor(SMOOTH, optimizer=None).set_params(**options).fit(X, y), Z)


@pytest.mark.parametrize("method", ["auto", "tiles", "alc"])
def test_a_blend_whose_weights_change_with_the_gap(method):
    rng = np.random.default_rng(3)
    rows = rng.random((300, 2))
    values = random_field(rows, rng, 0.3, 0.5) + random_field(rows, rng, 0.05, 2.5) * rows[:, 0]
    model = LocalApproxGPRegressor(method=method).fit(rows, values)
    (learned,) = model._learned
    shares = np.linspace(0.1, 0.9, len(learned.calibration.weights))
    learned = learned._replace(
        kernels=[learned.kernels[0], Matern(0.1, nu=0.5) + WhiteKernel(0.01)],
        calibration=replace(learned.calibration, weights=np.column_stack([shares, 1 - shares])),
    )
    model._posteriors = [model._condition(model._data, learned, model._runner)]
    check(model, rng.uniform(-0.3, 1.3, (40, 2)), step=1e-7)


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"warp": True}, np.exp(y)),
        ({"bounds": (0, None)}, np.maximum(y, 0)),
        ({"likelihood": "poisson"}, COUNTS),
    ],
    ids=["warp", "censored", "counts"],
)
@pytest.mark.parametrize("n_rows", [15, 80])
def test_the_observation_model_and_few_rows(options, values, n_rows):
    model = KrigingRegressor(**options).fit(X[:n_rows], values[:n_rows])
    check(model, Z, step=1e-5, tolerance=1e-3)
    assert (model.predict_gradient(Z, return_std=True)[1] > 0).all()


def test_degrees_on_the_globe():
    rows = X * [300, 140, 1] - [150, 70, 0]
    model = KrigingRegressor(coordinates="lonlat", spatial_features=[0, 1], warp=None)
    check(model.fit(rows[:80], y[:80] + X[:80, 2]), rows[-10:])


@pytest.mark.parametrize("kind", [KrigingRegressor, LocalApproxGPRegressor])
def test_the_std_is_that_of_a_difference(kind):
    model = kind(SMOOTH, optimizer=None, trend="linear").fit(X[:100], y[:100])
    std = model.predict_gradient(Z[:1], return_std=True)[1]
    for column, step in enumerate(1e-3 * np.eye(3)):
        ends = Z[0] + [step, -step]
        covariance = model.predict(ends, return_cov=True, include_noise=False)[1]
        assert_allclose(std[0, column], np.sqrt([1, -1] @ covariance @ [1, -1]) / 2e-3, rtol=1e-3)


def test_default_stds_cover_the_true_slopes():
    rows, values = make_data(4000, noise=0.1)
    queries = make_data(200, seed=1)[0]
    gradient, std = LocalApproxGPRegressor().fit(rows, values).predict_gradient(queries, True)
    errors = gradient - np.column_stack([6 * np.cos(6 * queries[:, 0]), np.ones(200)])
    assert np.median(std) < 0.3
    assert np.mean(np.abs(errors) < 2 * std) > 0.85


def test_what_has_no_slope():
    rough = KrigingRegressor(Matern(nu=0.5), optimizer=None).fit(X[:50], y[:50])
    assert np.isinf(rough.predict_gradient(Z, return_std=True)[1]).all()
    frame = pd.DataFrame({"kind": np.where(X[:, 1] > 0.5, "a", "b"), "x": X[:, 0], "fixed": 1.0})
    model = KrigingRegressor().fit(frame[:60], y[:60])
    gradient, std = model.predict_gradient(frame[-5:], return_std=True)
    assert np.isnan(gradient[:, 0]).all() and not gradient[:, 2].any() and np.isinf(std[:, 2]).all()
    moved = [model.predict(frame[-5:].assign(x=X[-5:, 0] + step)) for step in (1e-5, -1e-5)]
    assert_allclose(gradient[:, 1], np.subtract(*moved) / 2e-5, atol=1e-3)
    with pytest.raises(NotFittedError):
        KrigingRegressor().predict_gradient(Z)
