"""Data with stations, seasons, tracks and several targets."""

import numpy as np

from common import random_field, truth


def stations(n_stations=14, n_days=30, seed=0, slope_std=0.0, site_std=0.4):
    """Return rows of (east, north, day, height), their values, and each one's station."""
    rng = np.random.default_rng(seed)
    places = rng.random((n_stations, 3))
    station, day = np.divmod(np.arange(n_stations * n_days), n_days)
    X = np.column_stack([places[station, :2], day, places[station, 2]])
    slopes = 2 + slope_std * rng.standard_normal(n_days)
    y = rng.standard_normal(n_days)[day] + site_std * rng.standard_normal(n_stations)[station]
    return X, y + slopes[day] * X[:, 3] + rng.normal(0, 0.15, len(y)), station


def seasons(n_rows=240, period=12.0, seed=0):
    """Return times, and a trend with a cycle of two harmonics: without noise and with."""
    t = np.arange(n_rows, dtype=float)
    angles = 2 * np.pi * t / period
    f = 0.01 * t + 2 * np.sin(angles) + 0.7 * np.cos(2 * angles)
    return t[:, None], f, f + np.random.default_rng(seed).normal(0, 0.3, n_rows)


def tracks(seed=0, n_tracks=8, n_rows=300):
    """Return rows along crossing lines, each with an offset of its own, and each one's line."""
    rng = np.random.default_rng(seed)
    along = np.linspace(0, 1, n_rows)
    ends = rng.random((n_tracks, 2))
    lines = [np.column_stack([along, a + (b - a) * along]) for a, b in ends]
    X = np.vstack([line[:, :: (-1) ** number] for number, line in enumerate(lines)])
    line = np.arange(len(X)) // n_rows
    return X, truth(X) + rng.normal(0, 0.1, n_tracks)[line] + rng.normal(0, 0.05, len(X)), line


def two_fields(n_rows=200, correlation=0.95, seed=0, noise=0.05):
    """Return points, and two noisy fields of that correlation."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 2))
    first, other = (random_field(X, rng, 0.15, 1.5) for _ in range(2))
    second = correlation * first + np.sqrt(1 - correlation**2) * other
    return X, np.column_stack([first, 5 + 3 * second]) + rng.normal(0, noise, (n_rows, 2))


def curves(n_runs=70, n_times=30, seed=0, noise=0.0):
    """Return a simulator's settings, and a curve for each run."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_runs, 2))
    t = np.linspace(0, 1, n_times)
    Y = (1 + X[:, :1]) * np.sin(3 * t + 2 * X[:, 1:]) + X[:, :1] * t
    return X, Y + noise * rng.standard_normal(Y.shape)
