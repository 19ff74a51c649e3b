"""What a row says of its latent z when it does not give z itself."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import log_ndtr

from sklgp._core.typing import Floats
from sklgp._predictive.counts import given_count

# Further out than this, a normal's tail is lost in rounding.
_FAR_SCORE = 1e3


class Likelihood(Protocol):
    """The likelihood of each of some rows."""

    @property
    def least_variance(self) -> float:
        """A smaller variance gives the same pseudo-observations, but for rounding."""

    def tilt(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the variance of a normal z, once the row is seen."""


class Intervals(NamedTuple):
    """z, plus a normal error whose std is `blur`, lies between `low` and `high`."""

    low: Floats
    high: Floats
    blur: float = 0.0

    @property
    def least_variance(self) -> float:
        return 1e-4 * self.blur**2

    def tilt(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        total = variance + self.blur**2
        ends = (np.array([self.low, self.high]) - mean) / np.sqrt(total)
        # Mirrored into the lower tail, where the normal's probabilities keep their digits.
        sign = np.where(ends[0] > -ends[1], -1, 1)
        far, near = np.sort(sign * ends, axis=0)
        excess = np.minimum(near + _FAR_SCORE, 0)
        near = np.minimum(near - excess, _FAR_SCORE)
        far = np.clip(far - excess, -2 * _FAR_SCORE, near - 1e-6)
        log_mass = log_ndtr(near) + np.log(-np.expm1(log_ndtr(far) - log_ndtr(near)))
        at_far, at_near = np.exp(-np.square([far, near]) / 2 - log_mass) / np.sqrt(2 * np.pi)
        shift = at_far - at_near
        loss = np.clip(shift**2 + near * at_near - far * at_far, 0, 1 - 1e-8)
        gain = variance / total
        return mean + sign * (shift + excess) * gain * np.sqrt(total), variance * (1 - gain * loss)


class Poisson(NamedTuple):
    """z is the log of each count's rate."""

    counts: Floats

    @property
    def least_variance(self) -> float:
        return 1e-2 / (1 + self.counts.max())

    def tilt(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return given_count(self.counts, mean, variance)[1:]
