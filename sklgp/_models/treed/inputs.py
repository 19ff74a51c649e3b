"""How the treed estimator reads X and y: categories, the columns' uses, and outliers."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_checks import check_kernel
from sklgp._data.categories import (
    Categories,
    as_objects,
    categorical_columns,
    encode,
    find_categories,
)
from sklgp._data.columns import Rows, resolve_columns
from sklgp._data.inputs import read_targets
from sklgp._data.training import TrainingData
from sklgp._estimator.base import BaseGPRegressor
from sklgp._fitting.optimize import Optimizer
from sklgp._mcmc.region_kernel import KernelParts

from .outliers import find_outliers


class TreedInputs(BaseGPRegressor):
    """Hands the fit numbers only, with a code for each category.

    `_is_outlier` has a row for each of the caller's, and a column per target.
    """

    categorical_features: ArrayLike | slice | None
    split_features: ArrayLike | slice | None
    gp_features: ArrayLike | slice | None
    noise_level: float | None

    def _prepare(
        self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None
    ) -> TrainingData:
        data = self._read(X, y, noise_variance)
        targets = read_targets(y, len(data.positions))
        self._is_outlier = self._find_outliers(data, targets[data.row_numbers])[data.positions]
        self.outliers_ = np.flatnonzero(self._is_outlier.any(axis=1))
        if len(self.outliers_):
            # The priors and `alpha` are in normalised units, which outliers must not set.
            tame = np.where(self._is_outlier, np.median(targets, axis=0), targets)
            shape = self.y_train_.shape
            data = self._read(X, tame, noise_variance)
            self.y_train_ = ((targets - self._scaling.offset) / self._scaling.scale).reshape(shape)
        return data

    def _find_outliers(self, data: TrainingData, targets: Floats) -> NDArray[np.bool_]:
        is_outlier = np.zeros(targets.shape, dtype=bool)
        if self.kernel is not None or self.noise_level == 0:
            return is_outlier
        used = np.union1d(self._gp_columns(), self._columns("split_features"))
        table = data.rows.points[:, used]
        stds = np.sqrt(data.known_noise) * self._scaling.scale
        search = (Optimizer(self.optimizer, self.n_restarts_optimizer), self._runner)
        for target, (y, std) in enumerate(zip(targets.T, stds.T, strict=True)):
            is_outlier[find_outliers(table, y, std, *search), target] = True
        return is_outlier

    def _read(self, X: ArrayLike, y: ArrayLike, noise_variance: ArrayLike | None) -> TrainingData:
        self._categorical = categorical_columns(X, self.categorical_features)
        if len(self._categorical) == 0:
            data = super()._prepare(X, y, noise_variance)
            self.categories_: Categories = [None] * self.n_features_in_
            return data
        table = as_objects(X)
        self.categories_ = find_categories(table, self._categorical)
        data = super()._prepare(encode(table, self.categories_), y, noise_variance)
        validate_data(self, X, skip_check_array=True)
        self.X_train_ = table
        return data

    def _check_kernel(self, points: Floats) -> None:
        if len(columns := self._gp_columns()):
            check_kernel(self.kernel, points[:, columns], on_sphere=False)
        parts = KernelParts.of(self.kernel)
        if not (parts.variance > 0 and np.isfinite(parts.lengths).all()):
            raise ValueError("kernel needs a positive constant and finite length scales.")

    def _rows(self, X: ArrayLike) -> Rows:
        check_is_fitted(self)
        if len(self._categorical) == 0:
            return super()._rows(X)
        table = as_objects(X)
        validate_data(
            self, X if hasattr(X, "columns") else table, reset=False, skip_check_array=True
        )
        return self._roles.split(encode(table, self.categories_))

    def _columns(self, name: str) -> Indices:
        names = getattr(self, "feature_names_in_", None)
        return resolve_columns(name, getattr(self, name), self.n_features_in_, names)

    def _gp_columns(self) -> Indices:
        columns = self._columns("gp_features")
        numeric = columns[~np.isin(columns, self._categorical)]
        if self.gp_features is not None and len(numeric) < len(columns):
            raise ValueError("gp_features holds a categorical column, which can only be split.")
        return numeric
