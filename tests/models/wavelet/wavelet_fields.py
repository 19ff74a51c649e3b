"""Test functions that are rough in different ways, and scores of a model on them."""

import numpy as np

from common import make_data, truth
from sklgp import metrics


def doppler(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.random(n_rows)
    y = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
    return x[:, None], y + rng.normal(0, 0.05, n_rows)


def rippled_field(X, frequency=40):
    """Return a smooth field, with fine ripples near the origin."""
    frequencies = np.random.default_rng(0).normal(0, frequency, (X.shape[1], 50))
    envelope = np.exp(-((X - 0.2) ** 2).sum(axis=1) / 0.06)
    return truth(X) + envelope * np.cos(X @ frequencies + np.arange(50)).sum(axis=1) / 5


def ripples(n_rows, seed, n_columns=2, frequency=40):
    X, y = make_data(n_rows, n_columns, 0.02, seed)
    return X, y - truth(X) + rippled_field(X, frequency)


def rough(X):
    """Return a field of unit variance whose covariance is exponential."""
    rng = np.random.default_rng(0)
    frequencies = rng.normal(0, 5, (2, 200)) / np.abs(rng.standard_normal(200))
    return np.cos(X[:, :2] @ frequencies + rng.uniform(0, 2 * np.pi, 200)).sum(axis=1) / 10


def waves(X, frequency):
    """Return a smooth field of unit variance. The frequency may differ between the two columns."""
    frequencies = np.random.default_rng(0).normal(0, 1, (2, 100)) * np.reshape(frequency, (-1, 1))
    return np.cos(X[:, :2] @ frequencies + np.arange(100)).sum(axis=1) / 7


def nearly_additive(X):
    """Return a kink, a chirp and a step in three columns, and an interaction of two more."""
    own_effects = np.abs(3 * X[:, 0] - 1) + np.sin(2 / (X[:, 1] + 0.15)) + (X[:, 2] > 0.4)
    return own_effects + 2 * (X[:, 3] - 0.5) * np.sin(4 * X[:, 4])


def coverage(model, X, y):
    return metrics.interval_coverage(y, *model.predict(X, return_std=True))


def loss(model, X, y):
    return -model.log_predictive_density(X, y).mean()
