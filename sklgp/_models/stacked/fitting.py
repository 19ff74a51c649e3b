"""The steps that turn training rows into a fitted stack."""

import math
from dataclasses import replace
from operator import call
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.labels import first_rows, label_rows, rows_by_label
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.calibration import optimism
from sklgp._fitting.kernel_draws import is_few
from sklgp._fitting.stacking import pseudo_bma, stack_densities

from .blending import CellBlender
from .cells import find_halos, split
from .coarse_field import coarse_field
from .conjugate import ConjugatePosterior
from .expert import MAX_ROWS, ExpertFitter, ExpertRows, FittedExpert
from .expert_set import ExpertSet, fit_parts
from .gate import learn_gate
from .learned import (
    Learned,
    LearnedCells,
    LearnedExperts,
    cell_members,
    cell_table,
    global_table,
    relative_to,
)
from .level import level_variance
from .options import SplitOptions
from .pilot import PilotFit, PilotFitter
from .priors import Prior, UserPrior
from .scatter import SiteScatters
from .second_level import held_out_densities
from .shared_coefficients import shared_posterior
from .stack import Cells, Stack

# With no size given, up to this many rows make one exact model, as cells would save little time.
_MAX_UNSPLIT = 1000
# A cell and an equal halo make a matrix of half a megabyte, which stays in cache.
_CELL_SIZE = 128
# The default of spBPS.
_RANDOM_SIZE = 500
# The global experts beside cells: so many, on so many sites each. Their cost does not grow with
# the data, and averaging several makes a gap depend less on which sites were drawn.
_N_GLOBAL = 4
_GLOBAL_SIZE = 500
# A field from the global experts' sites is coarse only if they are a small share of all.
_MIN_SITES_FOR_COARSE = 20 * _N_GLOBAL * _GLOBAL_SIZE
# The prior variance of a cell's level, relative to the field's. It is as good as flat.
_LEVEL_VARIANCE = 1e3


class StackFit(NamedTuple):
    """A fitted stack, and what was found on the way. The arrays have an entry per row."""

    learned: Learned
    stack: Stack
    pilot: PilotFit
    partition_labels: Indices
    held_out_log_density: Floats
    optimality_gap: float


def _check_size(n_rows: int, remedy: str) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(
            f"A partition would have {n_rows:,} rows, and the limit is {MAX_ROWS:,}. {remedy}"
        )


class StackFitter:
    """Fits targets that share their known noise."""

    def __init__(
        self,
        options: SplitOptions,
        pilots: PilotFitter,
        prior: UserPrior,
        basis: TrendBasis,
        data: TrainingData,
        rng: np.random.Generator,
    ) -> None:
        self.options = options
        self.pilots = pilots
        self.user_prior = prior.with_fixed_variance() if data.has_pseudo_rows else prior
        self.basis = basis
        self.rng = rng
        self.runner = pilots.search.runner
        self.rows = data.table(basis)
        self.site_labels = data.site_labels
        self.is_few = is_few(data)
        self.n_sites = int(data.site_labels.max()) + 1

    def fit(self) -> StackFit:
        options = self.options
        n_rows = len(self.rows)
        is_small = options.size is None and options.labels is None and n_rows <= _MAX_UNSPLIT
        if options.partition is None or (options.partition == "spatial" and is_small):
            _check_size(n_rows, 'Use partition="spatial".')
            one_part = np.zeros(n_rows, dtype=np.intp)
            return self._fit_subsets(one_part, self._shuffled(np.arange(n_rows)))
        # Rows at one place need no split, and a cell pools them however many they are.
        if options.partition == "spatial" or (self.n_sites == 1 and options.labels is None):
            return self._fit_cells()
        order = self._shuffled(np.arange(n_rows))
        labels = options.labels
        if labels is None:
            n_subsets = math.ceil(n_rows / (options.size or _RANDOM_SIZE))
            labels = np.empty(n_rows, dtype=np.intp)
            labels[order] = np.arange(n_rows) % n_subsets
        remedy = "Lower partition_size, or use more partition_labels."
        _check_size(np.bincount(labels).max(), remedy)
        return self._fit_subsets(labels, order)

    def _shuffled(self, rows: Indices) -> Indices:
        """Return some rows in a random order that depends on their content alone."""
        columns = [self.site_labels[rows], self.rows.terms[rows], self.rows.targets[rows]]
        by_content = np.argsort(label_rows(np.column_stack(columns)), kind="stable")
        return rows[by_content[self.rng.permutation(len(rows))]]

    def _prior(self, pilot: PilotFit) -> Prior:
        known = float(np.median(self.rows.known_noise)) / pilot.variance
        ratio = pilot.center.noise_ratio + known
        coefficients = pilot.choice.coefficients
        variances = pilot.target_variances
        prior = self.user_prior
        if pilot.is_drawn and self.options.n_folds is None:
            prior = prior.for_few_rows(variances, len(self.rows), len(self.basis.terms))
        return prior.complete(self.basis, coefficients, variances, ratio)

    def _fit_global_experts(
        self, pilot: PilotFit, members: list[Indices], inflation: float = 1.0
    ) -> tuple[ExpertSet, list[FittedExpert]]:
        table, places = global_table(self.rows, members, pilot.variance)
        fitter = ExpertFitter(
            pilot.grid, self._prior(pilot), self.options.n_folds, pilot.is_drawn, inflation
        )
        fits = fit_parts(
            fitter, [ExpertRows(table.take(own), len(own)) for own in places], self.runner
        )
        return ExpertSet(pilot.grid, table, places, [fit.expert for fit in fits]), fits

    def _fit_subsets(self, labels: Indices, order: Indices) -> StackFit:
        """Fit parts that each cover all of space, and weigh them."""
        members = [order[group] for group in rows_by_label(labels[order])]
        # The grid has to suit the distances within a part.
        largest = max(members, key=len)
        pilot = self.pilots.fit(self.rows.take(largest), self.site_labels[largest], self.rng)
        if self.is_few and len(members) == 1:
            pilot = self.pilots.with_drawn_grid(pilot, self.rows, self.site_labels, self.rng)
        inflation = 1.0
        is_open = self.user_prior.degrees is None and not any(self.pilots.products)
        if pilot.choice.defaults and is_open and not pilot.is_drawn:
            # The same rows have set the grid. Only the variance is integrated out.
            inflation = optimism(pilot.choice.defaults.candidates[0].n_fitted - 1, len(labels))
        experts, fits = self._fit_global_experts(pilot, members, inflation)
        log_density = np.empty(len(labels))
        log_density[np.concatenate(members)] = np.concatenate([fit.log_density for fit in fits])
        gap = max(fit.gap for fit in fits)
        weights = np.ones(1)
        if len(members) > 1:
            densities = held_out_densities(experts, labels, log_density, order, self.runner)
            if self.options.combine == "stacking":
                weights, second_gap = stack_densities(densities)
                gap = max(gap, second_gap)
            else:
                weights = pseudo_bma(densities, self.rng)
        learned = Learned(self.basis, LearnedExperts.of(experts, pilot.variance), weights, members)
        if len(self.basis.terms) and self.pilots.fits_range and not pilot.is_drawn:
            table = relative_to(self.rows.take(largest), pilot.variance)
            variance = level_variance(pilot.center, self._prior(pilot), table)
            learned = learned._replace(level_std=np.sqrt(variance))
        return StackFit(
            learned, Stack(self.basis, experts, weights), pilot, labels, log_density, gap
        )

    def _plan_cells(self) -> tuple[Indices | None, int, int]:
        """Return the user's cell of each site, if any, and the sizes of a cell and of a halo."""
        options = self.options
        given = None
        size = min(options.size or _CELL_SIZE, self.n_sites)
        largest = size
        if options.labels is not None:
            # The rows of a site go together, to the least of their labels.
            given = np.full(self.n_sites, options.labels.max())
            np.minimum.at(given, self.site_labels, options.labels)
            _, given, counts = np.unique(given, return_inverse=True, return_counts=True)
            size = round(counts.mean())
            largest = counts.max()
        halo_size = round(options.halo * size)
        remedy = "Lower partition_size or halo, or use more partition_labels."
        _check_size(min(largest + halo_size, self.n_sites), remedy)
        return given, size, halo_size

    def _lay_out_cells(
        self, points: Floats, metric: Floats, labels: Indices | None, size: int, halo_size: int
    ) -> tuple[CellBlender, list[Indices]]:
        """Split the sites unless the user has, and find each cell's halo."""
        places = MetricSearch(points[:1], metric).embed(points)
        if labels is None:
            tasks = [(MetricSearch, points, metric), (split, places, size)]
            search, labels = self.runner.local.map(call, tasks, "Splitting")
        else:
            search = MetricSearch(points, metric)
        blender = CellBlender(points, labels, metric, search)
        return blender, find_halos(blender, places, halo_size, self.runner.local)

    def _fit_cells(self) -> StackFit:
        """Fit the coefficients on all rows, then global experts, then the cells, then the gate."""
        rows = self.rows
        runner = self.runner
        given_labels, size, halo_size = self._plan_cells()
        pilot = self.pilots.fit(rows, self.site_labels, self.rng)
        center = pilot.center
        sites = relative_to(rows, pilot.variance).pool(self.site_labels, center.noise_ratio)
        blender, halos = self._lay_out_cells(
            sites.points, center.map, given_labels, size, halo_size
        )
        shared = shared_posterior(
            center,
            self._prior(pilot),
            sites,
            len(rows),
            blender.cells,
            blender.cores,
            halos,
            self.pilots.fits_range,
            runner,
        )
        global_pilot, global_rows = self._plan_global_experts(pilot)
        global_experts, global_fits = self._fit_global_experts(global_pilot, global_rows)

        cell_pilot = pilot
        is_residual = self.n_sites >= _MIN_SITES_FOR_COARSE
        if is_residual:
            coarse = coarse_field(global_experts, sites.points, runner)
            rows = replace(rows, targets=rows.targets - coarse[self.site_labels])
            cell_pilot = self.pilots.refit(
                pilot, rows, self.site_labels, self.rng, is_sparser=False
            )
        experts, fits = self._fit_cell_experts(rows, cell_pilot, shared, blender, halos)
        gate = learn_gate(
            experts, blender, global_experts, is_residual, sites.targets, self.rng, runner
        )

        weights = np.full(len(global_experts.experts), 1 / len(global_experts.experts))
        cells = LearnedCells(
            LearnedExperts.of(experts, cell_pilot.variance),
            blender.cells,
            halo_size,
            center,
            cell_pilot.center.noise_ratio,
            shared,
            is_residual,
            gate,
        )
        log_density = np.empty(self.n_sites)
        log_density[np.concatenate(blender.cores)] = np.concatenate(
            [fit.log_density for fit in fits]
        )
        learned_global = LearnedExperts.of(global_experts, global_pilot.variance)
        return StackFit(
            Learned(self.basis, learned_global, weights, global_rows, cells),
            Stack(
                self.basis,
                global_experts,
                weights,
                Cells(experts, blender, center, gate, is_residual),
            ),
            pilot,
            blender.cells[self.site_labels],
            log_density[self.site_labels],
            max(fit.gap for fit in fits + global_fits),
        )

    def _fit_cell_experts(
        self,
        rows: Sites,
        pilot: PilotFit,
        shared: ConjugatePosterior,
        blender: CellBlender,
        halos: list[Indices],
    ) -> tuple[ExpertSet, list[FittedExpert]]:
        """Fit what the shared coefficients leave, with a free level in each cell."""
        ratio = pilot.center.noise_ratio
        table = cell_table(rows, self.site_labels, pilot.variance, ratio, shared)
        scatters = SiteScatters(table, ratio) if table.replicates else None
        members = cell_members(blender, halos)
        parts = [
            ExpertRows(table.take(sites), len(core), scatters.within(sites) if scatters else None)
            for sites, core in zip(members, blender.cores, strict=True)
        ]
        prior = self._prior(pilot)._replace(
            mean=np.zeros((1, table.n_targets)), precision=np.array([[1 / _LEVEL_VARIANCE]])
        )
        fits = fit_parts(ExpertFitter(pilot.grid, prior, self.options.n_folds), parts, self.runner)
        return ExpertSet(pilot.grid, table, members, [fit.expert for fit in fits], shared), fits

    def _plan_global_experts(self, pilot: PilotFit) -> tuple[PilotFit, list[Indices]]:
        """Share out one row of each of the first sites, and fit a grid to their wider spacing."""
        order = self._shuffled(np.flatnonzero(self.site_labels < _N_GLOBAL * _GLOBAL_SIZE))
        rows = order[first_rows(self.site_labels[order])]
        members = np.array_split(rows, math.ceil(len(rows) / _GLOBAL_SIZE))
        if len(members) > 1:
            first = members[0]
            table = self.rows.take(first)
            pilot = self.pilots.refit(
                pilot, table, self.site_labels[first], self.rng, is_sparser=True
            )
        return pilot, members
