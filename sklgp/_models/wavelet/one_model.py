"""The features' coefficients, estimated again as one model with the detail.

The bound takes the residuals for independent, so the rows along the edge of a gap seem to pin down
the features that reach into it. Under the detail's covariance they say far less, and the grids
then overshoot less, and agree better.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.labels import first_rows
from sklgp._data.sites import Sites
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.features import TREND_VARIANCE
from sklgp._utils.linalg import jittered_cholesky
from sklgp._utils.parallel import Runner

from .detail import split_noise, standardize
from .features import add_submatrix
from .grid import GridPosterior
from .learned import LearnedDetail
from .rows import WaveletRows
from .tiles import tiles

# Where the detail outweighs the noise, more sites than this for each feature add little.
_SITES_PER_FEATURE = 40


def _whitenings(detail: LearnedDetail, sites: Sites, places: Floats, noise: Floats) -> list[Floats]:
    """Return each tile's map to independent errors of unit variance. Tiles count as independent."""
    standard = standardize(sites, noise, detail.nugget)
    covariance = covariance_of_kernel(detail.kernel, sites.points)
    own_noise = standard.noise(covariance.noise(sites.points))
    std = np.sqrt(split_noise(noise, detail.nugget)[1])
    maps = []
    for tile in tiles(places):
        solver = DenseKriging(covariance, sites.points[tile], sites.targets[tile], own_noise[tile])
        maps.append(linalg.lapack.dtrtri(solver.factor, lower=True)[0] / std[tile])
    return maps


def _with_new_mean(
    grid: GridPosterior, whitenings: list[Floats], sites: Sites, places: Floats
) -> GridPosterior:
    products = np.zeros((len(grid.mean) + 1,) * 2)
    blocks = grid.basis.blocks(places, grid.addresses, np.hstack([sites.terms, sites.targets]))
    for (_, active, block), whitening in zip(blocks, whitenings, strict=True):
        whitened = linalg.blas.dtrmm(1.0, whitening, block.T, lower=True, overwrite_b=True)
        add_submatrix(products, active, whitened.T @ whitened)
    prior = np.append(grid.variances[grid.kept], np.full(len(grid.trend), TREND_VARIANCE))
    factor, _ = jittered_cholesky(products[:-1, :-1] + np.diag(1 / prior))
    return replace(grid, mean=linalg.cho_solve((factor, True), products[-1, :-1]))


def refit_means(
    grids: list[GridPosterior],
    detail: LearnedDetail,
    rows: WaveletRows,
    noise: Floats,
    runner: Runner,
) -> list[GridPosterior]:
    """Return the grids with new means, by generalised least squares on the first sites."""
    n_rows = int(rows.site_labels.searchsorted(_SITES_PER_FEATURE * len(grids[0].mean)))
    labels = rows.site_labels[:n_rows]
    sites = rows.table.take(np.arange(n_rows)).pool(labels, noise[:n_rows])
    first = first_rows(labels)
    whitenings = _whitenings(detail, sites, rows.places[first], noise[first])
    tasks = [(grid, whitenings, sites, rows.places[first]) for grid in grids]
    return runner.map(_with_new_mean, tasks, "Fitting grids with the detail")
