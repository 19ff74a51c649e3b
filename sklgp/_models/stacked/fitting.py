"""The steps that turn training rows into a fitted stack."""

from copy import deepcopy
from dataclasses import replace
from operator import call
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.columns import Rows
from sklgp._data.sites import first_rows, shuffled_sites
from sklgp._data.training import TrainingData
from sklgp._fitting.stacking import pseudo_bma, stack
from sklgp._solvers.trend import TrendBasis

from .across import held_out_densities
from .cells import Blender, find_halos, split
from .coarse import coarse_field
from .conjugate import Posterior
from .expert import MAX_ROWS, ExpertFitter, Fitted, Part
from .gate import learn_gate
from .level import Level, fit_parts, groups_of
from .outliers import set_outliers_aside
from .pilot import Pilot, PilotFitter
from .pooled import pooled_posterior
from .priors import Prior, UserPrior
from .sample import Sample
from .settings import Settings
from .stack import Cells, Stack
from .table import Pooled, Scatter, Table, pool_sites

# With no size given, up to this many rows make one exact model.
_MAX_UNSPLIT = 1000
_CELL_SIZE = 128
_RANDOM_SIZE = 500
_N_GLOBAL = 4
_GLOBAL_SIZE = 500
# A field from the global experts' sites is coarse only if they are a small share of all.
_MIN_SITES_FOR_COARSE = 20 * _N_GLOBAL * _GLOBAL_SIZE
# The prior variance of a cell's level, relative to the field's.
_LEVEL_VARIANCE = 1e3


class Outcome(NamedTuple):
    """A stack, and what the fit found on the way. Three arrays have an entry per row."""

    stack: Stack
    pilot: Pilot
    labels: Indices
    log_density: Floats
    is_outlier: np.ndarray
    gap: float


def _check_size(n_rows: int, remedy: str) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(
            f"A partition would have {n_rows:,} rows, and the limit is {MAX_ROWS:,}. {remedy}"
        )


def _pool(sample: Sample, pilot: Pilot) -> Pooled:
    table = sample.relative_to(pilot.variance)
    return pool_sites(table, sample.targets, sample.sites, pilot.center.noise_ratio)


class StackFitter:
    """Fits targets that share their known noise."""

    def __init__(
        self,
        settings: Settings,
        pilots: PilotFitter,
        prior: UserPrior,
        rows: Rows,
        targets: Floats,
        known_noise: Floats,
    ) -> None:
        self.settings = settings
        self.pilots = pilots
        self.user_prior = prior
        self.rng = pilots.rng
        self.basis = TrendBasis.from_rows(rows, settings.trend)
        # Numbering by content makes the model independent of the order of the rows.
        sites = shuffled_sites(rows.points, self.rng)
        self.n_sites = int(sites.max()) + 1
        table = Table(rows.points, self.basis(rows), known_noise, np.ones(len(sites)))
        self.sample = Sample(table, targets, sites)
        self.is_outlier = np.zeros(len(sites), bool)
        if pilots.uses_defaults:
            self.sample, self.is_outlier = set_outliers_aside(self.sample, pilots)
        if self.is_outlier.any() and settings.is_centered and not len(self.basis.terms):
            # The wild values are in the sample mean, so it cannot serve as the prior mean.
            self.basis = TrendBasis.from_rows(rows, "constant")
            table = self.sample.table._replace(terms=self.basis(rows))
            self.sample = self.sample._replace(table=table)

    def fit(self) -> Outcome:
        settings = self.settings
        n_rows = len(self.sample.sites)
        is_small = settings.size is None and settings.labels is None and n_rows <= _MAX_UNSPLIT
        if settings.partition is None or (settings.partition == "spatial" and is_small):
            _check_size(n_rows, 'Use partition="spatial".')
            return self._fit_wide(np.zeros(n_rows, dtype=np.intp), self.sample.shuffled(self.rng))
        # Rows at one place need no split, and a cell pools them however many they are.
        if settings.partition == "spatial" or (self.n_sites == 1 and settings.labels is None):
            return self._fit_cells()
        order = self.sample.shuffled(self.rng)
        labels = settings.labels
        if labels is None:
            labels = np.empty(n_rows, dtype=np.intp)
            labels[order] = np.arange(n_rows) % -(-n_rows // (settings.size or _RANDOM_SIZE))
        _check_size(
            np.bincount(labels).max(), "Lower partition_size, or use more partition_labels."
        )
        return self._fit_wide(labels, order)

    def _prior(self, pilot: Pilot) -> Prior:
        known = float(np.median(self.sample.table.known_noise)) / pilot.variance
        ratio = pilot.center.noise_ratio + known
        return self.user_prior.complete(self.basis, pilot.coefficients, pilot.variances, ratio)

    def _wide_level(
        self, sample: Sample, pilot: Pilot, members: list[Indices]
    ) -> tuple[Level, list[Fitted]]:
        table = sample.relative_to(pilot.variance)
        fitter = ExpertFitter(pilot.grid, self._prior(pilot), self.settings.n_folds)
        parts = [Part(table.take(rows), sample.targets[rows], len(rows)) for rows in members]
        fits = fit_parts(fitter, parts, self.settings.runner)
        return Level(pilot.grid, table, members, [one.expert for one in fits]), fits

    def _fit_wide(self, labels: Indices, order: Indices) -> Outcome:
        """Fit parts that each speak for all of space, and weigh them."""
        members = [order[group] for group in groups_of(labels[order])]
        # The grid has to suit the distances within a part.
        pilot = self.pilots.fit(self.sample.take(max(members, key=len)))
        level, fits = self._wide_level(self.sample, pilot, members)
        log_density = np.empty(len(labels))
        gap = max(one.gap for one in fits)
        log_density[np.concatenate(members)] = np.concatenate([one.log_density for one in fits])
        weights = np.ones(1)
        if len(members) > 1:
            table = held_out_densities(
                level, self.sample.targets, labels, log_density, order, self.settings.runner
            )
            if self.settings.combine == "stacking":
                weights, second_gap = stack(table)
                gap = max(gap, second_gap)
            else:
                weights = pseudo_bma(table, self.rng)
        model = Stack(self.basis, level, weights)
        return Outcome(model, pilot, labels, log_density, self.is_outlier, gap)

    def _plan_cells(self) -> tuple[Indices | None, int, int]:
        """Return the user's cell of each site, if any, and the sizes of a cell and of a halo."""
        settings = self.settings
        given = None
        size = largest = min(settings.size or _CELL_SIZE, self.n_sites)
        if settings.labels is not None:
            # The rows of a site go together, to the least of their labels.
            given = np.full(self.n_sites, settings.labels.max())
            np.minimum.at(given, self.sample.sites, settings.labels)
            _, given, counts = np.unique(given, return_inverse=True, return_counts=True)
            size = round(counts.mean())
            largest = counts.max()
        halo = round(settings.halo * size)
        remedy = "Lower partition_size or halo, or use more partition_labels."
        _check_size(min(largest + halo, self.n_sites), remedy)
        return given, size, halo

    def _fit_cells(self) -> Outcome:
        """Fit the coefficients on all rows, then global experts, then the cells, then the gate."""
        sample = self.sample
        runner = self.settings.runner
        labels, size, halo = self._plan_cells()
        pilot = self.pilots.fit(sample)
        center = pilot.center
        pooled = _pool(sample, pilot)
        points = pooled.table.points
        places = MetricSearch(points[:1], center.map).embed(points)
        tasks = [(MetricSearch, points, center.map), (split, places, size)]
        search, *made = runner.local.map(call, tasks if labels is None else tasks[:1], "Splitting")
        labels = made[0] if labels is None else labels
        blender = Blender(points, labels, center.map, search)
        cores = blender.cores
        halos = find_halos(blender, places, halo, runner.local)
        prior = self._prior(pilot)
        n_rows = len(sample.sites)
        doubts_range = self.pilots.fits_range
        shared = pooled_posterior(
            center, prior, pooled, n_rows, labels, cores, halos, doubts_range, runner
        )
        wide, wide_fits = self._global_level(pilot)

        local = pilot
        is_residual = self.n_sites >= _MIN_SITES_FOR_COARSE
        if is_residual:
            coarse = coarse_field(wide, points, runner)
            sample = sample._replace(targets=sample.targets - coarse[sample.sites])
            local = self.pilots.refit(pilot, sample, is_sparser=False)
        level, fits = self._cell_level(sample, local, shared, cores, halos)
        gate = learn_gate(level, blender, wide, is_residual, pooled.targets, self.rng, runner)

        log_density = np.empty(self.n_sites)
        log_density[np.concatenate(cores)] = np.concatenate([one.log_density for one in fits])
        weights = np.full(len(wide.experts), 1 / len(wide.experts))
        return Outcome(
            Stack(self.basis, wide, weights, Cells(level, blender, center, gate, is_residual)),
            pilot,
            labels[sample.sites],
            log_density[sample.sites],
            self.is_outlier,
            max(one.gap for one in fits + wide_fits),
        )

    def _cell_level(
        self,
        sample: Sample,
        pilot: Pilot,
        shared: Posterior,
        cores: list[Indices],
        halos: list[Indices],
    ) -> tuple[Level, list[Fitted]]:
        """Fit what the shared coefficients leave, with a free level in each cell."""
        pooled = _pool(sample, pilot)
        table = pooled.table
        residuals = pooled.targets - pooled.table.terms @ shared.mean
        if not table.terms.size:
            table = table._replace(terms=np.ones((self.n_sites, 1)))
        scatter = Scatter(pooled, sample.sites, shared.mean, pilot.center.noise_ratio)
        members = [np.concatenate(pair) for pair in zip(halos, cores, strict=True)]
        parts = [
            Part(table.take(rows), residuals[rows], len(core), scatter.within(rows))
            for rows, core in zip(members, cores, strict=True)
        ]
        prior = self._prior(pilot)._replace(
            mean=np.zeros((1, residuals.shape[1])), precision=np.array([[1 / _LEVEL_VARIANCE]])
        )
        fitter = ExpertFitter(pilot.grid, prior, self.settings.n_folds)
        fits = fit_parts(fitter, parts, self.settings.runner)
        return Level(pilot.grid, table, members, [one.expert for one in fits], shared), fits

    def _global_level(self, pilot: Pilot) -> tuple[Level, list[Fitted]]:
        """Fit a few experts on random sites, with a grid that suits their wider spacing."""
        head = self.sample.head(_N_GLOBAL * _GLOBAL_SIZE)
        order = head.shuffled(self.rng)
        sample = head.take(order[first_rows(head.sites[order])])
        n_sites = len(sample.sites)
        members = np.array_split(np.arange(n_sites), -(-n_sites // _GLOBAL_SIZE))
        if len(members) > 1:
            pilot = self.pilots.refit(pilot, sample.take(members[0]), is_sparser=True)
        return self._wide_level(sample, pilot, members)


def fit_stacks(
    settings: Settings, pilots: PilotFitter, prior: UserPrior, data: TrainingData
) -> list[Outcome]:
    """Fit the targets together, or one by one if their known noise differs."""
    noise = data.known_noise
    groups = [(prior, data.targets)]
    if (noise != noise[:, :1]).any():
        groups = [(prior.of_target(t), data.targets[:, [t]]) for t in range(noise.shape[1])]
    outcomes = []
    for (own_prior, targets), own_noise in zip(groups, noise.T, strict=False):
        own_pilots = replace(pilots, rng=deepcopy(pilots.rng))
        fitter = StackFitter(settings, own_pilots, own_prior, data.rows, targets, own_noise)
        outcomes.append(fitter.fit())
    return outcomes
