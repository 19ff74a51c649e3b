"""Synthetic data for examples and experiments."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel, Matern

from sklgp._core.typing import Floats, Seed
from sklgp._models.kriging.estimator import KrigingRegressor
from sklgp._utils.validation import as_floats, check_count, check_output_size, make_generator

# A column of this many rows takes 800 MB, and a formula needs several at once.
MAX_SAMPLES = 100_000_000
# A random field costs more, as each row is drawn given its neighbours.
_MAX_FIELD_SAMPLES = 10_000_000
# One row then takes 8 MB.
_MAX_FEATURES = 1_000_000

# The borehole function's inputs, in the order of the columns. Units are metres and years.
_BOREHOLE_RANGES = {
    "radius": (0.05, 0.15),
    "radius_of_influence": (100.0, 50000.0),
    "upper_transmissivity": (63070.0, 115600.0),
    "upper_head": (990.0, 1110.0),
    "lower_transmissivity": (63.1, 116.0),
    "lower_head": (700.0, 820.0),
    "length": (1120.0, 1680.0),
    "conductivity": (9855.0, 12045.0),
}


def uniform_rows(
    X: ArrayLike | None,
    n_samples: int,
    n_features: int,
    limits: tuple[float, float],
    rng: np.random.Generator,
) -> Floats:
    """Return the caller's rows, or uniform ones between the limits."""
    if X is None:
        check_count("n_samples", n_samples, 1, most=MAX_SAMPLES)
        check_output_size("X", int(n_samples) * int(n_features), "Lower n_samples.")
        return rng.uniform(*limits, (n_samples, n_features))
    rows = as_floats("X", X)
    if rows.ndim != 2 or rows.shape[1] != n_features:
        raise ValueError(f"X must have shape (n_samples, {n_features}), got {rows.shape}.")
    return rows


def with_noise(y: Floats, noise: float, rng: np.random.Generator) -> Floats:
    """Add normal noise of this standard deviation."""
    if as_floats("noise", noise).ndim or noise < 0:
        raise ValueError(f"noise must be a standard deviation, got {noise!r}.")
    return y + noise * rng.standard_normal(len(y))


def make_sine_then_linear(
    n_samples: int = 100,
    *,
    noise: float = 0.1,
    X: ArrayLike | None = None,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate two waves up to x = 9.6 and a straight line after it, as in Gramacy (2007).

    Parameters
    ----------
    n_samples : int, default=100
        The number of rows, drawn uniformly from 0 to 20.
    noise : float, default=0.1
        The standard deviation of the normal noise on y.
    X : array-like of shape (n_samples, 1), default=None
        Rows to use in place of random ones.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the rows and the noise.

    Returns
    -------
    X : ndarray of shape (n_samples, 1)
        The inputs.
    y : ndarray of shape (n_samples,)
        The outputs.
    """
    rng = make_generator(random_state)
    rows = uniform_rows(X, n_samples, 1, (0, 20), rng)
    x = rows[:, 0]
    y = np.where(x <= 9.6, np.sin(np.pi * x / 5) + np.cos(4 * np.pi * x / 5) / 5, x / 10 - 1)
    return rows, with_noise(y, noise, rng)


def make_exp2d(
    n_samples: int = 200,
    *,
    noise: float = 0.001,
    X: ArrayLike | None = None,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate ``x0 * exp(-x0**2 - x1**2)``, which is flat outside one quadrant.

    Parameters
    ----------
    n_samples : int, default=200
        The number of rows, drawn uniformly from -2 to 6 in both columns.
    noise : float, default=0.001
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
    rows = uniform_rows(X, n_samples, 2, (-2, 6), rng)
    y = rows[:, 0] * np.exp(-(rows**2).sum(axis=1))
    return rows, with_noise(y, noise, rng)


def make_blocks(
    n_samples: int = 500,
    *,
    noise: float = 0.1,
    X: ArrayLike | None = None,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate four rectangles with jumps between them: two slopes, a wave and a plateau.

    The cuts are at x0 = 0.4, then at x1 = 0.6 on the left and x1 = 0.3 on the right.

    Parameters
    ----------
    n_samples : int, default=500
        The number of rows, drawn uniformly from the unit square.
    noise : float, default=0.1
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
    left = np.where(north <= 0.6, 2 * east + north, 3 + np.sin(20 * east) * np.cos(8 * north))
    right = np.where(north <= 0.3, -2, 2 - 2 * east + north)
    y = np.where(east <= 0.4, left, right)
    return rows, with_noise(y, noise, rng)


def make_borehole(
    n_samples: int = 1000,
    *,
    noise: float = 0.0,
    X: ArrayLike | None = None,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate the flow of water through a borehole, in cubic metres a year.

    The columns map linearly to the borehole's radius, the radius of influence, the upper
    aquifer's transmissivity and head, the lower one's, the borehole's length and its conductivity.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows, drawn uniformly from the unit cube.
    noise : float, default=0.0
        The standard deviation of the normal noise on y.
    X : array-like of shape (n_samples, 8), default=None
        Rows of the unit cube to use in place of random ones.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the rows and the noise.

    Returns
    -------
    X : ndarray of shape (n_samples, 8)
        The inputs.
    y : ndarray of shape (n_samples,)
        The outputs.
    """
    rng = make_generator(random_state)
    rows = uniform_rows(X, n_samples, 8, (0, 1), rng)
    if ((rows < 0) | (rows > 1)).any():
        raise ValueError("X must lie in the unit cube, which is mapped to the physical ranges.")
    low, high = np.array(list(_BOREHOLE_RANGES.values())).T
    physical = low + rows * (high - low)
    inputs = dict(zip(_BOREHOLE_RANGES, physical.T, strict=True))
    radius = inputs["radius"]
    upper = inputs["upper_transmissivity"]
    lower = inputs["lower_transmissivity"]
    in_aquifers = np.log(inputs["radius_of_influence"] / radius) * (1 + upper / lower)
    in_borehole = 2 * inputs["length"] * upper / (radius**2 * inputs["conductivity"])
    resistance = in_aquifers + in_borehole
    y = 2 * np.pi * upper * (inputs["upper_head"] - inputs["lower_head"]) / resistance
    return rows, with_noise(y, noise, rng)


def make_gaussian_field(
    n_samples: int = 1000,
    n_features: int = 2,
    *,
    kernel: Kernel | None = None,
    noise: float = 0.0,
    X: ArrayLike | None = None,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate one draw of a zero-mean Gaussian random field.

    It is exact for up to 5,000 rows. Above that each row is drawn given 30 near ones.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows, drawn uniformly from the unit cube. At most 10,000,000.
    n_features : int, default=2
        The number of columns, at most 1,000,000.
    kernel : scikit-learn kernel, default=None
        The field's covariance. None means ``Matern(0.2, nu=1.5)``.
    noise : float, default=0.0
        The standard deviation of the normal noise on y.
    X : array-like of shape (n_samples, n_features), default=None
        Rows to use in place of random ones, with any number of columns.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the rows, the field and the noise.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The inputs.
    y : ndarray of shape (n_samples,)
        The outputs.
    """
    check_count("n_features", n_features, 1, most=_MAX_FEATURES)
    rng = make_generator(random_state)
    if X is None:
        check_count("n_samples", n_samples, 1, most=_MAX_FIELD_SAMPLES)
        rows = uniform_rows(None, n_samples, n_features, (0, 1), rng)
    else:
        rows = as_floats("X", X)
    # An unfitted model draws from its prior.
    prior = KrigingRegressor(Matern(0.2) if kernel is None else kernel)
    y = prior.sample_y(rows, 1, rng)[:, 0]
    return rows, with_noise(y, noise, rng)
