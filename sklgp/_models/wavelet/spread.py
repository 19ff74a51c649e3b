"""The parts of a prediction's variance."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats


def faded(factor: float, signal: Floats, noise: Floats) -> Floats:
    """Return a factor that holds among the data, and turns to 1 where the signal dominates.

    The factor was learned at training rows, and says nothing about gaps. The fourth power keeps
    nearly all of it until the signal's variance is as large as the noise.
    """
    return factor + (1 - factor) * (signal / (signal + noise)) ** 4


class Spread(NamedTuple):
    """The parts of each row's variance, for targets of unit size.

    `wavelets` is the grids' average variance, and `disagreement` has their means' deviations,
    scaled to add their variance. `beyond` is the prior outside the box. A `share` of those
    three counts, and `detail` is added. Kriging cannot undo an error in the covariates' slopes,
    so `slopes` has loadings that restore the rest of their variance. `rough` is signal too fine
    to predict, and `stationary` is the field of the model that takes over beyond the data.
    """

    wavelets: Floats
    disagreement: Floats
    beyond: Floats
    share: Floats
    detail: Floats
    slopes: Floats
    rough: Floats
    stationary: Floats
    noise: Floats

    @classmethod
    def join(cls, batches: Iterable["Spread"]) -> "Spread":
        """Return the rows of one batch after another."""
        return cls(*(np.concatenate(part) for part in zip(*batches, strict=True)))

    def handed_over(self, weights: Floats, variance: Floats, loadings: Floats) -> "Spread":
        """Give some weight to a stationary field of this variance, and to its trend's errors."""
        kept = 1 - weights
        slopes = [np.sqrt(kept)[:, None] * self.slopes, np.sqrt(weights)[:, None] * loadings]
        return self._replace(
            share=kept * self.share,
            detail=kept * self.detail,
            slopes=np.hstack(slopes),
            stationary=weights * variance,
        )

    def signal(self) -> Floats:
        """Return the variance of the noise-free function."""
        smooth = self.wavelets + (self.disagreement**2).sum(axis=1) + self.beyond
        fine = self.detail + self.rough + self.stationary
        return self.share * smooth + fine + (self.slopes**2).sum(axis=1)
