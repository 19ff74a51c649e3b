"""What a global expert would predict without some of its rows, with no refit."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sklgp._core.typing import Floats
from sklgp._data.sites import Sites
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.leave_out import solve_within
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._utils.parallel import batches

from .expert_set import ExpertSet

# The nearest rows outside a ball give the variance inside it. They screen off the rest.
_N_AROUND = 30


def hidden_means(
    global_experts: ExpertSet,
    index: int,
    queries: Sites,
    is_hidden: NDArray[np.bool_],
    rim: Floats,
    blends: list[sparse.csc_array],
) -> tuple[Floats, Floats]:
    """Return an expert's mean without the rows marked for each query, and a field for each blend.

    Hiding the rows F lowers a prediction by w_F' P_FF^-1 A_F, where w are its kriging weights.
    Cells that were refitted would make up for the latent field's change around the query, so that
    part is left out of the fields: a blend gives each query's weights on the points of `rim`.

    The shapes are (queries, targets) and (blends, queries, targets). Only the expert's leading
    candidate is used, as in the coarse field.
    """
    expert = global_experts.experts[index]
    table = global_experts.table.take(global_experts.members[index])
    place = int(expert.weights.argmax())
    candidate = global_experts.grid[expert.candidates[place]]
    dual = expert.dual[place]
    posterior = expert.posterior.take(place)
    noise = table.noise(candidate.noise_ratio)
    dense = DenseKriging(candidate.covariance, table.points, table.terms, noise)
    loadings = dense.dual @ posterior.root
    precision = dense.precision() - loadings @ loadings.T
    cross = candidate.covariance.cross(queries.points, table.points)

    contrasts = [cross.copy() for _ in blends]
    if blends:
        for part in batches(len(rim), 500 * len(dual)):
            rim_cross = candidate.covariance.cross(rim[part], table.points)
            for contrast, blend in zip(contrasts, blends, strict=True):
                contrast -= blend[:, part] @ rim_cross
    mean_weights = cross @ precision + queries.terms @ posterior.root @ loadings.T
    weights = np.stack([mean_weights, *(one @ precision for one in contrasts)], axis=-1)
    changes = solve_within(precision, is_hidden, weights).transpose(2, 0, 1) @ dual
    field = cross @ dual
    return field + queries.terms @ posterior.mean - changes[0], field - changes[1:]


def hidden_variances(
    global_experts: ExpertSet, index: int, queries: Sites, distances: Floats
) -> Floats:
    """Return the variances of an expert's field and of its noise, as (2, queries, targets).

    `distances` are from each query to the expert's rows, and infinite to those that are hidden.
    """
    expert = global_experts.experts[index]
    table = global_experts.table.take(global_experts.members[index])
    count = min(_N_AROUND, np.isfinite(distances).sum(axis=1).min())
    nearest = np.argpartition(distances, max(count - 1, 0), axis=1)[:, :count]
    out = np.zeros((2, len(queries), table.n_targets))
    for place, weight in enumerate(expert.weights):
        candidate = global_experts.grid[expert.candidates[place]]
        posterior = expert.posterior.take(place)
        noise = table.noise(candidate.noise_ratio)
        solver = NeighborKriging(candidate.covariance, table.points, table.terms, noise)
        kriged_terms, field = solver.krige(queries.points, nearest)
        field += (((queries.terms - kriged_terms) @ posterior.root) ** 2).sum(axis=1)
        factors = np.array([field, queries.noise(candidate.noise_ratio)])
        out += weight * factors[..., None] * np.diag(posterior.covariance)
    return out
