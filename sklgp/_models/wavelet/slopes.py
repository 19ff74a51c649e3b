"""The covariates' slopes, estimated again under the detail's covariance.

The bound takes the residuals for white. Where they are not, its slopes are noisier than they need
be, and their standard errors are wrong. Each grid's posterior is kept given the slopes, and only
their own distribution is replaced.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.sites import Sites
from sklgp._solvers.features import TREND_VARIANCE
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.trend import least_squares
from sklgp._utils.linalg import reduce_rows
from sklgp._utils.parallel import Runner

from .detail import standardize
from .grid import GridPosterior
from .learned import LearnedDetail
from .rows import WaveletRows
from .tiles import BATCH_ROWS, tiles

# Compact batches of rows count as independent. Each holds at most this many numbers for a grid,
# which take 16 MB.
_BATCH_NUMBERS = 2 * 10**6


def _whitened_triangles(
    grids: list[GridPosterior], detail: LearnedDetail, table: Sites, places: Floats, noise: Floats
) -> list[Floats]:
    """Return, for each grid, the reduced rows of its whitened residuals and slope loadings."""
    columns = []
    for grid in grids:
        columns.append(table.targets - grid.predict(places, table.terms)[:, None])
        columns.append(grid.slope_loadings(places, table.terms))
    rows = Sites.of_rows(table.points, np.hstack(columns), table.known_noise)
    rows = standardize(rows, noise, detail.nugget)
    covariance = covariance_of_kernel(detail.kernel, rows.points)
    row_noise = rows.noise(covariance.noise(rows.points))
    solver = NeighborKriging(covariance, rows.points, rows.targets, row_noise)
    whitened = np.vstack(list(solver.whitened(Runner())))
    return [reduce_rows([own]) for own in np.hsplit(whitened, len(grids))]


def _with_new_slopes(grid: GridPosterior, whitened: list[Floats]) -> GridPosterior:
    """Regress the residuals on the directions in which the slopes move all the coefficients."""
    n_slopes = len(grid.trend) - 1
    directions = grid.root[:, -n_slopes:]
    prior = np.append(grid.variances[grid.kept], np.full(len(grid.trend), TREND_VARIANCE))
    # The prior enters as one more row for each coefficient, whose target is zero.
    prior_rows = np.column_stack([-grid.mean, directions]) / np.sqrt(prior)[:, None]
    step, step_root = least_squares([*whitened, prior_rows], 1)
    # The root must stay square and upper triangular.
    square_root = np.pad(step_root, [(0, 0), (0, n_slopes - step_root.shape[1])])
    root = grid.root.copy()
    root[:, -n_slopes:] = directions @ linalg.rq(square_root, mode="r")
    return replace(grid, mean=grid.mean + directions @ step[:, 0], root=root)


def refit_slopes(
    grids: list[GridPosterior],
    detail: LearnedDetail,
    inflation: float,
    rows: WaveletRows,
    noise: Floats,
    runner: Runner,
) -> list[GridPosterior]:
    """Return the grids with new slopes. `inflation` multiplies the detail's covariance."""
    size = min(BATCH_ROWS, _BATCH_NUMBERS // (rows.table.terms.shape[1] + 1))
    # Sorting restores the sites' random order.
    tasks = [
        (grids, detail, rows.table.take(part), rows.places[part], noise[part])
        for part in map(np.sort, tiles(rows.places, size))
    ]
    by_batch = runner.map(_whitened_triangles, tasks, "Fitting the slopes")
    return [
        _with_new_slopes(grid, [triangle / np.sqrt(inflation) for triangle in own])
        for grid, own in zip(grids, zip(*by_batch, strict=True), strict=True)
    ]
