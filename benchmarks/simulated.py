"""Kinds of simulated data. Each is a Gaussian process, so its best prediction is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg
from sklearn.gaussian_process.kernels import (
    RBF,
    DotProduct,
    ExpSineSquared,
    Matern,
    RationalQuadratic,
)

Design = Callable[[np.random.Generator, int, int], np.ndarray]
N_NEW = 200


def uniform(rng: np.random.Generator, n_rows: int, n_columns: int) -> np.ndarray:
    """Return rows of the unit cube."""
    return rng.random((n_rows, n_columns))


def clusters(rng: np.random.Generator, n_rows: int, n_columns: int) -> np.ndarray:
    """Return rows about fifteen centres."""
    centres = rng.random((15, n_columns))
    return centres[rng.integers(15, size=n_rows)] + rng.normal(0, 0.03, (n_rows, n_columns))


def lines(rng: np.random.Generator, n_rows: int, _: int) -> np.ndarray:
    """Return rows along eight parallel survey lines."""
    return np.column_stack([rng.integers(8, size=n_rows) / 7, rng.random(n_rows)])


def stations(rng: np.random.Generator, n_rows: int, n_columns: int) -> np.ndarray:
    """Return ten readings at each station."""
    return np.repeat(rng.random((n_rows // 10, n_columns)), 10, axis=0)


def skewed(rng: np.random.Generator, n_rows: int, n_columns: int) -> np.ndarray:
    """Return rows whose columns have long tails."""
    return rng.lognormal(-1.5, 0.8, (n_rows, n_columns))


def lattice(_: np.random.Generator, n_rows: int, __: int) -> np.ndarray:
    """Return a square grid."""
    ticks = np.linspace(0, 1, round(n_rows**0.5))
    return np.dstack(np.meshgrid(ticks, ticks)).reshape(-1, 2)


class Sample(NamedTuple):
    """Training rows, then new rows with their function, measurements and best prediction."""

    X: np.ndarray
    y: np.ndarray
    X_new: np.ndarray
    f_new: np.ndarray
    y_new: np.ndarray
    best: np.ndarray


class Kind(NamedTuple):
    """A covariance, the noise's std, and where rows lie. New rows are uniform unless stated."""

    n_rows: int
    n_columns: int
    covariance: Callable[[np.ndarray], np.ndarray]
    noise: float | Callable[[np.ndarray], np.ndarray]
    design: Design = uniform
    new_design: Design = uniform

    def draw(self, seed: int) -> Sample:
        """Simulate one data set."""
        rng = np.random.default_rng(seed)
        X = self.design(rng, self.n_rows, self.n_columns)
        rows = np.vstack([X, self.new_design(rng, N_NEW, self.n_columns)])
        covariance = self.covariance(rows) + 1e-10 * np.eye(len(rows))
        f = linalg.cholesky(covariance, lower=True) @ rng.standard_normal(len(rows))
        std = self.noise(rows) if callable(self.noise) else np.full(len(rows), self.noise)
        y = f + std * rng.standard_normal(len(rows))
        old = slice(len(X))
        new = slice(len(X), None)
        system = covariance[old, old] + np.diag(std[old] ** 2)
        best = covariance[new, old] @ np.linalg.solve(system, y[old])
        return Sample(X, y[old], rows[new], f[new], y[new], best)


def _growing(X: np.ndarray) -> np.ndarray:
    amplitude = np.exp(2 * X[:, 0] - 1)
    return amplitude[:, None] * Matern(0.2, nu=1.5)(X) * amplitude


def _walk(X: np.ndarray) -> np.ndarray:
    return np.minimum(X, X.T)


def _slanted(X: np.ndarray) -> np.ndarray:
    return Matern([0.12, 0.9], nu=2.5)(X @ np.array([[0.8, -0.6], [0.6, 0.8]]))


def _two_sides(X: np.ndarray) -> np.ndarray:
    side = X @ [1, 0.5] > 0.7
    return Matern(0.5, nu=2.5)(X) * (side[:, None] == side)


# The defaults were developed with these in view.
SEEN = {
    "8 rows of a curve": Kind(8, 1, Matern(0.25, nu=2.5), 0.2),
    "30 rows of a curve": Kind(30, 1, RBF(0.15), 0.2),
    "smooth surface": Kind(100, 2, RBF(0.3), 0.1),
    "nearly exact": Kind(60, 2, Matern(0.6, nu=2.5), 0.001),
    "rough map": Kind(300, 2, Matern(0.2, nu=0.5), 0.2),
    "heavy noise": Kind(500, 2, Matern(0.3, nu=1.5), 2.0),
    "idle columns": Kind(120, 6, Matern([0.5, 0.8, 1e3, 1e3, 1e3, 1e3], nu=2.5), 0.1),
    "clusters": Kind(300, 2, Matern(0.2, nu=1.5), 0.1, clusters),
    "survey lines": Kind(500, 2, Matern(0.2, nu=1.5), 0.05, lines),
    "15 stations": Kind(150, 2, Matern(0.4, nu=1.5), 0.3, stations),
    "growing amplitude": Kind(400, 2, _growing, 0.1),
    "rough, uneven noise": Kind(400, 2, Matern(0.3, nu=0.5), lambda X: 0.05 + 0.6 * X[:, 1] ** 2),
}
UNSEEN = {
    "12 rows of a surface": Kind(12, 2, Matern(0.7, nu=1.5), 0.1),
    "40 rows of a cube": Kind(40, 3, RationalQuadratic(0.6, 1.0), 0.15),
    "weak signal": Kind(150, 1, RBF(0.3), 3.0),
    "two scales": Kind(700, 2, 0.3 * RBF(0.04) + Matern(0.6, nu=2.5), 0.15),
    "cycle and drift": Kind(400, 1, ExpSineSquared(1.5, 0.04) + RBF(0.5), 0.25),
    "random walk": Kind(250, 1, _walk, 0.05),
    "slanted ridges": Kind(250, 2, _slanted, 0.1),
    "slanted jump": Kind(350, 2, _two_sides, 0.1),
    "nearly linear table": Kind(90, 12, DotProduct(0.1) + 0.2 * RBF(2.0), 0.4),
    "skewed columns": Kind(200, 3, Matern([0.4, 0.6, 1.5], nu=2.5), 0.2, skewed, skewed),
    "lattice": Kind(144, 2, Matern(0.25, nu=1.0), 0.1, lattice),
    "large map": Kind(1500, 2, Matern(0.1, nu=0.8), 0.4),
}
