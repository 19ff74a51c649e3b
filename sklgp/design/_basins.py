"""Leave a basin whose bottom has been found, by filling it in.

Expected improvement alone stays in the first good basin, since its runs there convince the
surrogate that nothing else is as deep. So once it promises little, the runs in that basin are
given an ordinary value, and a second surrogate of the filled function leads the search.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from sklgp._core.typing import Floats
from sklgp._fitting.optimize import Objective
from sklgp._models.kriging.estimator import KrigingRegressor

from ._space import Space
from ._surrogates import Surrogate

# Where the surrogate is read, on the way from a run to a better one.
_STOPS = np.linspace(0, 1, 5)
# A rise on that way must be this share of the run's own depth to count as a ridge.
_LEAST_RIDGE = 0.25
# Where no run has been, there may be a ridge of so many standard deviations.
_DOUBT = 1.0
# Filled runs are kept this far apart in the unit cube. A crowd of equal values would pass for a
# very smooth function.
_SPACING = 0.15
# Limits on the second surrogate's lengths, as shares of each column's range.
_LENGTH_BOUNDS = (0.1, 1.0)
_N_EVALUATIONS = 12


def in_basins(
    space: Space,
    objective: Surrogate,
    table: Floats,
    values: Floats,
    bottoms: Sequence[int],
    level: float,
) -> NDArray[np.bool_]:
    """Mark the runs below `level` that lead down to any of the bottoms.

    Each is tied to the nearest better run, unless a ridge may lie between them.
    """
    is_inside = np.isin(np.arange(len(values)), bottoms)
    deep = np.flatnonzero(is_inside | (values < level))
    deep = deep[np.argsort(values[deep], kind="stable")]
    table = table[deep]
    distances = space.distances(table, table)
    distances[np.triu_indices(len(deep))] = np.inf
    better = distances.argmin(axis=1)
    X = space.features(table)
    way = X + _STOPS[:, None, None] * (X[better] - X)
    means, stds = np.reshape(objective.moments(way.reshape(-1, X.shape[1])), (2, len(way), -1))
    rises = (means + _DOUBT * (stds - stds[0])).max(axis=0) - means[0]
    is_tied = rises <= _LEAST_RIDGE * (level - values[deep])
    for run, other, tied in zip(deep, deep[better], is_tied, strict=True):
        is_inside[run] |= tied and is_inside[other]
    return is_inside


def filled_values(
    space: Space, table: Floats, values: Floats, is_inside: NDArray[np.bool_], level: float
) -> Floats:
    """Return the runs' values, with `level` for a few of those inside and NaN for the rest."""
    inside = np.flatnonzero(is_inside)
    inside = inside[np.argsort(values[inside], kind="stable")]
    is_near = space.distances(table[inside], table[inside]) <= _SPACING
    kept: list[int] = []
    for place in range(len(inside)):
        if not is_near[place, kept].any():
            kept.append(place)
    values = np.where(is_inside, np.nan, values)
    values[inside[kept]] = level
    return values


def _brief_search(objective: Objective, start: Floats, bounds: Floats) -> tuple[Floats, float]:
    """Fit a kernel only as well as a guide needs."""
    options = {"maxfun": _N_EVALUATIONS}
    end = optimize.minimize(objective, start, jac=True, bounds=bounds, options=options)
    return end.x, end.fun


def filled_surrogate(X: Floats, values: Floats) -> Surrogate:
    """Fit a filled function. With free lengths, its few deep runs would pass for spikes."""
    spans = np.ptp(X, axis=0)
    spans[spans == 0] = 1
    shape = Matern(0.4 * spans, np.outer(spans, _LENGTH_BOUNDS), nu=2.5)
    kernel = ConstantKernel(1, (0.1, 100)) * shape + WhiteKernel(1e-4, (1e-6, 1))
    is_known = np.isfinite(values)
    with warnings.catch_warnings():
        # Ending on a bound is what the bounds are for.
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = KrigingRegressor(kernel, normalize_y=True, optimizer=_brief_search)
        model.fit(X[is_known], values[is_known])
    return Surrogate(model)
