"""The tools, on models inside scikit-learn's wrappers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, QuantileTransformer, StandardScaler

from common import make_data
from sklgp import KrigingRegressor, design, metrics
from sklgp.inspection import main_effects

(X, y), (Z, z) = make_data(40, noise=0.3), make_data(10, noise=0.3, seed=1)
KERNEL = Matern(0.5) + WhiteKernel(0.09)
SCORERS = [metrics.neg_crps_scorer, metrics.log_density_scorer, metrics.neg_interval_score_scorer]


def transformed(kind=KrigingRegressor, **options):
    return TransformedTargetRegressor(kind(KERNEL, optimizer=None), **options)


def crps_of_draws(draws, values):
    ordered, n_draws = np.sort(draws), draws.shape[1]
    half_spread = ordered @ (2 * np.arange(n_draws) + 1 - n_draws) / n_draws**2
    return np.mean(np.abs(draws - values[:, None]).mean(axis=1) - half_spread)


def even_draws(model):
    mean, std = model.regressor_.predict(Z, return_std=True)
    return mean[:, None] + std[:, None] * stats.norm.ppf((np.arange(5000) + 0.5) / 5000)


@pytest.mark.parametrize("kind", [KrigingRegressor, GaussianProcessRegressor])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_log_transform_is_scored_as_lognormal(kind, sign):
    model = transformed(
        kind, func=lambda v: sign * np.log(v), inverse_func=lambda v: np.exp(sign * v)
    )
    model, values = model.fit(X, np.exp(y)), np.exp(z)
    mean, std = model.regressor_.predict(Z, return_std=True)
    law = stats.lognorm(std, scale=np.exp(sign * mean))
    lower, upper = law.interval(0.95)
    misses = np.maximum(lower - values, 0) + np.maximum(values - upper, 0)
    crps, density, interval = (scorer(model, Z, values) for scorer in SCORERS)
    assert_allclose(-crps, crps_of_draws(np.exp(sign * even_draws(model)), values), rtol=3e-3)
    assert_allclose(density, law.logpdf(values).mean(), rtol=1e-6)
    assert_allclose(-interval, np.mean(upper - lower + 40 * misses))


def test_quantiles_that_no_y_maps_to_stop_at_the_edge():
    counts, values = np.maximum(y, 0) ** 2, np.maximum(z, 0) ** 2
    root = transformed(func=np.sqrt, inverse_func=np.square).fit(X, counts)
    expected = crps_of_draws(np.maximum(even_draws(root), 0) ** 2, values)
    assert_allclose(-metrics.neg_crps_scorer(root, Z, values), expected, rtol=0.01)

    power = transformed(transformer=PowerTransformer("box-cox", standardize=False))
    power.fit(X, y - y.min() + 0.05)
    (exponent,) = power.transformer_.lambdas_
    bases = 1 + exponent * even_draws(power)
    assert exponent > 0 and bases.min() < 0
    expected = crps_of_draws(np.maximum(bases, 0) ** (1 / exponent), values)
    assert_allclose(-metrics.neg_crps_scorer(power, Z, values), expected, rtol=0.01)

    model = transformed(transformer=QuantileTransformer(n_quantiles=20)).fit(X, y.round())
    ends = np.ravel(model.regressor_.predict_interval(Z))[:, None]
    lower, upper = model.transformer_.inverse_transform(ends).reshape(2, -1)
    misses = np.maximum(lower - z, 0) + np.maximum(z - upper, 0)
    assert_allclose(-SCORERS[2](model, Z, z), np.mean(upper - lower + 40 * misses))
    with pytest.raises(ValueError, match="no density"):
        metrics.log_density_scorer(model, Z, z + 9)


def test_nested_wrappers_with_a_linear_transform_change_only_the_units():
    both, values = np.c_[y, 1e3 * y + 5], np.c_[z, 1e3 * z + 5]
    frame, queries = (pd.DataFrame(rows, columns=["a", "b"]) for rows in (X, Z))
    bare = KrigingRegressor(KERNEL, optimizer=None, normalize_y=True).fit(frame, both)
    inner = make_pipeline("passthrough", KrigingRegressor(KERNEL, optimizer=None))
    scaled = TransformedTargetRegressor(inner, transformer=StandardScaler())
    search = GridSearchCV(scaled, {"check_inverse": [True]}, cv=2, scoring=SCORERS[0])
    with pytest.raises(NotFittedError):
        design.expected_improvement(search, queries)
    model = FrozenEstimator(search.fit(frame, both))

    for scorer in SCORERS:
        assert_allclose(scorer(model, queries, values), scorer(bare, queries, values))
    gains = [design.expected_improvement(one, queries, 800, target=1) for one in (model, bare)]
    assert_allclose(gains[0] * both[:, 1].std(), gains[1])
    effects = [
        main_effects(one, [(0, 1)] * 2, 0, grid_resolution=2, target=1) for one in (model, bare)
    ]
    assert_allclose(effects[0].upper, effects[1].upper)


def test_any_model_with_a_std_is_scored_as_normal():
    model = BayesianRidge().fit(X, y)
    mean, std = model.predict(Z, return_std=True)
    assert_allclose(-metrics.neg_crps_scorer(model, Z, z), metrics.crps(z, mean, std))
    assert_allclose(design.predictive_variance(model, Z), std**2)
    with pytest.raises(ValueError, match="sklgp estimator"):
        design.predictive_variance(model, Z, include_noise=False)


@pytest.mark.parametrize("scorer", SCORERS)
def test_what_cannot_be_scored_is_refused(scorer):
    with pytest.raises(ValueError, match="return_std"):
        scorer(Ridge().fit(X, y), Z, z)
    mixed = transformed(transformer=PCA()).fit(X, np.c_[y, y**2])
    with pytest.raises(ValueError, match="each target on its own"):
        scorer(mixed, Z, np.c_[z, z**2])
