"""The steps that turn training rows into a fitted field."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.gibbs_parts import adapt_kernel
from sklgp._covariance.kernel_forms import ObjectForm, kernel_form
from sklgp._data.sites import first_rows, shuffled_sites
from sklgp._data.training import TrainingData
from sklgp._fitting.calibration import Calibration
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._fitting.holdout import Holdout
from sklgp._fitting.kernel_search import DefaultSearch
from sklgp._fitting.optimize import Optimizer
from sklgp._fitting.wild_values import OutlierSearch
from sklgp._solvers.trend import TrendBasis, least_squares
from sklgp._solvers.vecchia import Observations
from sklgp._utils.parallel import Runner

from .designs import eligible_designs
from .field import Field
from .kernel_search import fit_kernel
from .local_fit import LocalFit
from .member import Design, Member
from .sites import Sites
from .trend_fit import fit_trend

# Up to here the likelihood of a user's kernel is exact when every site is a neighbour.
_MAX_EXACT_LIKELIHOOD = 1000
_MIN_SITES_TO_VALIDATE = 20
_N_VALIDATED = 2000
_MAX_TREND_ROUNDS = 6
# The trend has settled when it moves by less than this many standard errors.
_SETTLED = 0.3


@dataclass(frozen=True)
class Settings:
    """The estimator's parameters, as a fit needs them."""

    kernel: Kernel | None
    method: str
    n_neighbors: int | None
    n_candidates: int | None
    local_fit: str | None
    per_column: bool
    trend: str | None
    has_known_noise: bool
    optimizer: Optimizer
    runner: Runner


class FieldFitter:
    """Fits targets that share a kernel and their known noise."""

    def __init__(
        self,
        settings: Settings,
        data: TrainingData,
        targets: Floats,
        known_noise: Floats,
        rng: np.random.Generator,
    ) -> None:
        self.settings = settings
        self.data = data
        self.rng = rng
        self.known_noise = known_noise
        self.n_targets = targets.shape[1]
        self.labels = shuffled_sites(data.rows.points, rng)
        self.site_rows = first_rows(self.labels)
        self.points = data.rows.points[self.site_rows]
        self.designs = eligible_designs(
            settings.method,
            settings.n_neighbors,
            settings.n_candidates,
            self.points,
            bool(settings.local_fit),
            data.targets.shape[1] // self.n_targets,
        )
        self.basis = TrendBasis.from_rows(data.rows, settings.trend)
        self.values = np.hstack([targets, self.basis(data.rows)])
        self.coefficients = np.zeros((len(self.basis.terms), self.n_targets))
        self.coefficient_root = np.empty((len(self.basis.terms), 0))
        self.converged = True
        self.is_outlier = np.zeros(len(targets), dtype=bool)

    def fit(self) -> Field:
        """Fit the kernels and the trend, then validate designs and blends."""
        if len(self.coefficients):
            self._shift_trend(*least_squares([self.values], self.n_targets))
        given = self.settings.kernel
        kernels = self._fit_defaults() if given is None else [self._fit_given(clone(given))]
        sites = self._sites(kernels[0])
        kernels, design, local_fit, calibration = self._validate(kernels, sites)
        return Field(
            kernels,
            sites,
            self.data.row_numbers[self.site_rows],
            design,
            self.basis,
            self.coefficients,
            self.coefficient_root,
            local_fit,
            calibration,
        )

    def _sites(self, kernel: Kernel) -> Sites:
        white = kernel_form(kernel, self.points).covariance().noise(self.points)
        return Sites.from_rows(self.points, self.labels, self.values, self.known_noise, white)

    def _observations(self, pooled: bool = True) -> Observations:
        labels = self.labels if pooled else np.argsort(np.argsort(self.labels, kind="stable"))
        residuals = self.values[:, : self.n_targets]
        return Observations.from_rows(self.data.rows.points, labels, residuals, self.known_noise)

    def _shift_trend(self, change: Floats, root: Floats) -> None:
        self.values[:, : self.n_targets] -= self.values[:, self.n_targets :] @ change
        self.coefficients = self.coefficients + change
        self.coefficient_root = root

    def _refit_trend(self, kernel: Kernel) -> bool:
        """Fit the trend under a kernel, and say whether it moved enough to refit the kernel."""
        if not len(self.coefficients):
            return False
        change, root = fit_trend(
            Member(kernel, self._sites(kernel)),
            self.labels,
            self.values,
            self.known_noise,
            self.n_targets,
            self.designs[0].method == "all",
            self.settings.runner,
        )
        self._shift_trend(change, root)
        return bool((_SETTLED * np.linalg.norm(root, axis=1) < np.abs(change).T).any())

    def _fit_given(self, kernel: Kernel) -> Kernel:
        optimizer = self.settings.optimizer
        runner = self.settings.runner
        # A search fills in what a Gibbs kernel leaves open better than `adapt_kernel` can.
        start = kernel
        kernel = adapt_kernel(kernel, self.points)
        pooled = not isinstance(kernel_form(kernel, self.points), ObjectForm)
        n_exact = min(self.settings.n_neighbors or 0, _MAX_EXACT_LIKELIHOOD)
        self._refit_trend(kernel)
        for _ in range(_MAX_TREND_ROUNDS if optimizer.method and kernel.n_dims else 0):
            kernel, self.converged = fit_kernel(
                start, self._observations(pooled), n_exact, optimizer, self.rng, runner
            )
            start = kernel
            if not self._refit_trend(kernel):
                break
            optimizer = replace(optimizer, n_restarts=0)
        return kernel

    def _default_kernels(self) -> DefaultKernels:
        variance = float(np.mean(self.values[~self.is_outlier, 0] ** 2))
        return DefaultKernels(self.points, variance, self.data.on_sphere, rotate=True)

    def _fit_defaults(self) -> list[Kernel]:
        self._refit_trend(self._default_kernels().rough_kernel())
        tools = (self.settings.optimizer, self.settings.runner)
        outliers = OutlierSearch(self.data.rows.points, self.labels, self.data.on_sphere, *tools)
        extra = outliers.extra_noise(self.values[:, 0], self.known_noise)
        self.known_noise = self.known_noise + extra
        self.is_outlier = extra > 0
        defaults = self._default_kernels()
        search = DefaultSearch(defaults, *tools)
        for _ in range(_MAX_TREND_ROUNDS // 2):
            pilot = search.pilot(self._observations())
            if not self._refit_trend(defaults.kernel(pilot, all_columns=True)):
                break
        candidates = search.candidates(self._observations(), pilot, self.rng)
        kernels = [defaults.kernel(candidate, all_columns=True) for candidate in candidates]
        self._refit_trend(kernels[0])
        self._optimism = candidates[0].optimism(len(self.labels))
        return kernels

    def _plan_local_fit(self, leader: Member, design: Design) -> LocalFit | None:
        settings = self.settings
        if settings.local_fit is None:
            return None
        return LocalFit.plan(
            leader,
            settings.local_fit,
            settings.per_column,
            self.data.on_sphere,
            design.n_neighbors,
            settings.has_known_noise,
        )

    def _validate(
        self, kernels: list[Kernel], sites: Sites
    ) -> tuple[list[Kernel], Design, LocalFit | None, Calibration | None]:
        """Choose the design and, for default kernels, the blend and its variance."""
        settings = self.settings
        leader = Member(kernels[0], sites)
        design = self.designs[0]
        is_default = settings.kernel is None
        runner = settings.runner
        is_native = not isinstance(kernel_form(kernels[0], self.points), ObjectForm)
        holdout = None
        if (
            len(self.points) >= _MIN_SITES_TO_VALIDATE
            and is_native
            and (is_default or self.designs[1:])
        ):
            n_rows = _N_VALIDATED if is_default and not settings.local_fit else _N_VALIDATED // 4
            is_exact = design.method == "all"
            n_candidates = 1 if is_exact else max(one.n_candidates for one in self.designs)
            holdout = Holdout.draw(
                leader, n_rows, n_rows // 5 if is_exact else n_rows, n_candidates, self.rng, runner
            )
            if self.designs[1:]:
                design = holdout.best_design(leader, self.designs, runner)
        local_fit = self._plan_local_fit(leader, design)
        if not is_default:
            return kernels, design, local_fit, None

        chosen = [0]
        calibration = Calibration.neutral()
        if holdout:
            members = [leader] + [Member(kernel, sites) for kernel in kernels[1:] if not local_fit]
            # A refit has already scaled the variance to its neighbourhood.
            roughness = np.zeros(len(holdout.rows))
            if not local_fit:
                roughness = leader.roughness(self.points[holdout.rows], holdout.candidates)
            chosen, calibration = Calibration.learn(
                holdout.log_gaps,
                holdout.n_single,
                holdout.worth,
                roughness,
                *holdout.errors(members, design, local_fit, runner),
            )
        # The held-out rows also tuned the hyperparameters, so their errors are too small.
        return (
            [kernels[index] for index in chosen],
            design,
            local_fit,
            replace(calibration, inflation=self._optimism),
        )
