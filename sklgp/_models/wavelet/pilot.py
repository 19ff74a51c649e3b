"""How long each side of the data's box is, measured by how fast the target changes along it."""

import numpy as np
from scipy import optimize

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats

_N_ROWS = 5000
_N_PARTNERS = 8
_SHORTEST_SIDE = 1 / 16
# The variance of a log squared difference, times the number of pairs that one row is in.
_SCATTER = 5.0 * _N_PARTNERS


def variogram_loss(parameters: Floats, steps: Floats, logs: Floats) -> tuple[float, Floats]:
    """Return the misfit of a log nugget, a power and a log rate per column, and its gradient."""
    nugget = np.exp(parameters[0])
    power = parameters[1]
    rates = np.exp(parameters[2:])
    distances = steps @ rates + 1e-300
    signal = distances**power
    errors = np.log(nugget + signal) - logs
    pulls = errors / (nugget + signal) / _SCATTER
    contrasts = (parameters[2:] - parameters[2:].mean()) / 4
    value = errors @ errors / (2 * _SCATTER) + contrasts @ contrasts
    in_rates = power * rates * ((pulls * signal / distances) @ steps) + contrasts / 2
    in_power = (pulls * signal) @ np.log(distances)
    return value, np.r_[nugget * pulls.sum(), in_power, in_rates]


def pilot_sides(points: Floats, values: Floats) -> Floats:
    """Return the unit cube's sides in length scales, the longest as 1. Rows are in random order.

    A power variogram with a nugget is fitted to the logs of squared differences. A likelihood
    would listen only to the roughest region, but in logs the local amplitude merely adds.
    """
    n_rows, n_dims = points.shape
    if np.ptp(values) == 0:
        return np.ones(n_dims)
    # Early rows have distant predecessors, so the pairs span all scales.
    rows = np.unique(np.linspace(1, np.sqrt(n_rows - 1), _N_ROWS) ** 2 // 1).astype(np.intp)
    partners = KDTree(points).query(points[rows], _N_PARTNERS, before=rows)
    pairs, ranks = np.nonzero(partners >= 0)
    first = rows[pairs]
    second = partners[pairs, ranks]
    steps = (points[first] - points[second]) ** 2
    squares = (values[first] - values[second]) ** 2
    steps /= steps.mean() + 1e-300
    logs = np.log(squares / (np.quantile(squares, 0.9) or squares.mean() or 1) + 1e-6)

    start = np.r_[logs.mean() - 2, 0.7, np.full(n_dims, logs.mean())]
    bounds = [(-20, 5), (0.3, 1.0), *[(-40, 40)] * n_dims]
    fitted = optimize.minimize(
        variogram_loss, start, (steps, logs), jac=True, method="L-BFGS-B", bounds=bounds
    ).x[2:]
    # Quarter octaves keep rounding errors from moving the grid.
    octaves = np.round(4 * (fitted - fitted.max()) / np.log(4)) / 4
    return np.maximum(2**octaves, _SHORTEST_SIDE)
