"""What the public methods ask of a batch of rows, whatever the form of their distributions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sklgp._core.typing import Floats

from .marginals import Marginals


class Distribution(Protocol):
    """Each row on its own. Arguments and results have shape (rows, targets)."""

    def mean(self) -> Floats: ...

    def total_std(self) -> Floats: ...

    def cdf(self, y: Floats) -> Floats: ...

    def quantile(self, probability: float) -> Floats: ...

    def shortfall(self, y: Floats) -> Floats:
        """Return the expected distances below y."""

    def log_density(self, y: Floats) -> Floats:
        """Return the log densities or, at a value that has one, its log probability."""

    def latent_of(self, y: Floats) -> Floats:
        """Return the value of the model's own field that gives y, or NaN if several do."""


@dataclass(frozen=True)
class PerTarget:
    """A distribution for each target. `latent` is the model's own, which may tie them together."""

    targets: Sequence[Distribution]
    latent: Marginals

    def _each(self, method: str, y: Floats) -> Floats:
        columns = np.broadcast_to(y, self.latent.location.shape[1:]).T[..., None]
        pairs = zip(self.targets, columns, strict=True)
        return np.hstack([getattr(target, method)(column) for target, column in pairs])

    def mean(self) -> Floats:
        return np.hstack([target.mean() for target in self.targets])

    def total_std(self) -> Floats:
        return np.hstack([target.total_std() for target in self.targets])

    def quantile(self, probability: float) -> Floats:
        return np.hstack([target.quantile(probability) for target in self.targets])

    def cdf(self, y: Floats) -> Floats:
        return self._each("cdf", y)

    def shortfall(self, y: Floats) -> Floats:
        return self._each("shortfall", y)

    def log_density(self, y: Floats) -> Floats:
        return self._each("log_density", y)

    def joint_log_density(self, y: Floats) -> Floats:
        """Return the log density of each row's targets together, with shape (rows,).

        They keep the model's dependence, except in a row that has a count or lies on a bound.
        """
        logs = self.log_density(y).sum(axis=1)
        if self.latent.correlations is None or len(self.targets) == 1:
            return logs
        z = self._each("latent_of", y)
        is_tied = np.isfinite(z).all(axis=1, keepdims=True)
        z = np.where(is_tied, z, self.latent.mean())
        copula = self.latent.joint_log_density(z) - self.latent.log_density(z).sum(axis=1)
        return logs + np.where(np.ravel(is_tied), copula, 0)


Batch = Marginals | PerTarget
