"""The coarse field, which cells subtract: the average of the global experts' latent fields.

Only each expert's leading candidate is used, as the field is needed at every site.
"""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._utils.parallel import Runner, batches

from .expert_set import ExpertSet
from .kriging import krige


def _field(global_experts: ExpertSet, points: Floats) -> Floats:
    fields = []
    for expert, rows in zip(global_experts.experts, global_experts.members, strict=True):
        place = expert.weights.argmax()
        candidate = global_experts.grid[expert.candidates[place]]
        table = global_experts.table.take(rows)
        fields.append(krige(candidate, table, expert.dual[place], points, False).mean)
    return np.mean(fields, axis=0)


def coarse_field(global_experts: ExpertSet, points: Floats, runner: Runner) -> Floats:
    """Return the field at some points, with shape (points, targets)."""
    tasks = [
        (global_experts, points[part])
        for part in batches(len(points), 20 * len(global_experts.table.points))
    ]
    return np.concatenate(runner.map(_field, tasks, "Finding the coarse field"))
