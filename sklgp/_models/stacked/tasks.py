"""Group work of uneven cost into tasks."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")

# In multiply-adds: enough to repay sending a task to a worker, and short enough to interrupt.
_TASK_COST = 1e9


def in_tasks(items: Sequence[Item], costs: Sequence[float]) -> list[list[Item]]:
    """Group consecutive items into tasks of about equal cost."""
    tasks: list[list[Item]] = []
    spent = np.inf
    for item, cost in zip(items, costs, strict=True):
        if spent + cost > _TASK_COST:
            tasks.append([])
            spent = 0
        tasks[-1].append(item)
        spent += cost
    return tasks
