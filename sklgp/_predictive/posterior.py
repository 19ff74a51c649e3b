"""What a fitted model gives to the estimator's public methods."""

from typing import NamedTuple, Protocol

import numpy as np

from sklgp._core.typing import Floats
from sklgp._data.columns import Rows
from sklgp._utils.parallel import Runner

from .correlation import Correlation
from .joint import Correlated, HeavyTailed, Independent, Joint, LowRank, Part
from .marginals import Marginals


class Posterior(Protocol):
    """One group of targets, conditioned on the training rows, in normalised units.

    One that has a `tiled_solver` gets its queries in compact batches, unless another group
    `is_mixture`.
    """

    @property
    def cost(self) -> float:
        """The multiply-adds for one query, roughly. It sets the size of a batch."""

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        """Return the distributions of one batch. Without spread, only their means are read."""

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> Joint:
        """Return the distribution of all the rows together."""


class Moments(NamedTuple):
    """A kriging prediction: a field, a trend whose coefficients are uncertain, and noise.

    `mean` has shape (rows, targets). The variances `field` and `noise` have that shape, or one
    column for all targets. The trend adds ``loadings @ loadings.T`` to each target's covariance.
    """

    mean: Floats
    field: Floats
    noise: Floats
    loadings: Floats

    def std(self, include_noise: bool) -> Floats:
        trend = np.einsum("ij,ij->i", self.loadings, self.loadings)[:, None]
        return np.sqrt(self.field + include_noise * self.noise + trend)

    def errors(self, correlation: Correlation | None, include_noise: bool, degrees: float) -> Part:
        """Return the errors about the mean, given those of the field if there is one."""
        parts: list[Part] = (
            [] if correlation is None else [Correlated(np.sqrt(self.field), correlation)]
        )
        parts.append(LowRank(self.loadings))
        parts.append(Independent(np.sqrt(include_noise * self.noise)))
        return HeavyTailed(parts, degrees)


class Slopes(NamedTuple):
    """The slopes of equally likely components' means, and the variance of the function's slope.

    They have the shapes (components, rows, directions, targets), and the same without components.
    """

    means: Floats
    variances: Floats
