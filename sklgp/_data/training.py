"""Training data in the form that every model fits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices

from .columns import Rows


class TargetScaling(NamedTuple):
    """Each target is ``offset + scale * normalised``."""

    offset: Floats
    scale: Floats

    @classmethod
    def from_targets(cls, y: Floats, normalize: bool) -> "TargetScaling":
        """Use the mean and standard deviation. A constant target keeps its unit."""
        if not normalize:
            return cls(np.zeros(y.shape[1]), np.ones(y.shape[1]))
        lowest = y.min(axis=0)
        spread = np.ptp(y, axis=0)
        # Within [0, 1] the squares neither overflow nor underflow.
        unit = (y - lowest) / np.where(spread > 0, spread, 1)
        return cls(
            lowest + spread * unit.mean(axis=0), np.where(spread > 0, spread * unit.std(axis=0), 1)
        )


@dataclass(frozen=True)
class TrainingData:
    """Validated rows, with targets and known noise in normalised units.

    `known_noise` has one column, or one per target. `row_numbers` refer to the caller's X, and
    `positions` gives, for each of the caller's rows, the row here that stands for it.
    """

    rows: Rows
    targets: Floats
    known_noise: Floats
    row_numbers: Indices
    on_sphere: bool
    has_noise_variance: bool
    positions: Indices
