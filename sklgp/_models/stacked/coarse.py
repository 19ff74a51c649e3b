"""The coarse field, which cells subtract: the average of the global experts' latent fields.

Each expert speaks through its leading candidate alone.
"""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._utils.parallel import Runner, batches

from .components import krige
from .level import Level


def _field(wide: Level, points: Floats) -> Floats:
    fields = []
    for expert, rows in zip(wide.experts, wide.members, strict=True):
        place = expert.weights.argmax()
        candidate = wide.grid[expert.candidates[place]]
        table = wide.table.take(rows)
        fields.append(krige(candidate, table, expert.dual[place], points, False).mean)
    return np.mean(fields, axis=0)


def coarse_field(wide: Level, points: Floats, runner: Runner) -> Floats:
    """Return the field at some points, with shape (points, targets)."""
    tasks = [(wide, points[part]) for part in batches(len(points), 20 * len(wide.table.points))]
    return np.concatenate(runner.map(_field, tasks, "Finding the coarse field"))
