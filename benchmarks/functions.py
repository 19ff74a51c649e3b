"""The test functions of the simulator cases."""

import numpy as np

HARTMANN_MINIMUM = -3.32237
BRANIN_BOUNDS = [(-5.0, 10.0), (0.0, 15.0)]
_WELL_DEPTHS = np.array([1, 1.2, 3, 3.2])
_WELL_SHAPES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_WELL_CENTERS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(x: np.ndarray) -> float:
    """Return Hartmann's function of six inputs, whose second basin ends 0.12 above the first."""
    squares = (_WELL_SHAPES * (np.asarray(x) - _WELL_CENTERS) ** 2).sum(axis=1)
    return float(-_WELL_DEPTHS @ np.exp(-squares))


def branin(x: np.ndarray) -> float:
    """Return Branin's function, which has three equal minima."""
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def forrester(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cheap level and the accurate one, as the next three do."""
    x = X[:, 0]
    high = (6 * x - 2) ** 2 * np.sin(12 * x - 4)
    return high / 2 + 10 * (x - 0.5) - 5, high


def tunable_currin(X: np.ndarray, U: np.ndarray) -> np.ndarray:
    """Return Currin's function with two settings. The usual one has 2.3 and 1."""
    x1, x2 = X.T
    above = 1000 * U[:, 0] * x1**3 + 1900 * x1**2 + 2092 * x1 + 60
    below = 100 * U[:, 1] * x1**3 + 500 * x1**2 + 4 * x1 + 20
    return (1 - np.exp(-1 / (2 * np.maximum(x2, 1e-12)))) * above / below


def currin(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cheap level is a mean over four nearby points."""
    usual = np.array([[2.3, 1]])
    steps = [(a, b) for a in (0.05, -0.05) for b in (0.05, -0.05)]
    return np.mean([tunable_currin(X + step, usual) for step in steps], 0), tunable_currin(X, usual)


def park(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cheap level has a changing factor, and a quadratic added."""
    x1, x2, x3, x4 = X.T
    high = (np.sqrt(x1**2 + (x2 + x3**2) * x4) - x1) / 2 + (x1 + 3 * x4) * np.exp(1 + np.sin(x3))
    return (1 + np.sin(x1) / 10) * high - 2 * x1 + x2**2 + x3**2 + 0.5, high


def borehole(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cheap level has two other constants."""
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    radius, reach, upper, upper_head, lower, lower_head, length, flow = (low + X * (high - low)).T
    log = np.log(reach / radius)
    rest = 2 * length * upper / (log * radius**2 * flow) + upper / lower
    drive = upper * (upper_head - lower_head) / log
    return 5 * drive / (1.5 + rest), 2 * np.pi * drive / (1 + rest)


def bumps(X: np.ndarray) -> np.ndarray:
    """Return the surface of laGP's examples, on [-2, 2] squared."""
    waves = np.exp(-((X - 1) ** 2)) + np.exp(-0.8 * (X + 1) ** 2) - 0.05 * np.sin(8 * (X + 0.1))
    return -waves.prod(axis=1)
