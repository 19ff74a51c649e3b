"""Field data for a simulator to be calibrated against."""

import numpy as np
from numpy.typing import ArrayLike

from sklgp._core.typing import Floats, Seed
from sklgp._utils.validation import make_generator

from ._generators import uniform_rows, with_noise

_GRAVITY = 9.8
_TERMINAL_SPEED = 5.0


def make_ball_drop(
    n_samples: int = 60,
    *,
    noise: float = 0.02,
    X: ArrayLike | None = None,
    random_state: Seed = None,
) -> tuple[Floats, Floats]:
    """Generate the seconds that a light ball takes to fall from a height in metres.

    Gravity is 9.8 m/s², and drag holds the ball below 5 m/s. The textbook's ``sqrt(2 * h / g)``
    has no drag, which makes it a simulator that is wrong.

    Parameters
    ----------
    n_samples : int, default=60
        The number of rows, drawn uniformly from 0.2 to 4.5.
    noise : float, default=0.02
        The standard deviation of the normal noise on y.
    X : array-like of shape (n_samples, 1), default=None
        Heights to use in place of random ones.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the rows and the noise.

    Returns
    -------
    X : ndarray of shape (n_samples, 1)
        The heights.
    y : ndarray of shape (n_samples,)
        The times.
    """
    rng = make_generator(random_state)
    rows = uniform_rows(X, n_samples, 1, (0.2, 4.5), rng)
    if (rows < 0).any():
        raise ValueError("X holds heights, which cannot be negative.")
    drops = _GRAVITY * rows[:, 0] / _TERMINAL_SPEED**2
    # This is arccosh(exp(drops)), in a form that cannot overflow.
    turns = drops + np.log1p(np.sqrt(-np.expm1(-2 * drops)))
    return rows, with_noise(_TERMINAL_SPEED / _GRAVITY * turns, noise, rng)
