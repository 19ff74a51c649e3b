"""The coarse field, which cells subtract: the average of the global experts' latent fields.

Each expert speaks through its leading candidate alone.
"""

import numpy as np
from scipy import sparse

from .._dense import DenseKriging
from .._parallel import Runner, batches, stop_if_cancelled
from .._typing import Floats
from .components import krige
from .level import Level, groups_of
from .table import Table


def _field(wide: Level, points: Floats) -> Floats:
    fields = []
    for expert, rows in zip(wide.experts, wide.members, strict=True):
        place = expert.weights.argmax()
        candidate, table = wide.grid[expert.candidates[place]], wide.table.take(rows)
        fields.append(krige(candidate, table, expert.dual[place], points, False).mean)
    return np.mean(fields, axis=0)


def coarse_field(wide: Level, points: Floats, runner: Runner) -> Floats:
    """Return the field at some points, with shape (points, targets)."""
    tasks = [(wide, points[part]) for part in batches(len(points), 20 * len(wide.table.points))]
    return np.concatenate(runner.map(_field, tasks, "Finding the coarse field"))


def hidden_means(
    wide: Level, index: int, queries: Table, hidden: Floats, rim: Floats, shares: sparse.csc_array
) -> Floats:
    """Return an expert's latent field and its whole mean, without the rows marked for each query.

    Hiding the rows F lowers either by w_F' P_FF^-1 A_F, where w are its kriging weights. Cells
    would make up for the field's change around the query, so that is taken off: `shares` gives
    each query's weights on the points of `rim`.
    """
    expert, table = wide.experts[index], wide.table.take(wide.members[index])
    place = int(expert.weights.argmax())
    candidate, dual = wide.grid[expert.candidates[place]], expert.dual[place]
    posterior, noise = expert.posterior.take(place), table.noise(candidate.noise_ratio)
    dense = DenseKriging(candidate.covariance, table.points, table.terms, noise)
    loadings = dense.dual @ posterior.root
    precision = dense.precision() - loadings @ loadings.T
    cross = candidate.covariance.cross(queries.points, table.points)
    means = np.cumsum([cross @ dual, queries.terms @ posterior.mean], axis=0)
    contrast = cross.copy()
    for part in batches(len(rim), 500 * len(dual)):
        contrast -= shares[:, part] @ candidate.covariance.cross(rim[part], table.points)
    weights = np.array([contrast, cross]) @ precision
    weights[1] += queries.terms @ posterior.root @ loadings.T
    alike = groups_of(hidden.sum(axis=1))
    for group in (same[at : at + 100] for same in alike for at in range(0, len(same), 100)):
        stop_if_cancelled()
        rows = np.nonzero(hidden[group])[1].reshape(len(group), -1)
        errors = np.linalg.solve(precision[rows[..., None], rows[:, None]], dual[rows])
        means[:, group] -= np.einsum("hij,ijk->hik", weights[:, group[:, None], rows], errors)
    return means
