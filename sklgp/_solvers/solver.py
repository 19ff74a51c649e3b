"""What every way of kriging offers, whether from all the points or from some."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from sklgp._core.covariance import Covariance
from sklgp._core.typing import Floats
from sklgp._predictive.correlation import Correlation
from sklgp._utils.parallel import Runner


class Solver(ABC):
    """Conditions a field of zero mean on noisy values at some points.

    Each column of `values` is a separate data set. K is their covariance, with `noise` on its
    diagonal. A new way to approximate K's inverse is a subclass with these four members.
    """

    # Whether a point with less noise than the core's floor is given that much.
    is_floored = True
    # The solver of the original points, if these only stand for them.
    _whole: "Solver | None" = None

    def __init__(
        self, covariance: Covariance, points: Floats, values: Floats, noise: Floats
    ) -> None:
        self.covariance = covariance
        self.points = points
        self.values = values
        self.noise = noise

    @property
    def whole(self) -> "Solver":
        """A solver that has all the original points."""
        return self._whole or self

    @property
    @abstractmethod
    def cost(self) -> float:
        """The multiply-adds for one query, roughly."""

    @abstractmethod
    def predict(self, queries: Floats, with_variance: bool = True) -> tuple[Floats, Floats]:
        """Return each column's means, and the noise-free variances if they are wanted."""

    @abstractmethod
    def error_correlation(self, queries: Floats, runner: Runner) -> Correlation:
        """Return how the errors of those means move together."""

    @abstractmethod
    def whitened(self, runner: Runner) -> Iterator[Floats]:
        """Yield chunks of rows whose inner products are ``values.T @ inv(K) @ values``."""

    def subtract_trend(self, coefficients: Floats) -> None:
        """Take the last columns times these coefficients off the first columns."""
        self.values = less_trend(self.values, coefficients)


def less_trend(values: Floats, coefficients: Floats) -> Floats:
    """Return targets and then terms, with the terms times the coefficients off the targets."""
    n_targets = coefficients.shape[1]
    out = values.copy(order="K")
    out[:, :n_targets] -= values[:, n_targets:] @ coefficients
    return out
