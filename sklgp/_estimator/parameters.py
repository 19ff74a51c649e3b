"""The parameters that all estimators share, and what they mean for a fit."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats, Seed
from sklgp._covariance.kernel_checks import check_kernel
from sklgp._covariance.variances import (
    as_relative_start,
    restricts_variance,
    with_mean,
    with_noise,
    without_mean,
)
from sklgp._data.columns import Rows
from sklgp._data.roles import ColumnRoles
from sklgp._data.training import DEFAULT_ALPHA, TargetScaling
from sklgp._data.trend_basis import TREND_DEGREES, TrendBasis
from sklgp._fitting.budgets import THOROUGH, Budget
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.optimize import MAX_RESTARTS, Optimizer
from sklgp._utils.parallel import Runner
from sklgp._utils.validation import (
    check_count,
    check_n_jobs,
    check_number,
    check_option,
    make_generator,
)

from .user_units import UserUnits


class SharedParameters:
    """Checks them, and turns them into searches, kernels and units."""

    # An estimator that does not offer one of these parameters behaves as if it had this value.
    kernel: Kernel | None = None
    structure: str | None = "auto"
    trend: str | None = None
    spatial_features: ArrayLike | slice | None = None
    categorical_features: ArrayLike | slice | None = "from_dtype"
    coordinates: str = "cartesian"
    likelihood: str = "normal"
    noise_level: float | None = None
    alpha: ArrayLike = DEFAULT_ALPHA
    optimizer: str | Callable[..., tuple[Floats, float]] | None = "fmin_l_bfgs_b"
    n_restarts_optimizer: int = 0
    normalize_y: bool | str = "auto"
    copy_X_train: bool = True
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: int = 0

    # Whether the model holds `noise_level` fixed itself, and does not get it as known noise.
    _fixes_noise_itself: ClassVar[bool] = False
    _roles: ColumnRoles
    _scaling: TargetScaling
    _units: UserUnits

    def _check_parameters(self) -> None:
        if self.kernel is not None and not isinstance(self.kernel, Kernel):
            raise ValueError(f"kernel must be a scikit-learn kernel or None, got {self.kernel!r}.")
        check_option("structure", self.structure, ("auto", None))
        if not callable(self.optimizer):
            check_option("optimizer", self.optimizer, ("fmin_l_bfgs_b", None))
        check_count("n_restarts_optimizer", self.n_restarts_optimizer, 0, most=MAX_RESTARTS)
        if self.kernel is not None:
            self._optimizer.check_bounds(self.kernel)
        if self.noise_level is not None:
            check_number("noise_level", self.noise_level, 0)
        check_option("normalize_y", self.normalize_y, ("auto", True, False))
        check_option("trend", self.trend, TREND_DEGREES)
        check_option("copy_X_train", self.copy_X_train, (True, False))
        check_option("coordinates", self.coordinates, ("cartesian", "lonlat"))
        check_n_jobs(self.n_jobs)
        if not isinstance(self.verbose, bool):
            check_count("verbose", self.verbose, 0)

    def _check_kernel(self, points: Floats) -> None:
        check_kernel(self.kernel, points, self._roles.on_sphere)

    def _normalizes_y(self) -> bool:
        return bool(self.normalize_y)

    @property
    def _converts_units(self) -> bool:
        """Whether y is normalised unasked, so that the user's numbers are in its own units."""
        return self.normalize_y == "auto" and self._normalizes_y()

    @property
    def _given_kernel(self) -> Kernel | None:
        """The user's kernel, as a model of y once that is centred."""
        return without_mean(self.kernel) if self.kernel and self._converts_units else self.kernel

    @property
    def _keeps_kernel(self) -> bool:
        return self.kernel is not None and (self.optimizer is None or self.kernel.n_dims == 0)

    @property
    def _fixed_noise(self) -> float | None:
        is_added = self.noise_level is not None and not self._fixes_noise_itself
        return float(self.noise_level or 0) if is_added else None

    def _choose_scaling(self, targets: Floats) -> TargetScaling:
        scaling = TargetScaling.from_targets(targets, self._normalizes_y())
        kernel = self._given_kernel
        scale = scaling.scale
        if self.likelihood != "normal":
            # A log rate has its own unit, and its pseudo-observations' spread is mostly noise.
            return scaling._replace(scale=np.ones(len(scale)))
        if kernel is None or not self._converts_units:
            return scaling
        if self._keeps_kernel:
            return scaling._replace(scale=np.ones(len(scale)))
        if restricts_variance(kernel):
            # The targets share the kernel, so they must share the unit of its numbers.
            return scaling._replace(scale=np.full(len(scale), scale.max()))
        return scaling

    def _starting_kernel(self, points: Floats) -> Kernel | None:
        """Return the user's kernel, for the normalised targets at these points."""
        kernel = self._given_kernel
        if kernel is None:
            return None
        if self._converts_units and not self._keeps_kernel:
            variance = np.exp(np.clip(2 * np.log(self._scaling.scale).mean(), -600, 600))
            kernel = as_relative_start(kernel, float(variance), points)
        return kernel if self._fixed_noise is None else with_noise(kernel, 0.0)

    def _reported(self, kernel: Kernel, target: int = 0) -> Kernel:
        """Return a target's fitted kernel as the user reads it."""
        kernel = self._units.reported(kernel, target, self._scaling.scale)
        has_own_form = self.kernel is not None and self._given_kernel == self.kernel
        if has_own_form or not self._converts_units:
            return kernel
        mean = float(self._scaling.offset[target])
        return with_mean(kernel, mean)

    def _noise_in_units(self, learned: Floats, target: int) -> Floats:
        """Turn a target's learned noise variances into those that the user reads."""
        if self._units.fixed_noise is not None:
            return np.full(learned.shape, self._units.fixed_noise)
        scale = self._scaling.scale[target]
        return learned * scale * scale

    @property
    def _estimates_mean(self) -> bool:
        """Whether the mean of z is in doubt. A user's kernel says not, where y can be centred."""
        return (self.kernel is None or self.likelihood != "normal") and self._normalizes_y()

    def _trend_basis(self, rows: Rows) -> TrendBasis:
        basis = TrendBasis.from_rows(rows, self.trend)
        return basis.with_unknown_mean() if self._estimates_mean else basis

    def _generator(self) -> np.random.Generator:
        # The randomness only picks subsets and starts, and users expect a refit to agree.
        return make_generator(0 if self.random_state is None else self.random_state)

    @property
    def _runner(self) -> Runner:
        return Runner(self.n_jobs, self.verbose)

    @property
    def _optimizer(self) -> Optimizer:
        return Optimizer(self.optimizer, self.n_restarts_optimizer)

    def _kernel_search(self, budget: Budget = THOROUGH) -> KernelSearch:
        # A label's own noise cannot be told from a wider blur of the odds.
        learns_noise = self._fixed_noise is None and self.likelihood != "bernoulli"
        return KernelSearch(
            budget,
            self._optimizer,
            self._runner,
            self._roles.on_sphere,
            learns_noise,
            self.likelihood != "normal",
        )
