"""How long each side of the data's box is, measured by how fast the target changes along it."""

import numpy as np
from scipy import optimize

from sklgp._core.neighbors import KDTree
from sklgp._core.typing import Floats

# Up to this many rows are each paired with their nearest predecessors, in all directions.
_N_ROWS = 5000
_N_PARTNERS = 8
# A column that seems not to matter still gets two cells at the fifth level.
_SHORTEST_SIDE = 1 / 16
# The variance of a log squared normal, pi^2 / 2, times the number of pairs that one row is in.
_SCATTER = 5.0 * _N_PARTNERS
# The variogram's power of the squared distance. No variogram has one above 1, and toward 0 it
# could not be told from the nugget.
_POWER_BOUNDS = (0.3, 1.0)
# Added to relative squared differences, so that tied values have a log.
_LEAST_SQUARE = 1e-6


def variogram_loss(parameters: Floats, steps: Floats, logs: Floats) -> tuple[float, Floats]:
    """Return the misfit of a log nugget, a power and a log rate per column, and its gradient."""
    nugget = np.exp(parameters[0])
    power = parameters[1]
    rates = np.exp(parameters[2:])
    distances = steps @ rates + 1e-300
    signal = distances**power
    errors = np.log(nugget + signal) - logs
    pulls = errors / (nugget + signal) / _SCATTER
    # A weak prior pulls the log rates together.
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
    roots = np.linspace(1, np.sqrt(n_rows - 1), _N_ROWS)
    rows = np.unique(np.floor(roots**2)).astype(np.intp)
    partners = KDTree(points).query(points[rows], _N_PARTNERS, before=rows)
    pairs, ranks = np.nonzero(partners >= 0)
    first = rows[pairs]
    second = partners[pairs, ranks]
    steps = (points[first] - points[second]) ** 2
    squares = (values[first] - values[second]) ** 2
    steps /= steps.mean() + 1e-300
    typical = np.quantile(squares, 0.9) or squares.mean() or 1
    logs = np.log(squares / typical + _LEAST_SQUARE)

    start = np.r_[logs.mean() - 2, 0.7, np.full(n_dims, logs.mean())]
    bounds = [(-20, 5), _POWER_BOUNDS, *[(-40, 40)] * n_dims]
    result = optimize.minimize(
        variogram_loss, start, (steps, logs), jac=True, method="L-BFGS-B", bounds=bounds
    )
    log_rates = result.x[2:]
    # A rate is a squared side. Quarter octaves keep rounding errors from moving the grid.
    octaves = np.round(4 * (log_rates - log_rates.max()) / np.log(4)) / 4
    return np.maximum(2**octaves, _SHORTEST_SIDE)
