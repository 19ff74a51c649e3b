"""What a simulator's output is to the estimators here: a random field over the inputs."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites


class RunPlaces(NamedTuple):
    """Rows as a simulator takes them and as a kernel sees them, with their levels from 0."""

    inputs: NDArray
    points: Floats
    levels: Indices

    def take(self, rows: slice | Indices) -> "RunPlaces":
        """Return some of the rows."""
        return RunPlaces(self.inputs[rows], self.points[rows], self.levels[rows])

    def with_settings(self, settings: Floats) -> "RunPlaces":
        """Return the rows with more inputs, which all of them share."""
        shared = np.broadcast_to(settings, (len(self.inputs), len(settings)))
        return self._replace(inputs=np.hstack([self.inputs, shared]))

    def under_each(self, settings: Floats) -> NDArray:
        """Return the inputs with the first row of settings, then with the second, and so on."""
        inputs = np.tile(self.inputs, (len(settings), 1))
        return np.hstack([inputs, np.repeat(settings, len(self.inputs), axis=0)])


class Measurements(NamedTuple):
    """Rows with their y and their known noise. Replicates have the same label."""

    places: RunPlaces
    y: Floats
    known_noise: Floats
    labels: Indices

    def table(self, has_constant: bool) -> Sites:
        """Return the single rows."""
        terms = np.ones((len(self.y), int(has_constant)))
        return Sites.of_rows(self.places.points, self.y[:, None], self.known_noise, terms)


class Located(NamedTuple):
    """A field at some places, as an equal mixture: each array has shape (components, rows).

    `parts` is whatever the field needs in order to give covariances.
    """

    means: Floats
    variances: Floats
    parts: Any = None

    @property
    def mean(self) -> Floats:
        return self.means.mean(axis=0)

    @property
    def variance(self) -> Floats:
        return self.variances.mean(axis=0) + self.means.var(axis=0)

    def covariance_of_means(self, other: "Located") -> Floats:
        """Return what the components' disagreement adds to the covariance with other places."""
        return (self.means - self.mean).T @ (other.means - other.mean) / len(self.means)


class LatentField(Protocol):
    """A noise-free function of which the mean and the covariance are known."""

    @property
    def cost(self) -> float:
        """The multiply-adds for one place, roughly."""

    def at(self, places: RunPlaces) -> Located:
        """Return the field at some places."""

    def covariance(self, first: Located, second: Located) -> Floats:
        """Return the covariance between two sets of places, in a new array."""

    def noise(self, places: RunPlaces) -> Floats:
        """Return the noise variance of a new measurement, with shape (components or 1, rows)."""


def own_covariance(field: LatentField, located: Located) -> Floats:
    """Return the covariance within one set of places. Its diagonal has the noise floor."""
    matrix = field.covariance(located, located)
    np.fill_diagonal(matrix, located.variance)
    return matrix
