"""From an estimator's choices and one target's rows to the regions' problem and their start."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import varying_columns
from sklgp._data.labels import random_order
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._fitting.kernel_search import KernelFit, KernelSearch
from sklgp._solvers.trend import least_squares

from .grouping import Grouping, group_rows
from .mixture import ordinary_rows
from .parameters import INTERCEPT, LENGTHS, NOISE, TREND, VARIANCE
from .priors import Priors
from .region import (
    NOISE_FLOOR,
    ROWS_PER_TERM,
    RegionColumns,
    RegionProblem,
    RegionUnits,
    steep_trend,
)
from .region_kernel import DEFAULT_NUS, DEFAULT_ODDS, DEFAULT_STRETCHES, KernelParts, RegionKernel
from .stationary import N_START_ROWS, fit_stationary, leave_one_out_error
from .ties import squared_misses, tie_steps

# A region's evidence is cubic in its columns, and is computed for every move.
MAX_REGION_COLUMNS = 100
# By default a region has this many rows, and so many more than its columns, so that some are
# left to measure the noise.
_LEAST_ROWS = 8
_SPARE_ROWS = 3
# Regions differ, so the metric of their neighbours follows the start only within these logs.
_LOG_LENGTH_RANGE = (-1.5, 2.0)


@dataclass(frozen=True)
class RegionOptions:
    """An estimator's checked parameters for its regions, named as in `TreedGPRegressor`."""

    kernel: Kernel | None
    leaf_model: str
    single_index: bool
    gp_features: Indices
    leaf_priors: dict[str, Any]
    min_samples_leaf: int | None
    max_exact_samples: int
    search: KernelSearch


class RegionSetup:
    """One target's ordinary rows in random order, their `problem`, and a first region's `start`.

    `fixed_noise` replaces the learned noise, and is in the target's units. `start` holds the real
    parameters. `stationary` is the user's kernel as it was fitted for that, if there is one.
    """

    def __init__(
        self,
        options: RegionOptions,
        data: TrainingData,
        fixed_noise: float | None,
        rng: np.random.Generator,
    ) -> None:
        self.options = options
        self._parts = None if options.kernel is None else KernelParts.of(options.kernel)
        if self._parts and self._parts.fixes_noise and fixed_noise is None:
            fixed_noise = self._parts.noise
        self.table, self._y, self._known_noise = ordinary_rows(data)
        self._reorder(random_order(np.column_stack([self.table, self._y, self._known_noise]), rng))

        self._learns_noise = fixed_noise is None
        self._is_conjugate = bool(
            self._learns_noise
            and self._known_noise.max() <= NOISE_FLOOR
            and not (self._parts and self._parts.fixes_variance)
        )
        columns = self._choose_columns()
        steep = steep_trend(columns, self.table, self._y)
        if steep is not None:
            self._y = self._y - columns.basis(self.table) @ steep
        unit = float(np.hypot.reduce(np.abs(self._y)) / np.sqrt(len(self._y))) or 1.0
        self.units = RegionUnits(
            columns, unit, (fixed_noise or 0.0) / unit / unit, options.single_index, steep
        )
        default_rows = max(_LEAST_ROWS, len(columns.columns) + _SPARE_ROWS)
        self.min_rows = options.min_samples_leaf or default_rows

        self.stationary: KernelFit | None = None
        priors = self._priors()
        self.start, stationary_error = self._starting_values(priors, rng)
        grouping = self._group_rows()
        if options.single_index:
            self.start[LENGTHS:] = np.exp(-self.start[LENGTHS:])
        sites = self._sites()
        self.problem = RegionProblem(
            points=sites.points,
            values=np.hstack([sites.terms, sites.targets]),
            known_noise=sites.known_noise,
            squared_misses=squared_misses(self._tie_steps(), stationary_error),
            grouping=grouping,
            max_exact=options.max_exact_samples,
            kernel=self._region_kernel(),
            priors=priors,
            conjugate=self._is_conjugate,
            learns_noise=self._learns_noise,
        )

    def _reorder(self, order: Indices) -> None:
        self.table = self.table[order]
        self._y = self._y[order]
        self._known_noise = self._known_noise[order]

    def _sites(self, rows: slice = slice(None)) -> Sites:
        return self.units.sites(self.table[rows], self._y[rows], self._known_noise[rows])

    def _choose_columns(self) -> RegionColumns:
        options = self.options
        varies = varying_columns(self.table)[options.gp_features]
        self._is_seen = varies & (options.leaf_model != "constant")
        columns = options.gp_features[self._is_seen]
        if len(columns) > MAX_REGION_COLUMNS:
            raise ValueError(
                f"The leaves would model {len(columns):,} columns, and the limit is "
                f"{MAX_REGION_COLUMNS}. List fewer in gp_features."
            )
        self._model = options.leaf_model if len(columns) else "constant"
        self._has_process = self._model.startswith("gp")
        is_isotropic = bool(
            self._parts and len(self._parts.lengths) == 1 and not options.single_index
        )
        self._n_lengths = 0
        if self._has_process:
            self._n_lengths = 1 if is_isotropic else len(columns)
        return RegionColumns.from_table(
            self.table, columns, is_isotropic, self._model != "constant"
        )

    def _relative_lengths(self, log_lengths: Floats) -> Floats:
        """Turn a given kernel's log length scales, on the first axis, into the sampler's."""
        if len(log_lengths) > 1:
            log_lengths = log_lengths[self._is_seen]
        return (log_lengths.T - np.log(self.units.columns.length_units[: self._n_lengths])).T

    def _priors(self) -> Priors:
        options = self.options
        parts = self._parts
        odds = [1.0] if parts else DEFAULT_ODDS
        priors = Priors.for_regions(
            options.leaf_priors, self._model, self._n_lengths, odds, options.single_index
        )
        if not self._learns_noise:
            priors.free[NOISE] = priors.shared_spreads[NOISE] = 0
        if parts and parts.fixes_lengths:
            priors.free[LENGTHS:] = priors.shared_spreads[LENGTHS:] = 0
        if parts and parts.fixes_variance:
            priors.free[VARIANCE] = priors.shared_spreads[VARIANCE] = 0
        priors.free[VARIANCE] &= not self._is_conjugate
        # The predictive variance of the smallest region must be finite, which takes over 2 degrees.
        least = 2.5 - min(len(self._y), self.min_rows)
        return priors._replace(degrees=np.maximum(priors.degrees, least))

    def _tie_steps(self) -> Floats:
        return tie_steps(self._y / self.units.unit, self.min_rows) * self._learns_noise

    def _fit_stationary(self, rng: np.random.Generator) -> tuple[Floats, float]:
        """Return one GP's values of a region's real parameters, and its mean squared error.

        Only ties need that error. Where it is not measured it is 1, the mean square of y.
        """
        options = self.options
        sample = slice(N_START_ROWS)
        found = np.zeros(LENGTHS + self._n_lengths)
        if options.kernel is None:
            unit = 1.0
            rows = self._sites()
            if len(rows) > ROWS_PER_TERM * rows.terms.shape[1]:
                rows = rows.less_trend(least_squares([rows.values], 1).coefficients)
            kernel = fit_stationary(None, rows, options.search, rng).kernel
            parts = KernelParts.of(kernel)
            found[LENGTHS:] = np.log(parts.lengths)
            rows = rows.take(np.arange(len(rows))[sample])
        else:
            # A user's kernel is in the units of X and of the normalised target.
            unit = self.units.unit
            points = np.ascontiguousarray(self.table[sample, options.gp_features])
            rows = Sites.of_rows(points, self._y[sample, None], self._known_noise[sample])
            self.stationary = fit_stationary(options.kernel, rows, options.search, rng)
            kernel = self.stationary.kernel
            parts = KernelParts.of(kernel)
            found[LENGTHS:] = self._relative_lengths(np.log(parts.lengths))
        found[NOISE] = np.log(max(parts.noise / parts.variance, NOISE_FLOOR))
        found[VARIANCE] = np.log(parts.variance) - 2 * np.log(unit)
        is_measured = self._tie_steps().any() and np.ptp(self._y[sample]) > 0
        return found, leave_one_out_error(kernel, rows) / unit / unit if is_measured else 1.0

    def _starting_values(self, priors: Priors, rng: np.random.Generator) -> tuple[Floats, float]:
        """Return the first region's real parameters, and a stationary GP's mean squared error."""
        found = np.zeros(len(priors.medians))
        error = 1.0
        is_taken = priors.spreads > 0
        is_taken[[TREND, INTERCEPT]] = False
        if self._has_process:
            found, error = self._fit_stationary(rng)
        else:
            is_taken[VARIANCE] = False
        if self._parts and self._has_process:
            is_taken[VARIANCE] |= self._parts.fixes_variance
            is_taken[LENGTHS:] |= self._parts.fixes_lengths
        return np.where(is_taken, found, priors.medians), error

    def _group_rows(self) -> Grouping:
        """Put the rows in the order that Vecchia blocks need, if a region can be that large."""
        if not self._has_process or len(self._y) <= self.options.max_exact_samples:
            return Grouping.unused(len(self._y))
        metric = np.exp(-np.round(np.clip(self.start[LENGTHS:], *_LOG_LENGTH_RANGE)))
        order, grouping = group_rows(self.units.columns.points(self.table) * metric)
        self._reorder(order)
        return grouping

    def _region_kernel(self) -> RegionKernel:
        single_index = self.options.single_index
        if self._parts and self._has_process:
            bounds = np.ascontiguousarray(self._relative_lengths(self._parts.log_length_bounds()))
            return RegionKernel(np.array([self._parts.nu]), np.ones(1), bounds, single_index)
        bounds = np.tile([-np.inf, np.inf], (self._n_lengths, 1))
        return RegionKernel(
            np.array(DEFAULT_NUS), np.array(DEFAULT_STRETCHES), bounds, single_index
        )
