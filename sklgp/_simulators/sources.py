"""The fields that everything here starts from: a function, or a fitted estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklgp._adapters.frames import as_input
from sklgp._adapters.wrappers import is_sklgp, unwrap
from sklgp._core.typing import Floats
from sklgp._models.kriging.estimator import KrigingRegressor

from .error_shapes import KrigingErrors, StationaryErrors, matching_metric
from .fields import Located, RunPlaces, own_covariance

# What a call to code that is not ours is taken to cost for each row, in multiply-adds.
_FOREIGN_COST = 1e4


def _one_per_row(result: ArrayLike, n_rows: int) -> Floats:
    values = np.asarray(result, dtype=np.float64)
    if values.shape not in {(n_rows,), (n_rows, 1)}:
        raise ValueError(
            f"The simulator must give one number for each of its {n_rows} rows, and gave shape "
            f"{values.shape}."
        )
    return values.ravel()


@dataclass(frozen=True)
class KnownFunction:
    """A function of a table, about which there is no doubt."""

    function: Callable[[NDArray], ArrayLike]
    cost = _FOREIGN_COST

    def mean(self, inputs: NDArray) -> Floats:
        return _one_per_row(self.function(inputs), len(inputs))

    def at(self, places: RunPlaces) -> Located:
        mean = self.mean(places.inputs)
        if not np.isfinite(mean).all():
            row = places.inputs[np.isfinite(mean).argmin()].tolist()
            raise ValueError(f"The simulator gives NaN or infinity for the inputs {row}.")
        return Located(mean[None], np.zeros((1, len(mean))))

    def covariance(self, first: Located, second: Located) -> Floats:
        return np.zeros((first.means.shape[1], second.means.shape[1]))

    def noise(self, places: RunPlaces) -> Floats:
        return np.zeros((1, len(places.inputs)))


def _predicts_covariance(estimator: Any) -> bool:
    layers = unwrap(estimator)
    takes_it = "return_cov" in signature(layers.model.predict).parameters
    return takes_it and not layers.transform.transformers


class Emulator:
    """A fitted estimator: its own mean and variance, and the correlation of its error shape."""

    def __init__(self, estimator: Any, error_metric: Floats | None) -> None:
        self._estimator = estimator
        self._layers = unwrap(estimator)
        model = self._layers.model
        self._noise_free = {"include_noise": False} if is_sklgp(model) else {}
        self._errors = (
            KrigingErrors(model) if error_metric is None else StationaryErrors(error_metric)
        )
        self.cost = _FOREIGN_COST + self._errors.cost

    def _rows(self, inputs: NDArray) -> Any:
        return self._layers.rows(as_input(self._estimator, inputs))

    def predict(self, inputs: NDArray, **options: bool) -> Any:
        """Call the estimator for the function without its noise."""
        return self._layers.model.predict(self._rows(inputs), **options, **self._noise_free)

    def mean(self, inputs: NDArray) -> Floats:
        return _one_per_row(self.predict(inputs), len(inputs))

    def at(self, places: RunPlaces) -> Located:
        errors = self._errors.at(self._rows(places.inputs), places.points)
        mean = errors.mean
        variance = errors.variance
        if not self._errors.is_whole:
            mean, std = self.predict(places.inputs, return_std=True)
            mean = _one_per_row(mean, len(variance))
            variance = np.ravel(std) ** 2
        return Located(mean[None], variance[None], (errors, np.sqrt(variance / errors.variance)))

    def covariances_by_settings(self, places: RunPlaces, settings: Floats) -> Floats:
        """Return the covariance between the places, under each row of settings."""
        if isinstance(self._errors, KrigingErrors):
            located = (self.at(places.with_settings(own)) for own in settings)
            return np.array([own_covariance(self, one) for one in located])
        # The correlation is the same under all, so one call for the stds is enough.
        std = self.predict(places.under_each(settings), return_std=True)[1]
        std = std.reshape(len(settings), -1)
        errors = self._errors.at(None, places.points)
        return std[:, :, None] * self._errors.covariance(errors, errors) * std[:, None]

    def covariance(self, first: Located, second: Located) -> Floats:
        matrix = self._errors.covariance(first.parts[0], second.parts[0])
        if not self._errors.is_whole:
            matrix *= first.parts[1][:, None]
            matrix *= second.parts[1]
        return matrix

    def noise(self, places: RunPlaces) -> Floats:
        noisy = self._layers.model.predict(self._rows(places.inputs), return_std=True)[1]
        calm = self.predict(places.inputs, return_std=True)[1]
        return np.maximum((noisy - calm) * (noisy + calm), 0).reshape(1, -1)


Source = KnownFunction | Emulator


def source_of(estimator: Any, error_metric: Floats | None) -> Source:
    """Return a fitted estimator's field. One that cannot give its errors is taken at its word."""
    if _predicts_covariance(estimator):
        return Emulator(estimator, error_metric)
    return KnownFunction(lambda inputs: estimator.predict(as_input(estimator, inputs)))


def error_metric_of(estimator: Any, probes: RunPlaces, metric: Floats) -> Floats | None:
    """Return what `source_of` needs, from the estimator's covariance among some probes."""
    if isinstance(unwrap(estimator).model, KrigingRegressor) or not _predicts_covariance(estimator):
        return None
    emulator = Emulator(estimator, metric)
    emulator.mean(probes.inputs[:1])
    _, covariance = emulator.predict(probes.inputs, return_cov=True)
    return matching_metric(probes.points, covariance, metric)


@dataclass(frozen=True)
class AtSettings:
    """A source whose last inputs are held at some values."""

    source: Source
    settings: Floats

    @property
    def cost(self) -> float:
        return self.source.cost

    def at(self, places: RunPlaces) -> Located:
        return self.source.at(places.with_settings(self.settings))

    def covariance(self, first: Located, second: Located) -> Floats:
        return self.source.covariance(first, second)

    def noise(self, places: RunPlaces) -> Floats:
        return self.source.noise(places.with_settings(self.settings))
