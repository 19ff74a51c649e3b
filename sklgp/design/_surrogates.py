"""The models of a search's results, kept up to date as runs come in."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from sklgp._adapters.target import Target
from sklgp._adapters.wrappers import check_sklgp_model, unwrap
from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._models.kriging.estimator import KrigingRegressor

# A search puts its runs where they change the kernel most, so it refits sooner than `partial_fit`
# would by itself: once the rows have grown by this factor.
_GROWTH = 1.2
# A tail is long if it is this many times the lower half, among the first runs. Later ones crowd
# the bottom of any function.
_LONG_TAIL = 10
_N_FIRST = 10


def read_estimator(estimator: Any) -> Any:
    """Return the unfitted surrogate."""
    if estimator is None:
        return KrigingRegressor(structure=None, bounds=None, warp=None, outliers="keep")
    check_sklgp_model(unwrap(estimator).model)
    if unwrap(estimator).transform.transformers:
        raise ValueError("estimator cannot transform y. Let func return the transformed value.")
    surrogate = clone(estimator)
    # The one run that looks wild may be the very minimum.
    unwrap(surrogate).model.outliers = "keep"
    return surrogate


def long_tail(values: Floats) -> str | None:
    """Name the side on which a few values dwarf the rest, as a surrogate would see only those."""
    lowest, middle, highest = np.quantile(values[:_N_FIRST], [0, 0.5, 1])
    if highest - middle > _LONG_TAIL * (middle - lowest) > 0:
        return "peaks"
    return "wells" if middle - values.min() > _LONG_TAIL * (highest - middle) > 0 else None


def compressed(values: Floats, reference: Floats, tail: str) -> Floats:
    """Return the log of the heights of peaks, or the root of the depths of wells.

    The reference sets the scale. Past its end, that goes on as a line.
    """
    lowest, quartile, highest = np.quantile(reference, [0, 0.25, 1])
    if tail == "peaks":
        heights = (values - lowest) / (quartile - lowest or highest - lowest or 1.0)
        return np.minimum(heights, 0) + np.log1p(np.maximum(heights, 0))
    depths = (highest - values) / (highest - np.median(reference[:_N_FIRST]) or 1.0)
    return -np.minimum(depths, 0) - 2 * np.sqrt(1 + np.maximum(depths, 0))


class Fitted(NamedTuple):
    """A model of the first `n_rows` rows, of which its last whole fit saw `n_searched`."""

    model: Any = None
    n_rows: int = 0
    n_searched: int = 0

    def searched_for(self, n_rows: int) -> int:
        """Return the rows that the last whole fit will have seen, once there are so many."""
        is_kept = hasattr(self.model, "partial_fit") and n_rows < _GROWTH * self.n_searched
        return self.n_searched if is_kept or n_rows == self.n_rows else n_rows

    def updated(self, estimator: Any, X: Floats, y: Floats) -> "Fitted":
        """Return a model of all these rows. An earlier one is left as it was."""
        if len(y) == self.n_rows:
            return self
        if self.searched_for(len(y)) < len(y):
            # `partial_fit` replaces attributes and changes none in place.
            model = object.__new__(type(self.model))
            vars(model).update(vars(self.model))
            new = slice(self.n_rows, None)
            return Fitted(model.partial_fit(X[new], y[new]), len(y), self.n_searched)
        return Fitted(clone(estimator).fit(X, y), len(y), len(y))


class Surrogate:
    """The noise-free predictions of a fitted model, for rows of features."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._target = Target(model, None)

    def _call(self, method: str, X: Floats, *arguments: Any, **options: Any) -> Any:
        return self._target.call(method, self._target.prepare(X), *arguments, **options)

    def mean(self, X: Floats) -> Floats:
        """Return the predicted values."""
        return self._call("predict", X)

    def moments(self, X: Floats) -> tuple[Floats, Floats]:
        """Return them with their standard deviations."""
        return self._call("predict", X, return_std=True, include_noise=False)

    def joint(self, X: Floats) -> tuple[Floats, Floats]:
        """Return the means and their covariance."""
        return self._call("predict", X, return_cov=True, include_noise=False)

    def noise(self, X: Floats) -> Floats:
        """Return the variance of a new measurement's noise."""
        return self._target.measurement_noise(self._target.prepare(X))

    @property
    def fitted_noise(self) -> float:
        """The noise variance of the single best kernel, or infinity if that does not tell it."""
        model = self._target.model
        if not isinstance(model, KrigingRegressor) or model.warp_ or model.kernel is not None:
            return np.inf
        point = model._data.rows.points[:1]
        return float(covariance_of_kernel(model.kernel_, point).noise(point)[0])

    def improvement(self, X: Floats, best: float) -> Floats:
        """Return how far each row is expected to fall below `best`."""
        return self._call("predict_shortfall", X, best, include_noise=False)

    def chance_to_hold(self, X: Floats, include_noise: bool = False) -> Floats:
        """Return the probability of a value of at most zero."""
        return self._call("predict_cdf", X, 0.0, include_noise=include_noise)

    def slopes(self, X: Floats) -> Floats | None:
        """Return the gradient of the mean, if the model has one."""
        return self._model.predict_gradient(X) if hasattr(self._model, "predict_gradient") else None
