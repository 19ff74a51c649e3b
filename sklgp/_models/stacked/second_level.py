"""How well each part predicts rows from all the parts, for the second level of weights."""

import numpy as np
from scipy import special

from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._utils.parallel import Runner, in_tasks

from .conjugate import log_student
from .expert import Expert
from .expert_set import ExpertSet
from .grid import Grid
from .kriging import krige

# Every part predicts every one of these rows, so scoring all rows would take quadratic time.
_N_VALIDATED = 2000


def _log_density(grid: Grid, rows: Sites, expert: Expert, own: Sites) -> Floats:
    """Return an expert's log density at rows that it has not seen."""
    logs = []
    for index, candidate in enumerate(grid[j] for j in expert.candidates):
        posterior = expert.posterior.take(index)
        kriged = krige(candidate, own, expert.dual[index], rows.points, True)
        loadings = (rows.terms - kriged.terms) @ posterior.root
        factors = kriged.variance + (loadings**2).sum(axis=1) + rows.noise(candidate.noise_ratio)
        errors = rows.targets - kriged.mean - rows.terms @ posterior.mean
        logs.append(log_student(errors, factors, posterior.scale, posterior.degrees))
    return special.logsumexp(logs, b=expert.weights[:, None], axis=0)


def _score(grid: Grid, rows: Sites, experts: list[tuple[Expert, Sites]]) -> list[Floats]:
    return [_log_density(grid, rows, *one) for one in experts]


def held_out_densities(
    subsets: ExpertSet,
    labels: Indices,
    own_log_density: Floats,
    order: Indices,
    runner: Runner,
) -> Floats:
    """Return each expert's log density at the first rows of `order`, as (experts, rows).

    At its own rows, an expert is scored by the held-out densities of its fit.
    """
    rows = order[:_N_VALIDATED]
    experts = list(zip(subsets.experts, map(subsets.table.take, subsets.members), strict=True))
    costs = [len(one.candidates) * len(rows) * len(own.points) ** 2 for one, own in experts]
    shared = (subsets.grid, subsets.table.take(rows))
    tasks = [(*shared, task) for task in in_tasks(experts, costs)]
    table = np.concatenate(runner.map(_score, tasks, "Weighing partitions"))
    table[labels[rows], np.arange(len(rows))] = own_log_density[rows]
    return table
