"""What an exact fit conditions on."""

from dataclasses import dataclass, replace

import numpy as np

from sklgp._core.typing import Floats


@dataclass(frozen=True)
class Problem:
    """Training rows. `known_noise` has one column, or one per target."""

    points: Floats
    targets: Floats
    terms: Floats
    known_noise: Floats

    def groups(self) -> list["Problem"]:
        """Split the targets into those that can share a factorisation."""
        count = self.known_noise.shape[1]
        pairs = zip(np.hsplit(self.targets, count), np.hsplit(self.known_noise, count), strict=True)
        return [replace(self, targets=targets, known_noise=noise) for targets, noise in pairs]
