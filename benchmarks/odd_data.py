"""Simulated targets that are not normal, and clean ones that might be taken for wild."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from problems import Split, head


def rain(seed: int) -> Split:
    """Return 200 days at 50 gauges, of which 10 are held out. Two days in three are dry."""
    rng = np.random.default_rng(seed)
    gauges = rng.random((50, 2))
    root = np.linalg.cholesky(np.exp(-cdist(gauges, gauges) / 0.5))
    wetness = 0.8 * rng.normal(size=(200, 1)) + 0.6 * rng.normal(size=(200, 50)) @ root.T
    amounts = 8 * np.maximum(wetness - 0.4, 0) ** 1.5 * rng.gamma(8, 1 / 8, wetness.shape)
    X = np.column_stack([np.repeat(gauges, 200, axis=0), np.tile(np.arange(200), 50)])
    return head(X, amounts.T.ravel().round(1), 8000)


def latent_field(kind: str, n_rows: int, seed: int = 0) -> Split:
    """Return "counts" or "presence" over a Matern 3/2 field of length 0.05, and 5,000 test rows."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows + 5000, 2))
    frequencies = rng.standard_normal((2, 1000)) / (0.05 * np.sqrt(rng.chisquare(3, 1000) / 3))
    f = np.sqrt(2 / 1000) * np.cos(X @ frequencies + rng.uniform(0, 2 * np.pi, 1000)).sum(axis=1)
    y = rng.poisson(np.exp(f)) if kind == "counts" else rng.random(len(f)) < ndtr(f - 0.5)
    return head(X, y.astype(float), n_rows)


def _distance(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each row's distance from a random place, in units of the usual one."""
    return np.linalg.norm(X - rng.uniform(0.2, 0.8, X.shape[1]), axis=1) / np.sqrt(X.shape[1])


SHAPES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "wave": lambda X, rng: np.sin(6 * X[:, 0]) + X[:, -1],
    "peak": lambda X, rng: np.exp(-((_distance(X, rng) / 0.15) ** 2)),
    "narrow peak": lambda X, rng: np.exp(-((_distance(X, rng) / 0.07) ** 2)),
    "peak on a wave": lambda X, rng: np.sin(6 * X[:, 0]) + 10 * np.exp(-_distance(X, rng) / 0.07),
    "jump": lambda X, rng: (X[:, 0] > rng.uniform(0.3, 0.7)) + X[:, -1] ** 2,
    "jump at the edge": lambda X, rng: 5 * (X[:, 0] > 0.9) + np.sin(3 * X[:, -1]),
    "mesa": lambda X, rng: 8 * (_distance(X, rng) < 0.2) + X[:, 0],
    "growth": lambda X, rng: np.exp(6 * X.mean(axis=1)),
    "pole": lambda X, rng: 1 / (0.02 + _distance(X, rng)),
    "ridge": lambda X, rng: 3 * np.exp(-(((X[:, 0] - 0.5) / 0.04) ** 2)) + X[:, -1],
}


def clean(shape: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return 20 to 500 rows of 1 to 3 columns. Half have no noise, and half 1 to 30% of y's std."""
    rng = np.random.default_rng([seed, list(SHAPES).index(shape)])
    X = rng.random((int(20 * 25 ** rng.random()), rng.integers(1, 4)))
    f = SHAPES[shape](X, rng)
    return X, f + seed % 2 * 0.01 * 30 ** rng.random() * f.std() * rng.standard_normal(len(X))
