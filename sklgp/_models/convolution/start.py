"""Where the chains start: one leaf, with the levels that the whole of the data calls for."""

import numpy as np

from .problem import KnotProblem, KnotTree
from .sampler import KnotSampler

# A level's variance is first sought among rungs this far apart, and then in ever shorter steps.
_STEPS = (12, 6, 3)


def first_tree(problem: KnotProblem) -> KnotTree:
    """Take in each level that raises the posterior, from the coarsest on, and then tune them."""
    nodes = np.full((1, 4), -1)
    rungs = np.zeros((1, len(problem.lowest)))
    sampler = KnotSampler(problem, KnotTree(nodes, rungs), 0)

    def is_better(level: int, rung: float) -> bool:
        trial = rungs.copy()
        trial[0, level] = rung
        if is_taken := sampler.try_tree(nodes, trial):
            rungs[:] = trial
        return is_taken

    def climb(level: int, step: int) -> None:
        while rungs[0, level] + step > 0 and is_better(level, rungs[0, level] + step):
            pass

    for level, lowest in enumerate(problem.lowest):
        if is_better(level, min(lowest + _STEPS[1], problem.highest)):
            climb(level, _STEPS[0])
    for step in _STEPS[1:]:
        for level in np.flatnonzero(rungs[0]):
            if not is_better(level, 0):
                climb(level, step)
                climb(level, -step)
    return KnotTree(nodes, rungs)
