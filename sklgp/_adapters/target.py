"""One target of a fitted model, as the design tools and the displays use it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from sklgp._core.typing import Floats
from sklgp._data.inputs import read_targets
from sklgp._utils.validation import check_target

from .frames import as_array, as_input, is_frame, some_rows
from .normal import with_distributions
from .wrappers import check_sklgp_model, is_sklgp, unwrap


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
        # A model that does not keep its y is taken to have one target.
        self.n_targets = np.size(self.model.y_train_[0]) if hasattr(self.model, "y_train_") else 1
        if target is None and self.n_targets > 1:
            raise ValueError(f"The model has {self.n_targets} targets. Choose one with target.")
        self.index = 0 if target is None else target
        check_target(self.index, self.n_targets)

    def prepare(self, X: Any) -> Floats:
        """Return the rows that the final model would see."""
        rows = self._layers.rows(X)
        if not hasattr(rows, "__len__") or isinstance(rows, str) or len(rows) == 0:
            raise ValueError("The rows must be a table with at least one row.")
        if is_frame(rows):
            # The names are lost from here on, so let the model check them now.
            self.model.predict(some_rows(rows, slice(1)))
        return as_array(rows)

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
        table = read_targets(y, n_rows, allows_gaps=True)
        if table.shape[1] not in (1, self.n_targets):
            raise ValueError(f"y has {table.shape[1]} targets, and the model {self.n_targets}.")
        column = self.index if table.shape[1] > 1 else 0
        return table[:, column]

    def in_model_units(self, y: Floats) -> Floats:
        """Transform values of this target."""
        if not self.transform.transformers:
            return y
        typical = np.zeros((1, 1))
        if self.n_targets > 1:
            # The transformer needs valid values of the other targets too.
            typical = self.transform.backward(self._call("predict", self.model.X_train_[:1]))
        table = np.repeat(typical, len(y), axis=0)
        table[:, self.index] = y
        return self.transform.forward(table)[:, self.index]

    @property
    def has_levels(self) -> bool:
        """Whether the model has several levels of fidelity."""
        return len(getattr(self.model, "levels_", ())) > 0 and hasattr(self.model, "scales_")

    def of_interest(self, rows: Floats) -> Floats:
        """Return the rows, at the most accurate level if there are several."""
        return self.model._at_top_level(rows) if self.has_levels else rows

    def covariance(self, rows: Floats) -> Floats:
        """Return the noise-free covariance."""
        _, covariance = self.call("predict", rows, return_cov=True, include_noise=False)
        return covariance

    def measurement_noise(self, rows: Floats) -> Floats:
        """Return the noise variance that a new measurement at each row would have."""
        _, noisy_std = self.call("predict", rows, return_std=True, include_noise=True)
        _, function_std = self.call("predict", rows, return_std=True, include_noise=False)
        # The difference of the two variances, in the form that loses the fewest digits.
        learned = (noisy_std - function_std) * (noisy_std + function_std)
        if self.model._target_responses()[self.index].events:
            # A fit sets an event aside, so it does not blur the other measurements.
            query = self.model._rows(as_input(self.model, rows))
            learned = learned - self.model._event_variance(query, self.index)
        known = np.ravel(self.model.known_noise_)[self.index]
        return np.maximum(learned, 0) + known
