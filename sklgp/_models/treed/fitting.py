"""From an estimator's settings and one target's rows to a problem, a start and a forest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._data.categories import Categories
from sklgp._data.columns import varying_columns
from sklgp._data.sites import label_rows
from sklgp._fitting.optimize import Optimizer
from sklgp._mcmc.grouping import Grouping, group_rows
from sklgp._mcmc.priors import Priors
from sklgp._mcmc.region_kernel import DEFAULT_NUS, DEFAULT_STRETCHES, KernelParts, RegionKernel
from sklgp._mcmc.ties import squared_misses, tie_steps
from sklgp._utils.parallel import Runner

from .chain import Chain, Schedule
from .forest import Forest
from .layout import RegionColumns, SplitColumns
from .problem import NOISE_FLOOR, Problem
from .start import resume_state, save_state, single_leaf
from .state import INTERCEPT, LENGTHS, NOISE, TREND, VARIANCE
from .stationary import N_START_ROWS, StationaryFit

MAX_LEAF_COLUMNS = 100


@dataclass(frozen=True)
class Settings:
    """An estimator's checked parameters, with its column selections as indices."""

    kernel: Kernel | None
    leaf_model: str
    single_index: bool
    gp_features: Indices
    split_features: Indices
    categories: Categories
    leaf_priors: dict[str, Any]
    split_prior: tuple[float, float]
    max_depth: int | None
    min_samples_leaf: int | None
    max_exact: int
    optimizer: Optimizer
    runner: Runner


class TargetFit:
    """Sets up one target's chains, and gathers their draws.

    `fixed_noise` replaces the learned noise. It and `known_noise` are in the units of y squared.
    """

    def __init__(
        self,
        settings: Settings,
        table: Floats,
        y: Floats,
        known_noise: Floats,
        fixed_noise: float | None,
        rng: np.random.Generator,
    ) -> None:
        self.settings = settings
        self.rng = rng
        self.parts = None if settings.kernel is None else KernelParts.of(settings.kernel)
        if self.parts and self.parts.fixes_noise and fixed_noise is None:
            fixed_noise = self.parts.noise
        # Sorting first makes the shuffle the same whatever order the rows came in.
        order = np.argsort(label_rows(np.column_stack([table, y, known_noise])), kind="stable")
        order = order[rng.permutation(len(order))]
        self.table = table[order]
        self.y = y[order]
        self.known_noise = known_noise[order]
        self.unit = float(np.hypot.reduce(np.abs(y)) / np.sqrt(len(y))) or 1.0
        self.learns_noise = fixed_noise is None
        self.fixed_noise = (fixed_noise or 0.0) / self.unit / self.unit
        self.conjugate = bool(
            self.learns_noise
            and known_noise.max() <= NOISE_FLOOR
            and not (self.parts and self.parts.fixes_variance)
        )
        self.varies = varying_columns(table)
        self._choose_leaf_columns()
        self.fitted_kernel: Kernel | None = None
        self.converged = True
        priors = self._priors()
        reals, error = self._starting_values(priors, bool(self._tie_steps().any()))
        grouping = self._group(reals)
        self.problem = self._problem(priors, grouping, squared_misses(self._tie_steps(), error))
        if settings.single_index:
            reals[LENGTHS:] = np.exp(-reals[LENGTHS:])
        self.start = single_leaf(self.problem, reals)

    def _choose_leaf_columns(self) -> None:
        settings = self.settings
        self.is_seen = self.varies[settings.gp_features] & (settings.leaf_model != "constant")
        columns = settings.gp_features[self.is_seen]
        if len(columns) > MAX_LEAF_COLUMNS:
            raise ValueError(
                f"The leaves would model {len(columns):,} columns, and the limit is "
                f"{MAX_LEAF_COLUMNS}. List fewer in gp_features."
            )
        self.leaf_model = settings.leaf_model if len(columns) else "constant"
        self.is_curved = self.leaf_model.startswith("gp")
        self.isotropic = bool(
            self.parts and len(self.parts.lengths) == 1 and not settings.single_index
        )
        self.n_lengths = (1 if self.isotropic else len(columns)) if self.is_curved else 0
        self.columns = RegionColumns.from_table(
            self.table, columns, self.isotropic, self.leaf_model != "constant"
        )

    def _relative_lengths(self, log_lengths: Floats) -> Floats:
        """Turn a given kernel's log length scales, on the first axis, into the sampler's."""
        if len(log_lengths) > 1:
            log_lengths = log_lengths[self.is_seen]
        return (log_lengths.T - np.log(self.columns.length_units[: self.n_lengths])).T

    def _priors(self) -> Priors:
        settings = self.settings
        parts = self.parts
        n_families = 1 if parts else len(DEFAULT_NUS)
        priors = Priors.for_leaves(
            settings.leaf_priors, self.leaf_model, self.n_lengths, n_families, settings.single_index
        )
        if not self.learns_noise:
            priors.free[NOISE] = priors.shared_spreads[NOISE] = 0
        if parts and parts.fixes_lengths:
            priors.free[LENGTHS:] = priors.shared_spreads[LENGTHS:] = 0
        if parts and parts.fixes_variance:
            priors.free[VARIANCE] = priors.shared_spreads[VARIANCE] = 0
        priors.free[VARIANCE] &= not self.conjugate
        # The predictive variance of a leaf of one row must be finite.
        least = 2.5 - min(len(self.y), self.min_leaf)
        return priors._replace(degrees=np.maximum(priors.degrees, least))

    @property
    def min_leaf(self) -> int:
        return self.settings.min_samples_leaf or max(8, len(self.columns.columns) + 3)

    def _tie_steps(self) -> Floats:
        return tie_steps(self.y / self.unit, self.min_leaf) * self.learns_noise

    def _fit_stationary(self, has_ties: bool) -> tuple[Floats, float]:
        """Return one GP's values of a leaf's real parameters, and its mean squared error.

        Only ties need that error. Where it is not measured it is 1, the mean square of y.
        """
        settings = self.settings
        sample = slice(N_START_ROWS)
        table = self.table[sample]
        y = self.y[sample]
        known = self.known_noise[sample]
        search = (settings.optimizer, settings.runner, self.rng)
        found = np.zeros(LENGTHS + self.n_lengths)
        if settings.kernel is None:
            y = y / self.unit
            basis = self.columns.basis(table)
            unit = 1.0
            if len(y) > 3 * basis.shape[1]:
                y = y - basis @ np.linalg.lstsq(basis, y, rcond=1e-8)[0]
            known = known / self.unit / self.unit + self.fixed_noise
            stationary = StationaryFit(self.columns.points(table), y, known, *search)
            kernel = stationary.default()[0]
            parts = KernelParts.of(kernel)
            found[LENGTHS:] = np.log(parts.lengths)
        else:
            stationary = StationaryFit(table[:, settings.gp_features], y, known, *search)
            kernel, self.converged = stationary.given(settings.kernel)
            self.fitted_kernel = kernel
            parts = KernelParts.of(kernel)
            unit = self.unit
            found[LENGTHS:] = self._relative_lengths(np.log(parts.lengths))
        found[NOISE] = np.log(max(parts.noise / parts.variance, NOISE_FLOOR))
        found[VARIANCE] = np.log(parts.variance) - 2 * np.log(unit)
        is_measured = has_ties and np.ptp(self.y[sample]) > 0
        return found, stationary.held_out_error(kernel) / unit / unit if is_measured else 1.0

    def _starting_values(self, priors: Priors, has_ties: bool) -> tuple[Floats, float]:
        """Return the first leaf's real parameters, and a stationary GP's mean squared error."""
        found = np.zeros(len(priors.medians))
        error = 1.0
        is_taken = priors.spreads > 0
        is_taken[[TREND, INTERCEPT]] = False
        if self.is_curved:
            found, error = self._fit_stationary(has_ties)
        else:
            is_taken[VARIANCE] = False
        if self.parts and self.is_curved:
            is_taken[VARIANCE] |= self.parts.fixes_variance
            is_taken[LENGTHS:] |= self.parts.fixes_lengths
        return np.where(is_taken, found, priors.medians), error

    def _group(self, reals: Floats) -> Grouping:
        """Put the rows in the order that Vecchia blocks need, if a leaf can be that large."""
        if not self.is_curved or len(self.y) <= self.settings.max_exact:
            return Grouping.unused(len(self.y))
        # Leaves differ, so the search takes only a coarse hint from the length scales.
        metric = np.exp(-np.round(np.clip(reals[LENGTHS:], -1.5, 2.0)))
        order, grouping = group_rows(self.columns.points(self.table) * metric)
        self.table = self.table[order]
        self.y = self.y[order]
        self.known_noise = self.known_noise[order]
        return grouping

    def _leaf_kernel(self) -> RegionKernel:
        bounds = np.tile([-np.inf, np.inf], (self.n_lengths, 1))
        nus = np.array(DEFAULT_NUS)
        stretches = np.array(DEFAULT_STRETCHES)
        if self.parts and self.is_curved:
            bounds = np.ascontiguousarray(self._relative_lengths(self.parts.log_length_bounds()))
            nus = np.array([self.parts.nu])
            stretches = np.ones(1)
        return RegionKernel(nus, stretches, bounds, self.settings.single_index)

    def _problem(self, priors: Priors, grouping: Grouping, misses: Floats) -> Problem:
        settings = self.settings
        self.splits = SplitColumns.from_table(
            self.table,
            settings.split_features[self.varies[settings.split_features]],
            settings.categories,
        )
        known = self.known_noise / self.unit / self.unit + self.fixed_noise
        return Problem(
            points=self.columns.points(self.table),
            values=np.column_stack([self.columns.basis(self.table), self.y / self.unit]),
            known_noise=np.clip(known, NOISE_FLOOR / 100, 1e100),
            squared_misses=misses,
            grouping=grouping,
            max_exact=settings.max_exact,
            kernel=self._leaf_kernel(),
            priors=priors,
            conjugate=self.conjugate,
            learns_noise=self.learns_noise,
            levels=self.splits.levels,
            n_levels=self.splits.n_levels,
            categorical=self.splits.categorical,
            split_prior=settings.split_prior,
            max_depth=settings.max_depth,
            min_leaf=self.min_leaf,
        )

    def tasks(self, schedule: Schedule, ends: list[dict[str, Any]]) -> list[tuple]:
        """Return the arguments of `run_chain` for each chain, which continues one of any `ends`."""
        tasks = []
        layout = (self.columns, self.splits, self.settings.categories)
        for chain in range(schedule.n_chains):
            start = self.start
            last_thin = None
            if ends:
                end = ends[chain % len(ends)]
                start = resume_state(end, start, self.problem, *layout)
                last_thin = end["thin"]
            seed = int(self.rng.integers(2**63))
            tasks.append((self.problem, start, last_thin, schedule, chain, seed))
        return tasks

    def save_end(self, chain: Chain) -> dict[str, Any]:
        """Return what `tasks` needs to continue a chain."""
        saved = save_state(chain.end, self.columns, self.splits, self.settings.categories)
        return saved | {"thin": chain.thin}

    def forest(self, chains: list[Chain]) -> Forest:
        """Return the chains' kept draws, in order."""
        draws = [(state, fits) for chain in chains for _, state, fits in chain.kept]
        rows = (self.columns, self.splits, self.table, self.fixed_noise, self.unit)
        return Forest.from_draws(draws, self.problem, *rows, self.rng)
