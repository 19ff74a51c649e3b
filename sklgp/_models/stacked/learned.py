"""What a fit learns about targets that share their noise, and the stack that follows from it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.labels import first_rows
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._utils.parallel import Runner

from .cells import Blender, find_halos
from .coarse import coarse_field
from .conjugate import Conjugate
from .gate import Gate
from .grid import Candidate
from .level import LearnedLevel
from .stack import Cells, Stack


class LearnedCells(NamedTuple):
    """The cells' experts, each site's cell, and the number of sites that each borrows.

    `center` gives the metric. Replicates are pooled under `pooling_ratio`. The cells have fitted
    what the `shared` coefficients leave and, if `is_residual`, the coarse field too.
    """

    level: LearnedLevel
    labels: Indices
    halo_size: int
    center: Candidate
    pooling_ratio: float
    shared: Conjugate
    is_residual: bool
    gate: Gate


class Learned(NamedTuple):
    """The global experts with their weights and training rows, and perhaps cells."""

    basis: TrendBasis
    wide: LearnedLevel
    wide_weights: Floats
    wide_rows: list[Indices]
    cells: LearnedCells | None = None


def relative_to(rows: Sites, variance: float) -> Sites:
    """Return rows whose known noise is a share of a field's variance, as a candidate's noise is."""
    return replace(rows, known_noise=rows.known_noise / variance)


def wide_table(rows: Sites, members: list[Indices], variance: float) -> tuple[Sites, list[Indices]]:
    """Return the rows that any global expert has, and each one's places among them."""
    used = np.sort(np.concatenate(members))
    return relative_to(rows.take(used), variance), [np.searchsorted(used, own) for own in members]


def cell_table(
    rows: Sites, site_labels: Indices, variance: float, pooling_ratio: float, shared: Conjugate
) -> Sites:
    """Return what the shared coefficients leave at each site. The first term is a cell's level."""
    sites = relative_to(rows, variance).pool(site_labels, pooling_ratio).less_trend(shared.mean)
    return sites if sites.terms.size else replace(sites, terms=np.ones((len(sites), 1)))


def cell_members(blender: Blender, halos: list[Indices]) -> list[Indices]:
    """Return the sites of each cell's expert: its halo, and then its core."""
    return [np.concatenate(pair) for pair in zip(halos, blender.cores, strict=True)]


def condition(data: TrainingData, learned: Learned, runner: Runner) -> Stack:
    """Solve for the duals of every expert."""
    rows = data.table(learned.basis)
    wide = learned.wide.condition(
        *wide_table(rows, learned.wide_rows, learned.wide.variance), runner
    )
    if learned.cells is None:
        return Stack(learned.basis, wide, learned.wide_weights)

    level, labels, halo_size, center, pooling_ratio, shared, is_residual, gate = learned.cells
    points = rows.points[first_rows(data.site_labels)]
    blender = Blender(points, labels, center.map, MetricSearch(points, center.map))
    halos = find_halos(blender, blender.search.embed(points), halo_size, runner)
    if is_residual:
        coarse = coarse_field(wide, points, runner)
        rows = replace(rows, targets=rows.targets - coarse[data.site_labels])
    table = cell_table(rows, data.site_labels, level.variance, pooling_ratio, shared)
    experts = level.condition(table, cell_members(blender, halos), runner, shared)
    cells = Cells(experts, blender, center, gate, is_residual)
    return Stack(learned.basis, wide, learned.wide_weights, cells)
