"""The base of every estimator. Data pass through it once: read, choose, condition, predict."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils.validation import check_is_fitted, validate_data

from sklgp._core.typing import Floats, Indices, Seed
from sklgp._covariance.kernel_checks import check_kernel, may_take_ids
from sklgp._covariance.variances import (
    as_relative_start,
    restricts_variance,
    with_mean,
    with_noise,
    without_mean,
)
from sklgp._data.categories import as_objects, categorical_columns
from sklgp._data.columns import Rows
from sklgp._data.idle_rows import informative_rows
from sklgp._data.inputs import (
    as_frame,
    is_series,
    read_objects,
    read_table,
    read_targets,
    time_columns,
)
from sklgp._data.labels import shuffled_sites
from sklgp._data.roles import ColumnRoles
from sklgp._data.training import DEFAULT_ALPHA, TargetScaling, TrainingData
from sklgp._data.trend_basis import TREND_DEGREES, TrendBasis
from sklgp._fitting.budgets import THOROUGH, Budget
from sklgp._fitting.kernel_draws import is_few
from sklgp._fitting.kernel_search import KernelSearch
from sklgp._fitting.optimize import MAX_RESTARTS, Optimizer
from sklgp._fitting.wild_values import WildValueSearch
from sklgp._predictive.joint import Joint, SideBySide
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.posterior import Posterior
from sklgp._utils.blas import single_threaded_blas
from sklgp._utils.parallel import Runner, batches
from sklgp._utils.validation import (
    check_count,
    check_n_jobs,
    check_number,
    check_option,
    check_variances,
    make_generator,
)

from . import saved_state
from .averaging import AveragedKriging, LearnedAverage
from .predictions import PredictionMethods
from .reporting import noise_and_trend, per_target
from .user_units import UserUnits


class Choice(NamedTuple):
    """What was learned about one group of targets, which is all that a pickle holds of a model.

    A search that had to condition on the rows hands over its `posterior`, to spare the repeat.
    """

    learned: Any
    posterior: Any = None


def _marginals_side_by_side(
    posteriors: Sequence[Posterior], rows: Rows, include_noise: bool, with_spread: bool
) -> Marginals:
    groups = [posterior.marginals(rows, include_noise, with_spread) for posterior in posteriors]
    return Marginals.side_by_side(groups)


class BaseGPRegressor(MultiOutputMixin, RegressorMixin, PredictionMethods, BaseEstimator):
    """A model supplies `_choose`, `_condition` and `_learned_type`, and gets the rest.

    It sees rows split by role, and targets in normalised units without their wild values.
    """

    __metadata_request__fit: ClassVar = {"noise_variance": True}
    __metadata_request__predict: ClassVar = {
        "return_std": True,
        "return_cov": True,
        "include_noise": True,
    }

    # An estimator that does not offer one of these parameters behaves as if it had this value.
    kernel: Kernel | None = None
    trend: str | None = None
    spatial_features: ArrayLike | slice | None = None
    categorical_features: ArrayLike | slice | None = "from_dtype"
    coordinates: str = "cartesian"
    noise_level: float | None = None
    alpha: ArrayLike = DEFAULT_ALPHA
    optimizer: str | Callable[..., tuple[Floats, float]] | None = "fmin_l_bfgs_b"
    n_restarts_optimizer: int = 0
    normalize_y: bool | str = "auto"
    copy_X_train: bool = True
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: int = 0

    # A model that splits on labels wants each category as one column of their numbers.
    _expands_categories: ClassVar[bool] = True
    # Whether the model holds `noise_level` fixed itself, and does not get it as known noise.
    _fixes_noise_itself: ClassVar[bool] = False
    # A dataclass or named tuple, of arrays, kernels and other such records.
    _learned_type: ClassVar[Any]
    _learned: list[Any]
    _posteriors: list[Any]
    # For few rows, these predict in the place of the posteriors.
    _learned_averages: list[LearnedAverage]
    _averages: list[AveragedKriging]
    coef_: Floats

    @abstractmethod
    def _choose(self, groups: list[TrainingData], rng: np.random.Generator) -> list[Choice]:
        """Choose the hyperparameters of each group of targets."""

    @staticmethod
    @abstractmethod
    def _condition(data: TrainingData, learned: Any, runner: Runner) -> Any:
        """Return a group's `Posterior`. Loading a pickle calls this too, so it is not random."""

    def _fits_targets_together(self, data: TrainingData) -> bool:
        """Say whether all the targets are one group, or each is a group of its own."""
        return self.kernel is not None and data.shares_noise

    def _averages_few_rows(self) -> bool:
        """Say whether the user has left so much open that an average over kernels may predict."""
        return self.kernel is None and self.optimizer is not None

    def _describe(self, data: TrainingData) -> dict[str, Any]:
        """Return the fitted attributes that come from the posteriors, by name."""
        return {}

    def _check_parameters(self) -> None:
        if self.kernel is not None and not isinstance(self.kernel, Kernel):
            raise ValueError(f"kernel must be a scikit-learn kernel or None, got {self.kernel!r}.")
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
        if kernel is None or not self._converts_units:
            return scaling
        scale = scaling.scale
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

    @property
    def _estimates_mean(self) -> bool:
        """Whether the mean of y is in doubt. A user's kernel is their whole model, and says not."""
        return self.kernel is None and self._normalizes_y()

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
        learns_noise = self._fixed_noise is None
        return KernelSearch(
            budget, self._optimizer, self._runner, self._roles.on_sphere, learns_noise
        )

    def _wild_value_search(self, rows: Rows, site_labels: Indices) -> WildValueSearch | None:
        """Return how to find wild values, or None where the user has said what the noise is."""
        if self.kernel is not None or self.noise_level == 0:
            return None
        terms = TrendBasis.from_rows(rows, self.trend)(rows)
        return WildValueSearch(rows.points, terms, site_labels, self._kernel_search())

    def _blas_limit(self) -> AbstractContextManager:
        return single_threaded_blas()

    def _target_scaling(self) -> TargetScaling:
        return self._scaling

    def fit(self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None = None) -> Self:
        """Fit the model. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Training inputs. Objects need a kernel that takes them.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Training targets.
        noise_variance : float or array-like of shape (n_samples,) or \
(n_samples, n_targets), default=None
            Known measurement noise, in the units of `y` squared.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        before = dict(vars(self))
        try:
            self._check_parameters()
            rng = self._generator()
            with self._blas_limit():
                self._fit(self._read(X, y, noise_variance, rng), rng)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        groups = data.split_targets(self._fits_targets_together(data))
        choices = self._choose(groups, rng)
        self._data = data
        self._learned = [choice.learned for choice in choices]
        self._posteriors = [
            choice.posterior or self._condition(group, choice.learned, self._runner)
            for group, choice in zip(groups, choices, strict=True)
        ]
        self.__dict__.update(self._describe(data))
        self._average_if_few(groups, rng)
        if self._fixed_noise is not None:
            self.noise_level_ = per_target(np.full(data.n_targets, self._fixed_noise))

    def _average_if_few(self, groups: list[TrainingData], rng: np.random.Generator) -> None:
        self._learned_averages = []
        self._averages = []
        if not (self._averages_few_rows() and all(map(is_few, groups))):
            return
        basis = self._trend_basis(groups[0].rows)
        for group in groups:
            learned = LearnedAverage.fit(group, basis, self._kernel_search(), deepcopy(rng))
            self._learned_averages.append(learned)
            self._averages.append(learned.condition(group))
        n_covariates = groups[0].rows.covariates.shape[1]
        estimates = [average.estimates(n_covariates) for average in self._averages]
        found = noise_and_trend(estimates, self._scaling)
        self.__dict__.update({name: found[name] for name in found.keys() & vars(self)})

    def _read(
        self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None, rng: np.random.Generator
    ) -> TrainingData:
        """Check and normalise the training rows, and set the attributes that describe them."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        features = self._read_columns(X)
        targets = read_targets(y, len(features))
        alpha, noise = self._read_known_noise(noise_variance, targets.shape)

        rows = self._roles.split(features)
        kept = positions = np.arange(len(features))
        if self.kernel is None:
            kept, positions = informative_rows(self._roles.encode(features), targets, alpha, noise)
        else:
            self._check_kernel(rows.points)
            if self._converts_units:
                kept, positions = informative_rows(None, targets, alpha, noise)
        rows = rows.take(kept)
        site_labels = shuffled_sites(rows.points, rng)

        stated = noise + (self._fixed_noise or 0.0)
        is_wild, ordinary = self._set_wild_values_aside(
            rows, site_labels, targets[kept], alpha[kept], stated[kept]
        )
        self._scaling = self._choose_scaling(ordinary)
        offset, scale = self._scaling
        kernel_scale = scale if self._converts_units else np.ones(len(scale))
        self._units = UserUnits(kernel_scale, self._fixed_noise)
        known_noise = alpha + stated / scale / scale if stated.any() else alpha

        self.X_train_ = features.copy() if self.copy_X_train else features
        self.outliers_ = np.flatnonzero(is_wild[positions].any(axis=1) & (positions >= 0))
        with np.errstate(over="ignore"):
            normalized = (targets - offset) / scale
            given = (alpha * scale * scale + noise)[positions >= 0]
            self.known_noise_ = per_target(np.median(given, axis=0))
        self.y_train_ = normalized[:, 0] if np.ndim(np.asarray(y)) == 1 else normalized
        return TrainingData(
            rows=rows,
            targets=(ordinary - offset) / scale,
            known_noise=known_noise[kept],
            is_wild=is_wild,
            site_labels=site_labels,
            row_numbers=kept,
            positions=positions,
            on_sphere=self._roles.on_sphere,
            has_noise_variance=bool(stated.any()),
        )

    def _read_known_noise(
        self, noise_variance: ArrayLike | None, shape: tuple[int, ...]
    ) -> tuple[Floats, Floats]:
        """Return the part of the known noise that is in normalised units, and the part in y's."""
        alpha = check_variances("alpha", self.alpha, *shape)
        given = 0.0 if noise_variance is None else noise_variance
        noise = check_variances("noise_variance", given, *shape)
        if (alpha == DEFAULT_ALPHA).all() and (self.kernel is None or self._converts_units):
            # The floor does this jitter's job, and follows what a steep trend leaves of y.
            return np.zeros(alpha.shape), noise
        return (np.zeros(alpha.shape), noise + alpha) if self._converts_units else (alpha, noise)

    def _set_wild_values_aside(
        self, rows: Rows, site_labels: Indices, targets: Floats, alpha: Floats, noise: Floats
    ) -> tuple[NDArray[np.bool_], Floats]:
        """Return a mask of the wild values, and the targets with ordinary ones in their place."""
        search = self._wild_value_search(rows, site_labels)
        if search is None:
            return np.zeros(targets.shape, dtype=bool), targets
        relative = alpha * self._normalizes_y()
        columns = np.broadcast_arrays(targets, np.sqrt(noise + (alpha - relative)), relative)
        found = [search.set_aside(*one) for one in zip(*map(np.transpose, columns), strict=True)]
        is_wild, ordinary = map(np.column_stack, zip(*found, strict=True))
        return is_wild, ordinary

    def _read_columns(self, X: Any) -> NDArray:
        """Return the training inputs, and record their columns' names and roles."""
        X = self._check_names(X, reset=True)
        on_sphere = self.coordinates == "lonlat"
        takes_vectors = self.kernel is None or self.kernel.requires_vector_input
        categorical = categorical_columns(X, self.categorical_features if takes_vectors else None)
        if len(categorical):
            features = as_objects(X)
        elif takes_vectors:
            features = read_table("X", X)
        else:
            has_roles = self.spatial_features is not None or on_sphere
            features = read_objects(X, keeps_integers=may_take_ids(self.kernel) and not has_roles)
        self._check_width(X, features, reset=True)
        names = getattr(self, "feature_names_in_", None)
        roles = ColumnRoles.find(features, names, self.spatial_features, categorical, on_sphere)
        roles = replace(roles, expands_categories=self._expands_categories, times=time_columns(X))
        self._roles = roles.with_constants(features, kernel_sees_all=self.kernel is not None)
        if roles.spatial is not None:
            self.categories_ = roles.categories or [None] * features.shape[1]
        return features

    @property
    def coef_names_(self) -> NDArray:
        """The covariate of each entry of `coef_`. A category's have the form ``column=label``."""
        n_columns = self.X_train_.shape[-1]
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(n_columns)])
        return np.array(
            [
                names[column] if label is None else f"{names[column]}={label}"
                for column, label in self._roles.covariate_sources(n_columns)
            ],
            dtype=object,
        )

    def _noise_in_units(self, learned: Floats, target: int) -> Floats:
        """Turn a target's learned noise variances into those that the user reads."""
        if self._units.fixed_noise is not None:
            return np.full(learned.shape, self._units.fixed_noise)
        scale = self._scaling.scale[target]
        return learned * scale * scale

    def _fixed_noise_std(self) -> Floats:
        return self._units.noise_std(self._scaling.scale)

    def _novelty_std(self) -> Floats:
        """Let an unknown column matter as much as all the others, and a label as its fellows do."""
        stds = [self._data.targets.std(axis=0)]
        columns = [column for column, _ in self._roles.covariate_sources(self.X_train_.shape[1])]
        for column in self._roles.categorical_covariates:
            slopes = np.atleast_2d(self.coef_)[:, np.equal(columns, column)]
            effects = np.pad(slopes, ((0, 0), (1, 0))) / self._scaling.scale[:, None]
            n_labels = effects.shape[1]
            if n_labels == 1:
                stds.append(stds[0])
            else:
                stds.append(effects.std(axis=1, ddof=1) * np.sqrt(1 + 1 / n_labels))
        return np.array(stds)

    def _check_names(self, X: Any, reset: bool) -> Any:
        """Record or check a frame's columns, and return it in memory.

        Wrong names explain more than whatever a conversion would trip over, so this comes first.
        """
        frame = as_frame(X)
        if frame is None or is_series(X):
            return X
        return validate_data(self, frame.to_native(), reset=reset, skip_check_array=True)

    def _check_width(self, X: Any, features: NDArray, reset: bool) -> None:
        """Record or check the number of columns of a table that is no frame."""
        if features.ndim == 2 and as_frame(X) is None:
            validate_data(self, features, reset=reset, skip_check_array=True)

    def _rows(self, X: ArrayLike) -> Rows:
        check_is_fitted(self)
        X = self._check_names(X, reset=False)
        features = self._roles.read(X)
        self._check_width(X, features, reset=False)
        return self._roles.split(features)

    def _posteriors_for(self, rows: Rows) -> list[Any]:
        return self._averages or self._posteriors

    def _marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Iterator[Marginals]:
        posteriors = self._posteriors_for(rows)
        parts = batches(len(rows.points), sum(posterior.cost for posterior in posteriors))
        tasks = [(posteriors, rows.take(part), include_noise, with_spread) for part in parts]
        return self._runner.stream(_marginals_side_by_side, tasks, "Predicting")

    def _joint(self, rows: Rows, include_noise: bool) -> Joint:
        posteriors = self._posteriors_for(rows)
        return SideBySide([one.joint(rows, include_noise, self._runner) for one in posteriors])

    def __getstate__(self) -> dict[str, Any]:
        return saved_state.pack(super().__getstate__(), self.get_params(deep=False))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(saved_state.unpack(state, type(self), self._learned_type))
        if hasattr(self, "_learned"):
            groups = self._data.split_targets(together=len(self._learned) == 1)
            runner = replace(self._runner.local, verbose=0)
            with self._blas_limit():
                self._posteriors = [
                    self._condition(group, learned, runner)
                    for group, learned in zip(groups, self._learned, strict=True)
                ]
                self._averages = list(map(LearnedAverage.condition, self._learned_averages, groups))
