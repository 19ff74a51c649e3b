"""The public methods that all estimators share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils.validation import check_is_fitted

from sklgp._core.typing import Floats, Seed
from sklgp._covariance.kernel_checks import check_kernel
from sklgp._data.columns import ColumnRoles, Rows, resolve_columns
from sklgp._data.inputs import read_features, read_targets
from sklgp._data.sites import originals
from sklgp._data.training import TargetScaling, TrainingData
from sklgp._fitting.optimize import Optimizer
from sklgp._predictive.joint import Joint
from sklgp._predictive.marginals import Marginals
from sklgp._utils.parallel import Runner, single_threaded_blas
from sklgp._utils.validation import (
    check_count,
    check_n_jobs,
    check_option,
    check_output_size,
    check_probabilities,
    check_variances,
    interval_quantiles,
    make_generator,
    per_row,
)

from .saved_state import FORMAT_KEY, FORMAT_VERSION, from_plain, to_plain, upgrade

_MAX_FEATURE_SIZE = 1e100


class BaseGPRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator, ABC):
    """Builds every public method from a model's fit, its marginals and its joint distribution.

    A model sees rows split by role and targets in normalised units. It keeps what it needs for
    prediction in `_model`: records of arrays, whose annotation `_model_type` guides unpickling.
    """

    __metadata_request__fit: ClassVar = {"noise_variance": True}
    __metadata_request__predict: ClassVar = {
        "return_std": True,
        "return_cov": True,
        "include_noise": True,
    }

    kernel: Kernel | None
    alpha: ArrayLike
    optimizer: str | Callable[..., tuple[Floats, float]] | None
    n_restarts_optimizer: int
    normalize_y: bool | str
    copy_X_train: bool
    random_state: Seed
    n_jobs: int | None
    verbose: int
    # For the estimators that do not offer these.
    spatial_features: ArrayLike | slice | None = None
    coordinates: str = "cartesian"

    _model: Any
    _model_type: ClassVar[Any]

    @abstractmethod
    def _fit(self, data: TrainingData, rng: np.random.Generator) -> None:
        """Set `_model`, `kernel_` and the estimator's other fitted attributes."""

    @abstractmethod
    def _marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Iterator[Marginals]:
        """Yield the distributions of consecutive batches. Without spread only means are read."""

    @abstractmethod
    def _joint(self, rows: Rows, include_noise: bool, as_matrix: bool) -> Joint:
        """Return the joint distribution, to be asked for its covariance or else for draws."""

    def _check_parameters(self) -> None:
        if self.kernel is not None and not isinstance(self.kernel, Kernel):
            raise ValueError(f"kernel must be a scikit-learn kernel or None, got {self.kernel!r}.")
        if not callable(self.optimizer):
            check_option("optimizer", self.optimizer, ("fmin_l_bfgs_b", None))
        check_count("n_restarts_optimizer", self.n_restarts_optimizer, 0)
        if self.kernel is not None:
            Optimizer(self.optimizer, self.n_restarts_optimizer).check_bounds(self.kernel)
        check_option("copy_X_train", self.copy_X_train, (True, False))
        check_option("coordinates", self.coordinates, ("cartesian", "lonlat"))
        check_n_jobs(self.n_jobs)
        if not isinstance(self.verbose, bool):
            check_count("verbose", self.verbose, 0)

    def _normalizes_y(self) -> bool:
        check_option("normalize_y", self.normalize_y, (True, False))
        return bool(self.normalize_y)

    @property
    def _runner(self) -> Runner:
        return Runner(self.n_jobs, self.verbose)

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
            # The randomness only picks subsets and starts, and users expect a refit to agree.
            rng = make_generator(0 if self.random_state is None else self.random_state)
            with self._blas_limit():
                self._fit(self._prepare(X, y, noise_variance), rng)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _prepare(
        self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None
    ) -> TrainingData:
        takes_vectors = self.kernel is None or self.kernel.requires_vector_input
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        features = read_features(self, X, takes_vectors, reset=True)
        targets = read_targets(y, len(features))
        self._roles = self._column_roles(features)
        self.X_train_ = features.copy() if self.copy_X_train else features
        alpha = check_variances("alpha", self.alpha, *targets.shape)
        given = 0.0 if noise_variance is None else noise_variance
        noise = check_variances("noise_variance", given, *targets.shape)

        rows = self._roles.split(features)
        kept = positions = np.arange(len(features))
        if self.kernel is None:
            sources = originals(features, targets, np.hstack([alpha, noise]))
            kept, positions = np.unique(sources, return_inverse=True)
        else:
            self._check_kernel(rows.points)
        self._scaling = TargetScaling.from_targets(targets[kept], self._normalizes_y())
        offset, scale = self._scaling
        normalized = (targets - offset) / scale
        self.y_train_ = normalized[:, 0] if np.asarray(y).ndim == 1 else normalized
        known = alpha + noise / scale / scale if noise.any() else alpha
        with np.errstate(over="ignore"):
            self.known_noise_ = (np.median(known, axis=0) * scale * scale).squeeze()[()]
        return TrainingData(
            rows.take(kept),
            normalized[kept],
            known[kept],
            kept,
            self._roles.on_sphere,
            bool(noise.any()),
            positions,
        )

    def _check_kernel(self, points: Floats) -> None:
        check_kernel(self.kernel, points, self._roles.on_sphere)

    def _column_roles(self, features: Floats) -> ColumnRoles:
        on_sphere = self.coordinates == "lonlat"
        if features.dtype != np.float64:
            if self.spatial_features is not None:
                raise ValueError("spatial_features needs X to be a table of numbers.")
            return ColumnRoles(None, on_sphere)
        sizes = np.abs(features).max(axis=0)
        if ((sizes > _MAX_FEATURE_SIZE) | ((sizes > 0) & (sizes < 1 / _MAX_FEATURE_SIZE))).any():
            raise ValueError("X has a column whose size is beyond 1e-100 to 1e100. Rescale it.")
        names = getattr(self, "feature_names_in_", None)
        spatial = resolve_columns("spatial_features", self.spatial_features, len(sizes), names)
        return ColumnRoles(spatial, on_sphere)

    def _rows(self, X: ArrayLike) -> Rows:
        check_is_fitted(self)
        takes_vectors = self._roles.spatial is not None
        return self._roles.split(read_features(self, X, takes_vectors, reset=False))

    def _summarize(
        self,
        rows: Rows,
        summaries: Callable[[Marginals, slice], list[Floats]],
        n_summaries: int,
        include_noise: bool,
        with_spread: bool = True,
    ) -> Floats:
        """Reduce the marginals batch by batch, to shape (n_summaries, rows[, targets])."""
        check_option("include_noise", include_noise, (True, False))
        out = np.empty((n_summaries, len(rows.points), len(self._target_scaling().scale)))
        part = slice(0, 0)
        for marginals in self._marginals(rows, include_noise, with_spread):
            part = slice(part.stop, part.stop + marginals.location.shape[1])
            out[:, part] = summaries(marginals.rescaled(*self._target_scaling()), part)
        return out[..., 0] if out.shape[2] == 1 else out

    def predict(
        self,
        X: ArrayLike,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = True,
    ) -> Floats | tuple[Floats, Floats]:
        """Predict the mean, and optionally the standard deviation or the covariance.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        return_std : bool, default=False
            Whether to return each row's standard deviation.
        return_cov : bool, default=False
            Whether to return the covariance between rows. It is refused above 4 GiB.
        include_noise : bool, default=True
            Whether the spread is that of a new measurement, with the learned noise, or that of
            the noise-free function. `alpha` and `noise_variance` are never included.

        Returns
        -------
        y_mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predictive means.
        y_std : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Only with `return_std`.
        y_cov : ndarray of shape (n_samples, n_samples) or (n_samples, n_samples, n_targets)
            Only with `return_cov`. Its diagonal is `y_std` squared.
        """
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        rows = self._rows(X)
        if return_std:
            mean, std = self._summarize(
                rows, lambda batch, _: [batch.mean(), batch.total_std()], 2, include_noise
            )
            return mean, std
        n_rows = len(rows.points)
        scale = self._target_scaling().scale
        if return_cov:
            check_output_size(
                f"The covariance of {n_rows:,} rows",
                n_rows**2 * len(scale),
                "Use return_std=True, or sample_y for joint draws.",
            )
        (mean,) = self._summarize(rows, lambda batch, _: [batch.mean()], 1, include_noise, False)
        if not return_cov:
            return mean
        with self._blas_limit():
            covariance = self._joint(rows, include_noise, as_matrix=True).covariance()
        covariance *= scale**2
        return mean, covariance[..., 0] if len(scale) == 1 else covariance

    def sample_y(
        self, X: ArrayLike, n_samples: int = 1, random_state: Seed = 0, include_noise: bool = True
    ) -> Floats:
        """Draw from the joint predictive distribution of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features) or list of object
            Query rows.
        n_samples : int, default=1
            The number of draws. More than 4 GiB of them is refused.
        random_state : int, RandomState, Generator or None, default=0
            Seeds the draws. The default repeats them, and None does not.
        include_noise : bool, default=True
            Whether to add the learned noise to each draw.

        Returns
        -------
        y_samples : ndarray of shape (n_samples_X, n_samples) or \
(n_samples_X, n_targets, n_samples)
            The draws.
        """
        check_count("n_samples", n_samples, 1)
        check_option("include_noise", include_noise, (True, False))
        rows = self._rows(X)
        rng = make_generator(random_state)
        offset, scale = self._target_scaling()
        check_output_size(
            f"n_samples={n_samples:,} draws of {len(rows.points):,} rows",
            int(n_samples) * len(rows.points) * len(scale),
            "Draw fewer at a time, with another random_state for each call.",
        )
        with self._blas_limit():
            draws = self._joint(rows, include_noise, as_matrix=False).sample(n_samples, rng)
        draws *= scale[:, None]
        draws += offset[:, None]
        return draws[:, 0] if len(scale) == 1 else draws

    def predict_quantiles(
        self, X: ArrayLike, quantiles: ArrayLike, include_noise: bool = True
    ) -> Floats:
        """Return quantiles of each row's predictive distribution.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        quantiles : float or array-like of shape (n_quantiles,)
            Probabilities strictly between 0 and 1.
        include_noise : bool, default=True
            Whether to describe a new measurement or the noise-free function.

        Returns
        -------
        y_quantiles : ndarray of shape (n_samples, n_quantiles) or \
(n_samples, n_targets, n_quantiles)
            The quantiles, in the order given.
        """
        levels = check_probabilities("quantiles", quantiles)
        out = self._summarize(
            self._rows(X),
            lambda batch, _: list(map(batch.quantile, levels)),
            len(levels),
            include_noise,
        )
        return np.moveaxis(out, 0, -1)

    def predict_interval(
        self, X: ArrayLike, confidence: float = 0.95, include_noise: bool = True
    ) -> tuple[Floats, Floats]:
        """Return each row's central predictive interval.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        confidence : float, default=0.95
            The probability inside the interval.
        include_noise : bool, default=True
            Whether to describe a new measurement or the noise-free function.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The ends of the intervals.
        """
        ends = self.predict_quantiles(X, interval_quantiles(confidence), include_noise)
        return ends[..., 0], ends[..., 1]

    def predict_cdf(self, X: ArrayLike, threshold: ArrayLike, include_noise: bool = True) -> Floats:
        """Return the probability that each row's value is at most a threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        threshold : float or array-like of shape (n_samples,) or (n_samples, n_targets)
            One threshold, or one for each row.
        include_noise : bool, default=True
            Whether to describe a new measurement or the noise-free function.

        Returns
        -------
        probability : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictive distribution function.
        """
        return self._below(Marginals.cdf, X, threshold, include_noise)

    def predict_shortfall(
        self, X: ArrayLike, threshold: ArrayLike, include_noise: bool = True
    ) -> Floats:
        """Return how far each row's value is expected to fall below a threshold.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        threshold : float or array-like of shape (n_samples,) or (n_samples, n_targets)
            One threshold, or one for each row.
        include_noise : bool, default=True
            Whether to describe a new measurement or the noise-free function.

        Returns
        -------
        shortfall : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The mean of ``max(threshold - y, 0)``.
        """
        return self._below(Marginals.shortfall, X, threshold, include_noise)

    def _below(
        self,
        summary: Callable[[Marginals, Floats], Floats],
        X: ArrayLike,
        threshold: ArrayLike,
        include_noise: bool,
    ) -> Floats:
        rows = self._rows(X)
        limits = per_row(
            "threshold", threshold, len(rows.points), len(self._target_scaling().scale)
        )
        return self._summarize(
            rows, lambda batch, part: [summary(batch, limits[part])], 1, include_noise
        )[0]

    def log_predictive_density(self, X: ArrayLike, y: ArrayLike) -> Floats:
        """Return the log density of each row's targets, as new measurements.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or list of object
            Query rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The observed targets.

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            One value per row, for all its targets together.
        """
        rows = self._rows(X)
        targets = read_targets(y, len(rows.points))
        n_fitted = len(self._target_scaling().scale)
        if targets.shape[1] != n_fitted:
            raise ValueError(f"y has {targets.shape[1]} targets, but the model has {n_fitted}.")
        out = self._summarize(rows, lambda batch, part: [batch.log_density(targets[part])], 1, True)
        return out.reshape(targets.shape).sum(axis=1)

    def _record_types(self) -> dict[str, Any]:
        return {"_model": self._model_type, "_roles": ColumnRoles, "_scaling": TargetScaling}

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), FORMAT_KEY: FORMAT_VERSION}
        records = state.keys() & self._record_types()
        return state | {name: to_plain(state[name]) for name in records}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade(state))
        with self._blas_limit():
            for name, kind in self._record_types().items():
                if name in state:
                    setattr(self, name, from_plain(kind, state[name]))
