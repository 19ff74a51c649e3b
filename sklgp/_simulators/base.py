"""What the two estimators share: reading rows, predicting from fields, and pickling."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import column_or_1d

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_checks import check_kernel
from sklgp._data.columns import Rows
from sklgp._data.idle_rows import informative_rows
from sklgp._data.inputs import read_targets
from sklgp._data.labels import label_sites
from sklgp._data.roles import ColumnRoles
from sklgp._data.training import TargetScaling
from sklgp._estimator import saved_state
from sklgp._estimator.group_means import AverageMethods
from sklgp._estimator.reading import ReadingMethods
from sklgp._fitting.default_kernels import DefaultKernels
from sklgp._predictive.joint import Joint, JointMixture
from sklgp._predictive.marginals import Marginals
from sklgp._predictive.response import Response
from sklgp._utils.blas import single_threaded_blas
from sklgp._utils.parallel import batches
from sklgp._utils.validation import check_option

from .differences import KernelOptions
from .fields import LatentField, Measurements, RunPlaces
from .joint import joint_of
from .sources import error_metric_of

# An estimator's errors are probed along so many lines, each from one row toward another.
_N_LINES = 12
# The probes' shares of that way. They start off the row, where an exact estimator has no error.
_PROBE_SHARES = 0.4 + np.append(0, np.geomspace(1e-4, 0.5, 13))
# Variances in the units of y are multiplied with each other, and must stay within a double.
_LARGEST_Y = 1e60


class CorrectingRegressor(RegressorMixin, ReadingMethods, AverageMethods, BaseEstimator):
    """Predicts by an equal mixture of `_fields`, which work in the units of y.

    Its `Rows` hold the whole of X in the place of covariates, since a simulator needs that.
    """

    __metadata_request__fit: ClassVar = {"noise_variance": True}
    __metadata_request__predict: ClassVar = dict.fromkeys(
        ("return_std", "return_cov", "include_noise"), True
    )

    # A named tuple, of all that `_build_fields` needs besides the rows.
    _learned_type: ClassVar[Any]
    _learned: Any
    _fields: list[LatentField]

    @abstractmethod
    def _learn(self, X: ArrayLike, rng: np.random.Generator) -> Any:
        """Return the record of a fit. X is as the user gave it."""

    @abstractmethod
    def _build_fields(self) -> list[LatentField]:
        """Condition on the rows. Loading a pickle calls this too, so it is not random."""

    @abstractmethod
    def _describe(self) -> None:
        """Set the attributes that come from the fields."""

    @abstractmethod
    def _places(self, features: NDArray) -> RunPlaces:
        """Read rows that have the form of `X_train_`."""

    def fit(self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None = None) -> Self:
        """Fit the model. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training inputs.
        y : array-like of shape (n_samples,)
            Training targets.
        noise_variance : float or array-like of shape (n_samples,), default=None
            Known measurement noise, in the units of `y` squared.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        with self._blas_limit():
            twin._fit(X, y, noise_variance)
        self.__dict__ = twin.__dict__
        return self

    def _fit(self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None) -> None:
        check_option("optimizer", self.optimizer, ("fmin_l_bfgs_b", None))
        self._check_parameters()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        self.X_train_ = self._read_columns(X).copy()
        if self._roles.spatial is None:
            raise ValueError(f"{type(self).__name__} needs X to be a table of numbers or labels.")
        targets = read_targets(y, len(self.X_train_))
        self.y_train_ = column_or_1d(
            targets if np.asarray(y).ndim > 1 else targets[:, 0], warn=True
        ).copy()
        size = np.abs(targets).max()
        if size > _LARGEST_Y or 0 < size < 1 / _LARGEST_Y:
            raise ValueError("Input y has a size beyond 1e-60 to 1e60. Rescale it.")
        self._known_noise = self._read_noise_variance(noise_variance, targets)[:, 0].copy()
        self.known_noise_ = float(np.median(self._known_noise))
        self._drops_copies = self.kernel is None
        self._learned = self._learn(X, self._generator())
        self._fields = self._build_fields()
        self._describe()

    def _check_kernel(self, points: Floats) -> None:
        if self.kernel is not None:
            check_kernel(self.kernel, points, False)

    @property
    def _kernel_options(self) -> KernelOptions:
        return KernelOptions(self.kernel, self.optimizer is not None, self.noise_level)

    def _measurements(self, rows: Indices) -> Measurements:
        """Return some of the training rows, without those that carry no information."""
        places = self._places(self.X_train_[rows])
        y = self.y_train_[rows, None]
        noise = self._known_noise[rows, None]
        kept, _ = informative_rows(places.points if self._drops_copies else None, y, 0 * y, noise)
        places = places.take(kept)
        return Measurements(places, y[kept, 0], noise[kept, 0], label_sites(places.points))

    def _error_metric(
        self, estimator: Any, features: NDArray, settings: Floats, rng: np.random.Generator
    ) -> Floats | None:
        """Probe a fitted estimator's errors between some of these rows."""
        starts, ends = features[rng.integers(len(features), size=(2, _N_LINES))]
        probes = np.repeat(starts[None], len(_PROBE_SHARES), axis=0)
        is_number = np.array([labels is None for labels in self.categories_])
        steps = ends[:, is_number] - starts[:, is_number]
        probes[..., is_number] += _PROBE_SHARES[:, None, None] * steps
        places = self._places(probes.reshape(-1, features.shape[1])).with_settings(settings)
        points = self._places(features[: 10**4]).points
        metric = DefaultKernels(points, 1.0, False, rotate=False).metric
        return error_metric_of(estimator, places, metric)

    def _rows(self, X: ArrayLike) -> Rows:
        features = self._features(X)
        return Rows(self._places(features).points, features, self._roles.split(features).novelty)

    def _target_marginals(
        self, rows: Rows, include_noise: bool, with_spread: bool
    ) -> Iterator[Marginals]:
        places = self._places(rows.covariates)
        for part in batches(len(rows.points), sum(field.cost for field in self._fields)):
            own = places.take(part)
            means = []
            variances = []
            with self._blas_limit():
                for field in self._fields:
                    located = field.at(own)
                    noise = field.noise(own) if include_noise and with_spread else 0.0
                    means.append(located.means)
                    variances.append(located.variances + noise)
            location = np.concatenate(means)[..., None]
            std = np.sqrt(np.concatenate(variances))[..., None]
            yield Marginals(location, std, weights=1 / len(location))

    def _target_joint(self, rows: Rows, include_noise: bool) -> Joint:
        places = self._places(rows.covariates)
        fields = self._fields
        return JointMixture(
            (len(rows.points), 1),
            np.full(len(fields), 1 / len(fields)),
            lambda index: joint_of(fields[index], places, include_noise),
        )

    def _blas_limit(self) -> AbstractContextManager:
        return single_threaded_blas()

    def _target_scaling(self) -> TargetScaling:
        return TargetScaling(np.zeros(1), np.ones(1))

    def _target_responses(self) -> list[Response]:
        return [Response()]

    def _novelty_std(self) -> Floats:
        return np.empty((0, 1))

    def _fixed_noise_std(self) -> Floats:
        return np.zeros(1)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.pop("_fields", None):
            state["_roles"] = saved_state.to_plain(self._roles)
            state["_learned"] = saved_state.to_plain(self._learned)
        return state | {saved_state.FORMAT_KEY: saved_state.FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved_state.check_format(state.pop(saved_state.FORMAT_KEY))
        super().__setstate__(state)
        if "_learned" in state:
            self._roles = saved_state.from_plain(ColumnRoles, state["_roles"])
            self._learned = saved_state.from_plain(self._learned_type, state["_learned"])
            with self._blas_limit():
                self._fields = self._build_fields()
