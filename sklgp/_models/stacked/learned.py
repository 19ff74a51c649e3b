"""What a fit learns about targets that share their noise, and the stack that follows from it.

The names of the records' fields are part of the saved format.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.labels import first_rows
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._utils.parallel import Runner, in_tasks

from .blending import CellBlender
from .cells import find_halos
from .coarse_field import coarse_field
from .conjugate import ConjugatePosterior
from .expert import Expert, condition_expert
from .expert_set import ExpertSet
from .gate import Gate
from .grid import Candidate, Grid
from .stack import Cells, Stack


class LearnedExperts(NamedTuple):
    """A grid, each expert's weights on it, and the posteriors of the candidates that have any.

    `mean`, `root` and `scale` are those of the posteriors, with a row for each non-zero weight in
    reading order, and `degrees` has an entry per expert. Known noise counts as a share of the
    field's `variance`.
    """

    grid: Grid
    variance: float
    weights: Floats
    mean: Floats
    root: Floats
    scale: Floats
    degrees: Floats

    @classmethod
    def of(cls, experts: ExpertSet, variance: float) -> "LearnedExperts":
        means, roots, scales, degrees = zip(
            *(one.posterior for one in experts.experts), strict=True
        )
        mean, root, scale = map(np.concatenate, (means, roots, scales))
        weights = experts.candidate_weights()
        return cls(experts.grid, variance, weights, mean, root, scale, np.array(degrees))

    def condition(
        self,
        table: Sites,
        members: list[Indices],
        runner: Runner,
        shared: ConjugatePosterior | None = None,
    ) -> ExpertSet:
        """Solve for each expert's duals."""
        edges = np.cumsum(np.count_nonzero(self.weights, axis=1))[:-1]
        arrays = (np.split(array, edges) for array in (self.mean, self.root, self.scale))
        posteriors = map(ConjugatePosterior, *arrays, self.degrees.tolist())
        jobs = list(zip(members, self.weights, posteriors, strict=True))
        costs = [
            np.count_nonzero(weights) * (1e6 + len(rows) ** 3 / 4) for rows, weights, _ in jobs
        ]
        tasks = [(self.grid, table, task) for task in in_tasks(jobs, costs)]
        done = runner.map(_condition_each, tasks, "Conditioning")
        return ExpertSet(self.grid, table, members, [one for task in done for one in task], shared)


def _condition_each(
    grid: Grid, table: Sites, jobs: list[tuple[Indices, Floats, ConjugatePosterior]]
) -> list[Expert]:
    return [
        condition_expert(grid, table.take(rows), weights, posterior)
        for rows, weights, posterior in jobs
    ]


class LearnedCells(NamedTuple):
    """The cells' experts, each site's cell, and the number of sites that each borrows.

    `center` gives the metric. Replicates are pooled under `pooling_ratio`. The cells have fitted
    what the `shared` coefficients leave and, if `is_residual`, the coarse field too.
    """

    level: LearnedExperts
    labels: Indices
    halo_size: int
    center: Candidate
    pooling_ratio: float
    shared: ConjugatePosterior
    is_residual: bool
    gate: Gate


class Learned(NamedTuple):
    """The global experts with their weights and training rows, and perhaps cells.

    The fields that start with "wide" are those of the global experts. An error of `level_std` is
    added to each target's intercept and taken off its field, which changes no prediction.
    """

    basis: TrendBasis
    wide: LearnedExperts
    wide_weights: Floats
    wide_rows: list[Indices]
    cells: LearnedCells | None = None
    level_std: Floats | float = 0.0


def relative_to(rows: Sites, variance: float) -> Sites:
    """Return rows whose known noise is a share of a field's variance, as a candidate's noise is."""
    return replace(rows, known_noise=rows.known_noise / variance)


def global_table(
    rows: Sites, members: list[Indices], variance: float
) -> tuple[Sites, list[Indices]]:
    """Return the rows that any global expert has, and each one's places among them."""
    used = np.sort(np.concatenate(members))
    return relative_to(rows.take(used), variance), [np.searchsorted(used, own) for own in members]


def cell_table(
    rows: Sites,
    site_labels: Indices,
    variance: float,
    pooling_ratio: float,
    shared: ConjugatePosterior,
) -> Sites:
    """Return what the shared coefficients leave at each site. The first term is a cell's level."""
    sites = relative_to(rows, variance).pool(site_labels, pooling_ratio).less_trend(shared.mean)
    return sites if sites.terms.size else replace(sites, terms=np.ones((len(sites), 1)))


def cell_members(blender: CellBlender, halos: list[Indices]) -> list[Indices]:
    """Return the sites of each cell's expert: its halo, and then its core."""
    return [np.concatenate(pair) for pair in zip(halos, blender.cores, strict=True)]


def condition(data: TrainingData, learned: Learned, runner: Runner) -> Stack:
    """Solve for the duals of every expert."""
    rows = data.table(learned.basis)
    table, members = global_table(rows, learned.wide_rows, learned.wide.variance)
    global_experts = learned.wide.condition(table, members, runner)
    saved = learned.cells
    if saved is None:
        return Stack(learned.basis, global_experts, learned.wide_weights)

    points = rows.points[first_rows(data.site_labels)]
    metric = saved.center.map
    blender = CellBlender(points, saved.labels, metric, MetricSearch(points, metric))
    halos = find_halos(blender, blender.search.embed(points), saved.halo_size, runner)
    if saved.is_residual:
        coarse = coarse_field(global_experts, points, runner)
        rows = replace(rows, targets=rows.targets - coarse[data.site_labels])
    variance = saved.level.variance
    table = cell_table(rows, data.site_labels, variance, saved.pooling_ratio, saved.shared)
    experts = saved.level.condition(table, cell_members(blender, halos), runner, saved.shared)
    cells = Cells(experts, blender, saved.center, saved.gate, saved.is_residual)
    return Stack(learned.basis, global_experts, learned.wide_weights, cells)
