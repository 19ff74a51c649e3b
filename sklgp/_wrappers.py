"""Reach the model inside pipelines and fitted searches, and hand it rows that it accepts."""

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from ._typing import Floats
from ._validation import check_count


def final_model(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the model at the end of pipelines and searches, and the X that it would see."""
    if hasattr(estimator, "best_estimator_"):
        return final_model(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps[:-1]:
            X = X if X is None or step in (None, "passthrough") else step.transform(X)
        return final_model(estimator[-1], X)
    return estimator, X


def check_sklgp_model(estimator: Any) -> None:
    """Require one of this package's estimators, wrapped or not."""
    if not hasattr(final_model(estimator)[0], "predict_shortfall"):
        raise ValueError(f"The model must be an sklgp estimator, or end in one, got {estimator!r}.")


def model_with(estimator: Any, attribute: str, kind: str) -> Any:
    """Return the final model, which must have an attribute that only a fitted `kind` has."""
    model = final_model(estimator)[0]
    if not hasattr(model, attribute):
        raise ValueError(f"The model must be a fitted {kind}, or end in one, got {model!r}.")
    return model


def column_names(estimator: Any, n_columns: int) -> list[str]:
    """Return the names that an estimator was fitted with, or x0, x1, and so on."""
    return list(getattr(estimator, "feature_names_in_", [f"x{k}" for k in range(n_columns)]))


def as_input(estimator: Any, table: Any) -> Any:
    """Give generated rows the column names that the estimator was fitted with, if any."""
    if not hasattr(estimator, "feature_names_in_") or hasattr(table, "columns"):
        return table
    import pandas as pd

    return pd.DataFrame(table, columns=estimator.feature_names_in_).infer_objects()


class Target:
    """One target of a fitted sklgp model, which may be wrapped.

    Rows from `prepare` are plain arrays, which can be sliced and joined.
    """

    def __init__(self, estimator: Any, target: int | None) -> None:
        self._outer, self.model = estimator, final_model(estimator)[0]
        check_sklgp_model(estimator)
        if not hasattr(self.model, "y_train_"):
            raise NotFittedError("model is not fitted yet. Call fit first.")
        self._n_targets = self.model.y_train_[0].size
        if target is None and self._n_targets > 1:
            raise ValueError(f"The model has {self._n_targets} targets. Choose one with target.")
        self.index = target or 0
        check_count("target", self.index, 0)
        if self.index >= self._n_targets:
            raise ValueError(f"target must be below {self._n_targets}, got {target}.")

    def prepare(self, X: Any) -> Floats:
        """Return the rows that the final model would see."""
        rows = final_model(self._outer, X)[1]
        if np.isscalar(rows) or len(rows) == 0:
            raise ValueError("The rows must be a table with at least one row.")
        if hasattr(rows, "columns"):
            # The names are lost from here on, so let the model check them now.
            self.model.predict(rows[:1])
        return np.asarray(rows)

    def call(self, method: str, rows: Floats, *arguments: Any, **options: Any) -> Any:
        """Call a method whose results have rows first, then targets, and keep this target's."""
        result = getattr(self.model, method)(as_input(self.model, rows), *arguments, **options)
        if self._n_targets == 1:
            return result
        if not isinstance(result, tuple):
            return result[:, self.index]
        return tuple(part[..., self.index] for part in result)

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
