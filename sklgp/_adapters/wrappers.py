"""Reach the model inside scikit-learn's wrappers, and hand it rows that it accepts."""

from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklgp._core.typing import Floats
from sklgp._data.inputs import read_targets
from sklgp._predictive.marginals import Marginals
from sklgp._utils.validation import check_target, per_row

from .target_transform import TargetTransform


class Layers(NamedTuple):
    """A model, and what its wrappers do to X and to y on the way there."""

    steps: tuple[Any, ...]
    transform: TargetTransform
    model: Any

    @property
    def entrance(self) -> Any:
        """The estimator that sees the caller's columns."""
        return self.steps[0] if self.steps else self.model

    def rows(self, X: Any) -> Any:
        """Return the X that the model would see."""
        for step in self.steps:
            X = step.transform(X)
        return X


def unwrap(estimator: Any) -> Layers:
    """Look inside pipelines, searches, frozen estimators and transformed targets."""
    steps = []
    transformers = []
    while True:
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            steps += [step for _, step in estimator.steps[:-1] if step not in (None, "passthrough")]
            estimator = estimator[-1]
        elif isinstance(estimator, TransformedTargetRegressor):
            transformers.append(getattr(estimator, "transformer_", estimator.transformer))
            estimator = getattr(estimator, "regressor_", estimator.regressor)
        elif hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
            estimator = getattr(estimator, "best_estimator_", estimator.estimator)
        else:
            return Layers(tuple(steps), TargetTransform(tuple(transformers)), estimator)


def is_sklgp(model: Any) -> bool:
    """Tell whether a bare model has this package's methods."""
    return hasattr(model, "predict_shortfall")


def check_sklgp_model(model: Any) -> None:
    """Require one of this package's estimators."""
    if not is_sklgp(model):
        raise ValueError(
            f"The model must be an sklgp estimator, or end in one, got {model!r}. "
            "KrigingRegressor takes the place of GaussianProcessRegressor."
        )


def model_with(estimator: Any, attribute: str, kind: str) -> Any:
    """Return the final model, which must have an attribute that only a fitted `kind` has."""
    model = unwrap(estimator).model
    if not hasattr(model, attribute):
        raise ValueError(f"The model must be a fitted {kind}, or end in one, got {model!r}.")
    return model


def column_names(estimator: Any) -> list[str]:
    """Return the names that an estimator was fitted with, or x0, x1, and so on."""
    entrance = unwrap(estimator).entrance
    if hasattr(entrance, "feature_names_in_"):
        return list(entrance.feature_names_in_)
    if not hasattr(entrance, "n_features_in_"):
        raise NotFittedError(f"{entrance!r} is not fitted, or does not record n_features_in_.")
    return [f"x{k}" for k in range(entrance.n_features_in_)]


def some_rows(X: Any, part: slice) -> Any:
    """Slice an array, a list or a frame by position."""
    return getattr(X, "iloc", X)[part]


def as_input(estimator: Any, table: Any) -> Any:
    """Give an array the column names that the estimator was fitted with, if any."""
    names = getattr(unwrap(estimator).entrance, "feature_names_in_", None)
    if names is None or hasattr(table, "columns"):
        return table
    try:
        import pandas as pd
    except ImportError:
        import polars as pl

        return pl.DataFrame(dict(zip(names, table.T.tolist(), strict=True)), strict=False)
    return pd.DataFrame(table, columns=names).infer_objects()


def made_up_input(estimator: Any, table: np.ndarray) -> Any:
    """Return `as_input`, but refuse unseen categories, which a treed model would accept."""
    layers = unwrap(estimator)
    X = as_input(estimator, table)
    categories = getattr(layers.model, "categories_", [])
    if any(labels is not None for labels in categories):
        columns = np.asarray(layers.rows(X), dtype=object).T
        for name, labels, column in zip(
            column_names(layers.model), categories, columns, strict=True
        ):
            if labels is not None and (unseen := set(column) - set(labels)):
                raise ValueError(
                    f"{name} is categorical, and {unseen.pop()!r} is not one of its labels, "
                    f"{set(labels)}. It cannot vary over a range."
                )
    return X


class _NormalPredictions:
    """The marginal methods of sklgp, for a model that has only ``return_std``."""

    def __init__(self, model: Any) -> None:
        taken = signature(model.predict).parameters.values() if hasattr(model, "predict") else ()
        if not any(one.name == "return_std" or one.kind == one.VAR_KEYWORD for one in taken):
            raise ValueError(f"The model's predict must take return_std, got {model!r}.")
        self._model = model

    def predict(self, X: Any, return_std: bool = False, include_noise: bool = True) -> Any:
        if not include_noise:
            check_sklgp_model(self._model)
        return self._model.predict(X, return_std=return_std)

    def _marginals(self, X: Any, include_noise: bool = True) -> Marginals:
        mean, std = self.predict(X, True, include_noise)
        return Marginals(mean.reshape(1, len(mean), -1), std.reshape(1, len(std), -1))

    def predict_quantiles(self, X: Any, quantiles: Floats, include_noise: bool = True) -> Floats:
        marginals = self._marginals(X, include_noise)
        out = np.stack([marginals.quantile(level) for level in quantiles], axis=-1)
        return out[:, 0] if out.shape[1] == 1 else out

    def predict_cdf(self, X: Any, threshold: Floats) -> Floats:
        marginals = self._marginals(X)
        out = marginals.cdf(per_row("y", threshold, *marginals.location.shape[1:]))
        return out[:, 0] if out.shape[1] == 1 else out

    def log_predictive_density(self, X: Any, y: Floats) -> Floats:
        marginals = self._marginals(X)
        if y.shape != marginals.location.shape[1:]:
            raise ValueError(f"y has shape {y.shape}, which is not that of the predictions.")
        if not marginals.std.all():
            raise ValueError("The model's std must be positive for a density to exist.")
        return marginals.log_density(y).sum(axis=1)


def with_distributions(model: Any) -> Any:
    """Return a bare model or, if it has only a mean and a std, a normal stand-in."""
    return model if is_sklgp(model) else _NormalPredictions(model)


class Target:
    """One target of a fitted model, which may be wrapped.

    Rows from `prepare` are plain arrays, which can be sliced and joined. With `any_model`, models
    of other packages pass too, and can describe new measurements one at a time.
    """

    def __init__(self, estimator: Any, target: int | None, any_model: bool = False) -> None:
        self._layers = unwrap(estimator)
        self.model = self._layers.model
        self.transform = self._layers.transform
        if not any_model:
            check_sklgp_model(self.model)
        self._methods = with_distributions(self.model)
        if is_sklgp(self.model) and not hasattr(self.model, "y_train_"):
            raise NotFittedError("model is not fitted yet. Call fit first.")
        self.n_targets = np.size(getattr(self.model, "y_train_", [0])[0])
        if target is None and self.n_targets > 1:
            raise ValueError(f"The model has {self.n_targets} targets. Choose one with target.")
        self.index = 0 if target is None else target
        check_target(self.index, self.n_targets)

    def prepare(self, X: Any) -> Floats:
        """Return the rows that the final model would see."""
        rows = self._layers.rows(X)
        if not hasattr(rows, "__len__") or isinstance(rows, str) or len(rows) == 0:
            raise ValueError("The rows must be a table with at least one row.")
        if hasattr(rows, "columns"):
            # The names are lost from here on, so let the model check them now.
            self.model.predict(some_rows(rows, slice(1)))
        table = np.asarray(rows)
        # NumPy would turn the numbers in a list that also holds labels into text.
        return np.asarray(rows, dtype=object) if table.dtype.kind == "U" else table

    def _call(self, method: str, rows: Floats, *arguments: Any, **options: Any) -> Any:
        return getattr(self._methods, method)(as_input(self.model, rows), *arguments, **options)

    def call(self, method: str, rows: Floats, *arguments: Any, **options: Any) -> Any:
        """Return this target's part of a method's results, in the units that the model saw."""
        result = self._call(method, rows, *arguments, **options)
        if self.n_targets == 1:
            return result
        if not isinstance(result, tuple):
            return result[:, self.index]
        return tuple(part[..., self.index] for part in result)

    def values(self, method: str, rows: Floats, *arguments: Any, **options: Any) -> Floats:
        """Return this target's means, quantiles or draws, in the units of y."""
        result = self._call(method, rows, *arguments, **options)
        result = result[:, None] if self.n_targets == 1 else result
        return self.transform.backward(result)[:, self.index]

    def observed(self, y: ArrayLike, n_rows: int) -> Floats:
        """Return this target's column of y, which holds either all targets or just this one."""
        table = read_targets(y, n_rows)
        if table.shape[1] not in (1, self.n_targets):
            raise ValueError(f"y has {table.shape[1]} targets, and the model {self.n_targets}.")
        return table[:, min(self.index, table.shape[1] - 1)]

    def in_model_units(self, y: Floats) -> Floats:
        """Transform values of this target."""
        if not self.transform.transformers:
            return y
        # The transformer needs valid values of the other targets too.
        fitted = self._call("predict", self.model.X_train_[:1]) if self.n_targets > 1 else None
        typical = np.zeros((1, 1)) if fitted is None else self.transform.backward(fitted)
        table = np.repeat(typical, len(y), axis=0)
        table[:, self.index] = y
        return self.transform.forward(table)[:, self.index]

    def covariance(self, rows: Floats) -> Floats:
        """Return the noise-free covariance."""
        return self.call("predict", rows, return_cov=True, include_noise=False)[1]

    def measurement_noise(self, rows: Floats) -> Floats:
        """Return the noise variance that a new measurement at each row would have."""
        noisy, free = (
            self.call("predict", rows, return_std=True, include_noise=flag)[1]
            for flag in (True, False)
        )
        known = np.ravel(self.model.known_noise_)[self.index]
        return np.maximum((noisy - free) * (noisy + free), 0) + known
