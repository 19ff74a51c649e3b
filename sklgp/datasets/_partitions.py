"""Synthetic data with parts that boxes describe badly: fronts, mingled groups and local detail."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from sklgp._core.typing import Floats, Indices, Seed
from sklgp._utils.validation import check_count, check_option, make_generator

from ._generators import MAX_SAMPLES, uniform_rows, with_noise

# Each group's centre, and then its intercept, slope and noise std.
_GROUP_CENTERS = np.array([[0, 0], [1.5, 0], [0, 1.5], [1.5, 1.5]])
_GROUP_LINES = np.array([[0, 1, 0.2], [3, -1, 0.3], [-3, 0, 0.5], [6, 2, 0.2]])
_GROUP_SPREAD = 0.5


def make_front(
    n_samples: int = 500,
    *,
    shape: str = "disc",
    noise: float = 0.05,
    X: ArrayLike | None = None,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate a wavy plateau above a gentle surface, with a jump of about 2 between them.

    Parameters
    ----------
    n_samples : int, default=500
        The number of rows, drawn uniformly from the unit square.
    shape : {"disc", "slant"}, default="disc"
        The plateau lies within 0.3 of the middle, or above the line x1 = 0.2 + 0.6 x0.
    noise : float, default=0.05
        The standard deviation of the normal noise on y.
    X : array-like of shape (n_samples, 2), default=None
        Rows to use in place of random ones.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the rows and the noise.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The inputs.
    y : ndarray of shape (n_samples,)
        The outputs.
    """
    check_option("shape", shape, ("disc", "slant"))
    rng = make_generator(random_state)
    rows = uniform_rows(X, n_samples, 2, (0, 1), rng)
    east, north = rows.T
    is_high = (
        np.hypot(east - 0.5, north - 0.5) < 0.3 if shape == "disc" else north > 0.2 + 0.6 * east
    )
    plateau = 2 + 0.5 * np.sin(10 * east) * np.cos(8 * north)
    return rows, with_noise(
        np.where(is_high, plateau, 0.5 * np.sin(3 * east + 2 * north)), noise, rng
    )


def make_ripples(
    n_samples: int = 100_000,
    *,
    noise: float = 0.5,
    X: ArrayLike | None = None,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate a smooth surface, with fine ripples that fade in where x0 > 0.6 and x1 > 0.5.

    Parameters
    ----------
    n_samples : int, default=100_000
        The number of rows, drawn uniformly from the unit square.
    noise : float, default=0.5
        The standard deviation of the normal noise on y.
    X : array-like of shape (n_samples, 2), default=None
        Rows to use in place of random ones.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the rows and the noise.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The inputs.
    y : ndarray of shape (n_samples,)
        The outputs.
    """
    rng = make_generator(random_state)
    rows = uniform_rows(X, n_samples, 2, (0, 1), rng)
    east, north = rows.T
    window = expit(60 * (east - 0.6)) * expit(60 * (north - 0.5))
    y = np.sin(4 * east) * np.cos(3 * north) + window * np.sin(40 * east) * np.sin(40 * north)
    return rows, with_noise(y, noise, rng)


def make_overlapping_groups(
    n_samples: int = 600, *, random_state: Seed = None
) -> tuple[Floats, Floats, Indices]:
    """Generate four clouds of places that mingle, each with its own line in a covariate.

    The intercepts are 0, 3, -3 and 6, the slopes 1, -1, 0 and 2, and the standard deviations of the
    noise 0.2, 0.3, 0.5 and 0.2.

    Parameters
    ----------
    n_samples : int, default=600
        The number of rows.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the rows and the noise.

    Returns
    -------
    X : ndarray of shape (n_samples, 3)
        Two coordinates, and then the covariate.
    y : ndarray of shape (n_samples,)
        The outputs.
    groups : ndarray of shape (n_samples,)
        The cloud that each row comes from.
    """
    check_count("n_samples", n_samples, 1, most=MAX_SAMPLES)
    rng = make_generator(random_state)
    groups = rng.integers(len(_GROUP_CENTERS), size=n_samples)
    places = _GROUP_CENTERS[groups] + _GROUP_SPREAD * rng.standard_normal((n_samples, 2))
    covariate = rng.standard_normal(n_samples)
    intercept, slope, noise = _GROUP_LINES[groups].T
    y = intercept + slope * covariate + noise * rng.standard_normal(n_samples)
    return np.column_stack([places, covariate]), y, groups
