"""A distribution's quantiles as a function of the normal score, close enough to integrate."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from sklgp._core.typing import Floats

from .distribution import Batch
from .marginals import Marginals

# Beyond these scores lies a probability of 3e-5 on each side.
_SCORES = np.linspace(-4, 4, 33)
# Between two modes the curve jumps, and each added point halves the error on one side of that.
_N_ADDED = 32


class QuantileCurve(NamedTuple):
    """Points of the curve. Both arrays have shape (rows, targets, points), and ascend."""

    scores: Floats
    quantiles: Floats

    @classmethod
    def of(cls, marginals: Batch) -> "QuantileCurve":
        quantiles = np.stack([marginals.quantile(level) for level in ndtr(_SCORES)], axis=-1)
        curve = cls(np.broadcast_to(_SCORES, quantiles.shape), quantiles)
        is_smooth = isinstance(marginals, Marginals) and len(marginals.location) == 1
        for _ in range(0 if is_smooth else _N_ADDED):
            curve = curve._split_steepest(marginals)
        return curve

    def _split_steepest(self, marginals: Batch) -> "QuantileCurve":
        """Add a point midway up the piece that may stray furthest from the true curve."""
        areas = np.diff(self.quantiles) * np.diff(ndtr(self.scores))
        piece = areas.argmax(axis=-1)[..., None] + [0, 1]
        ends = np.take_along_axis(self.scores, piece, axis=-1)
        middle = np.take_along_axis(self.quantiles, piece, axis=-1).mean(axis=-1)
        score = np.clip(ndtri(marginals.cdf(middle)), ends[..., 0], ends[..., 1])
        return QuantileCurve(
            np.sort(np.dstack([self.scores, score])), np.sort(np.dstack([self.quantiles, middle]))
        )
