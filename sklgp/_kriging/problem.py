"""What an exact fit conditions on."""

from dataclasses import dataclass

import numpy as np

from .._typing import Floats


@dataclass(frozen=True)
class Problem:
    """Training rows. `known_noise` has one column, or one per target."""

    points: Floats
    targets: Floats
    terms: Floats
    known_noise: Floats

    def groups(self) -> list[tuple[Floats, Floats]]:
        """Return the targets that can share a factorisation, with their known noise."""
        parts = np.split(self.targets, self.known_noise.shape[1], axis=1)
        return list(zip(parts, self.known_noise.T, strict=True))
