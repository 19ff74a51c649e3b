"""What the experts would have predicted at sites in the middle of hidden blocks.

Nothing is refitted. Cells that lie in a block are passed over, and global experts drop its rows
in closed form.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from sklgp._core.typing import Floats
from sklgp._data.labels import rows_by_label
from sklgp._data.sites import Sites
from sklgp._fitting.holdout import HiddenBalls
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.leave_out import solve_within
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._utils.parallel import Runner, batches

from .cells import Blender
from .components import Components
from .level import Level

# The rows around a block that give a global expert's variance inside it.
_N_AROUND = 30


class Errors(NamedTuple):
    """Errors at held-out sites, and their predicted variances.

    `other_variance` is that of the noise, and of the experts' disagreement.
    """

    errors: Floats
    field_variance: Floats
    other_variance: Floats


class HeldOut(NamedTuple):
    """Each held-out site's gap and worth, and how the cells and the global experts fare there."""

    gaps: Floats
    worth: Floats
    cells: Errors
    wide: Errors


def hidden_means(
    wide: Level, index: int, queries: Sites, hidden: Floats, rim: Floats, shares: sparse.csc_array
) -> Floats:
    """Return an expert's latent field and its whole mean, without the rows marked for each query.

    Hiding the rows F lowers either by w_F' P_FF^-1 A_F, where w are its kriging weights. Cells
    would make up for the field's change around the query, so that is taken off: `shares` gives
    each query's weights on the points of `rim`.
    """
    expert = wide.experts[index]
    table = wide.table.take(wide.members[index])
    place = int(expert.weights.argmax())
    candidate = wide.grid[expert.candidates[place]]
    dual = expert.dual[place]
    posterior = expert.posterior.take(place)
    noise = table.noise(candidate.noise_ratio)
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
    return (
        means
        - solve_within(precision, hidden, np.moveaxis(weights, 0, -1)).transpose(2, 0, 1) @ dual
    )


def hidden_variances(wide: Level, index: int, queries: Sites, distances: Floats) -> Floats:
    """Return the variances of an expert's field and of its noise, as (2, queries, targets).

    `distances` are from each query to the expert's rows, and infinite to those that are hidden.
    """
    expert = wide.experts[index]
    table = wide.table.take(wide.members[index])
    count = min(_N_AROUND, np.isfinite(distances).sum(axis=1).min())
    nearest = np.argpartition(distances, max(count - 1, 0), axis=1)[:, :count]
    out = np.zeros((2, len(queries), table.n_targets))
    for place, weight in enumerate(expert.weights):
        candidate = wide.grid[expert.candidates[place]]
        posterior = expert.posterior.take(place)
        noise = table.noise(candidate.noise_ratio)
        solver = NeighborKriging(candidate.covariance, table.points, table.terms, noise)
        kriged_terms, field = solver.krige(queries.points, nearest)
        field += (((queries.terms - kriged_terms) @ posterior.root) ** 2).sum(axis=1)
        factors = np.array([field, queries.noise(candidate.noise_ratio)])
        out += weight * factors[..., None] * np.diag(posterior.covariance)
    return out


def hold_out(
    cells: Level,
    blender: Blender,
    wide: Level,
    is_residual: bool,
    balls: HiddenBalls,
    targets: Floats,
    runner: Runner,
) -> HeldOut:
    """Predict the site of each ball without the ball. `targets` are those of all the sites."""
    n_blocks = len(balls.sites)
    targets = targets[balls.sites]
    held_out = cells.table.take(balls.sites)
    held_out = replace(held_out, terms=held_out.terms[:, : wide.table.terms.shape[1]])
    embed = blender.search.embed
    shares = blender.shares_around(held_out.points, balls.holes)
    places = embed(held_out.points)
    parts = Components.join(cells.predict(held_out.points, held_out.terms, shares, True, runner))
    mean = parts.total(parts.mean, n_blocks)
    noise = parts.noise_variance * held_out.shares[parts.rows, None]
    other = parts.total(noise + (parts.mean - mean[parts.rows]) ** 2, n_blocks)
    assert cells.shared
    other += held_out.known_noise[:, None] * np.diag(cells.shared.covariance)

    # A cell's halo may reach into the block, so the gap is measured to what each cell has seen.
    nearness = np.zeros(n_blocks)
    rim = np.empty_like(shares.rows)
    for group in rows_by_label(shares.experts):
        rows = shares.rows[group]
        seen = cells.members[shares.experts[group[0]]]
        distances = cdist(places[rows], embed(cells.table.points[seen]))
        nearness[rows] += shares.weights[group] / (distances.min(axis=1) + 1e-200)
        rim[group] = seen[distances.argmin(axis=1)]
    used = np.arange(len(rim) if is_residual else 0)
    rim_shares = sparse.csc_array(
        (shares.weights[used], (shares.rows[used], used)), shape=(n_blocks, len(used))
    )

    wide_places = embed(wide.table.points)
    hidden = balls.hides(wide.table.points)
    around = (cells.table.points[rim[used]], rim_shares)
    tasks = [(wide, k, held_out, hidden[:, rows], *around) for k, rows in enumerate(wide.members)]
    means = np.array(runner.map(hidden_means, tasks, "Holding out blocks"))
    distances = np.where(hidden, np.inf, cdist(places, wide_places))
    variances = [
        hidden_variances(wide, k, held_out, distances[:, rows])
        for k, rows in enumerate(wide.members)
    ]
    coarse, far = means.mean(axis=0)
    far_field, far_noise = np.mean(variances, axis=0)

    kept = (nearness > 0) & (nearness < 1e150)
    field = parts.total(parts.field_variance, n_blocks)
    of_cells = np.array([mean + coarse * is_residual - targets, field, other])
    of_wide = np.array([far - targets, far_field, far_noise + means[:, 1].var(axis=0)])
    return HeldOut(
        1 / nearness[kept], balls.worth[kept], Errors(*of_cells[:, kept]), Errors(*of_wide[:, kept])
    )
