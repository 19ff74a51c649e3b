"""Condition the grids and the detail on the rows, given what was learned."""

from dataclasses import replace

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.labels import first_rows
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._solvers.features import solve
from sklgp._utils.parallel import Runner, batches

from .basis import Basis
from .detail import Detail
from .grid import GridPosterior
from .learned import Learned, LearnedDetail
from .one_model import refit_means
from .posterior import WaveletPosterior
from .prior import Prior
from .rows import WaveletRows
from .slopes import refit_slopes
from .sums import sum_energies, sum_rows
from .tiles import split_batches

# The multiply-adds for one grid's mean at one row, roughly.
_MEAN_COST = 2e4


def _ensemble_mean(grids: list[GridPosterior], places: Floats, terms: Floats) -> Floats:
    return np.mean([grid.predict(places, terms) for grid in grids], axis=0)


def residuals_of(grids: list[GridPosterior], rows: WaveletRows, runner: Runner) -> Sites:
    """Return what the grids leave of each row."""
    parts = batches(len(rows.table), _MEAN_COST * len(grids))
    tasks = [(grids, rows.places[part], rows.table.terms[part]) for part in parts]
    mean = np.concatenate(runner.map(_ensemble_mean, tasks, "Finding residuals"))
    return Sites.of_rows(rows.table.points, (rows.target - mean)[:, None], rows.table.known_noise)


def with_detail(
    posterior: WaveletPosterior,
    learned: LearnedDetail,
    rows: WaveletRows,
    runner: Runner,
    residuals: Sites | None = None,
) -> WaveletPosterior:
    """Refit coefficients under the detail, and krige the `residuals` that the grids then leave."""
    grids = posterior.grids
    noise = posterior.noise(rows.places)
    if learned.is_one_model:
        grids = refit_means(grids, learned, rows, noise, runner)
    has_slopes = len(rows.basis.terms) > 1
    if has_slopes:
        grids = refit_slopes(grids, learned, posterior.error_bars.inflation, rows, noise, runner)
    if has_slopes or learned.is_one_model or residuals is None:
        residuals = residuals_of(grids, rows, runner)
    detail = Detail.of_rows(learned, residuals, rows.site_labels, noise)
    return replace(posterior, grids=grids, detail=detail)


def _solve_grids(
    learned: Learned, bases: list[Basis], rows: WaveletRows, runner: Runner
) -> list[GridPosterior]:
    assert learned.row_noise and learned.amplitude
    weighted = rows.batches(split_batches(rows.places), learned.row_noise)
    grids = []
    for basis, grid in zip(bases, learned.grids, strict=True):
        assert grid.theta is not None
        variances = Prior(basis, learned.amplitude).variances(grid.theta)
        energies = sum_energies(basis, weighted, runner)
        sums = sum_rows(basis, weighted, energies, grid.kept, runner)
        solution = solve(sums, variances, noise=1.0)
        grids.append(GridPosterior(basis, variances, grid.kept, solution.mean, solution.root))
    return grids


def _restore_detail(learned: LearnedDetail, data: TrainingData) -> Detail:
    assert learned.solved is not None
    values, noise = np.ascontiguousarray(learned.solved)
    points = data.rows.points[first_rows(data.site_labels)]
    return Detail.of_sites(learned, points, values[:, None], noise)


def condition(data: TrainingData, learned: Learned, runner: Runner) -> WaveletPosterior:
    """Return the posterior, solving for whatever was not saved solved."""
    frame = learned.frame
    bases = [
        Basis(learned.taps, frame.extents, frame.n_terms, learned.n_levels, grid.shift)
        for grid in learned.grids
    ]
    stationary = learned.stationary.condition(data) if learned.stationary else None
    empty = WaveletPosterior(
        frame, learned.basis, learned.unit, [], learned.noise, None, learned.error_bars, stationary
    )
    if learned.grids[0].solved is None:
        rows = WaveletRows.of(data, learned.basis, learned.unit, frame)
        posterior = replace(empty, grids=_solve_grids(learned, bases, rows, runner))
        return with_detail(posterior, learned.detail, rows, runner) if learned.detail else posterior

    grids = []
    for basis, grid in zip(bases, learned.grids, strict=True):
        assert grid.solved is not None
        grids.append(grid.solved.posterior(basis, grid.kept))
    detail = _restore_detail(learned.detail, data) if learned.detail else None
    return replace(empty, grids=grids, detail=detail)
