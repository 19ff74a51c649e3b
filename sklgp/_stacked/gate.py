"""What held-out blocks say about gaps: when global experts take over, and how sure cells may be.

Nothing is refitted. Cells that lie in a block are passed over, and global experts drop its rows
in closed form.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.spatial.distance import cdist

from .._parallel import Runner
from .._typing import Floats
from .cells import Blender, smoothstep
from .coarse import hidden_means
from .components import Components
from .level import Level, groups_of
from .table import Table

_BLOCKS_PER_CELL = 3
_N_BLOCKS = (400, 2000)
_MIN_CELLS = 8
# A block hides at most about this share of the sites.
_MAX_HIDDEN = 0.1
# How far from the middle of its block a row may lie, as a share of the radius.
_MAX_SHIFT = 0.7
# Blocks overlap, so each counts for less than an independent row against the prior on factors.
_BLOCK_WORTH = 0.2
# The errors are scored as Student-t, so that a few outliers do not set a factor.
_ERROR_DEGREES = 20


class Gate(NamedTuple):
    """Two functions of a query's gap, which is its distance to the nearest site.

    The global experts' weight rises from 0 at `start` to 1 at `end`. The log of a factor on the
    cells' field variance is linear between `knots`, in the log of the gap. The roughness of a rim
    says little about a gap, so from the second knot on the factor also has a negative `power` of
    that variance over the `typical` one.
    """

    start: float
    end: float
    knots: Floats
    log_factors: Floats
    power: float
    typical: Floats

    def global_weight(self, gaps: Floats) -> Floats:
        return smoothstep(np.log(gaps + 1e-300), np.log(self.start), np.log(self.end))

    def features(self, gaps: Floats, variances: Floats) -> Floats:
        """Return what multiplies each log factor, and then the power, on a last axis."""
        logs, units = np.log(gaps + 1e-300), np.eye(len(self.knots))
        hats = [np.interp(logs, np.log(self.knots), unit)[:, None] for unit in units]
        excess = (1 - hats[0]) * np.log(np.maximum(variances / self.typical, 1e-30))
        return np.stack(np.broadcast_arrays(*hats[1:], excess), axis=-1)

    def variance_factor(self, gaps: Floats, variances: Floats) -> Floats:
        return np.exp(self.features(gaps, variances) @ np.append(self.log_factors, self.power))


class Blocks(NamedTuple):
    """At each held-out site: the gap, the cells' error and variance, and the global error.

    `other_variance` is that of the noise, and of the cells' disagreement.
    """

    gaps: Floats
    errors: Floats
    field_variance: Floats
    other_variance: Floats
    global_errors: Floats


def _hold_out(
    cells: Level,
    blender: Blender,
    wide: Level,
    is_residual: bool,
    held_out: Table,
    targets: Floats,
    offsets: Floats,
    radii: Floats,
    runner: Runner,
) -> Blocks:
    n_blocks, embed = len(radii), blender.search.embed
    shares, places = blender.shares_around(held_out.points, offsets, radii), embed(held_out.points)
    parts = Components.join(cells.predict(held_out.points, held_out.terms, shares, True, runner))
    mean = parts.total(parts.mean, n_blocks)
    noise = parts.noise_variance * held_out.shares[parts.rows, None]
    other = parts.total(noise + (parts.mean - mean[parts.rows]) ** 2, n_blocks)
    assert cells.shared
    other += held_out.known_noise[:, None] * np.diag(cells.shared.covariance)

    # A cell's halo may reach into the block, so the gap is measured to what each cell has seen.
    nearness, rim = np.zeros(n_blocks), np.empty_like(shares.rows)
    for group in groups_of(shares.experts):
        rows, seen = shares.rows[group], cells.members[shares.experts[group[0]]]
        distances = cdist(places[rows], embed(cells.table.points[seen]))
        nearness[rows] += shares.weights[group] / (distances.min(axis=1) + 1e-200)
        rim[group] = seen[distances.argmin(axis=1)]
    used = np.arange(len(rim) if is_residual else 0)
    rim_shares = sparse.csc_array(
        (shares.weights[used], (shares.rows[used], used)), shape=(n_blocks, len(used))
    )

    hidden = cdist(places + offsets, embed(wide.table.points)) < radii[:, None]
    around = (cells.table.points[rim[used]], rim_shares)
    tasks = [(wide, k, held_out, hidden[:, rows], *around) for k, rows in enumerate(wide.members)]
    coarse, far = np.mean(runner.map(hidden_means, tasks, "Holding out blocks"), axis=0)
    kept = (nearness > 0) & (nearness < 1e150)
    field = parts.total(parts.field_variance, n_blocks)
    arrays = (mean + coarse * is_residual - targets, field, other, far - targets)
    return Blocks(1 / nearness[kept], *(array[kept] for array in arrays))


def _best_takeover(gate: Gate, blocks: Blocks, distances: Floats) -> Gate:
    """Choose two of the distances by the blend's squared error.

    Of the pairs within a standard error of the best, it takes the one that asks least of the
    global experts.
    """
    pairs = [(start, end) for end, start in combinations(distances[::-1], 2) if end > 3 * start]
    gates = [gate._replace(start=start, end=end) for start, end in pairs]
    weights = np.array([one.global_weight(blocks.gaps) for one in gates])
    change = blocks.global_errors - blocks.errors
    unit = (blocks.errors**2).sum(axis=0) + 1e-300
    losses = np.array([((blocks.errors + w[:, None] * change) ** 2 / unit).sum(1) for w in weights])
    excess = losses - losses[losses.sum(axis=1).argmin()]
    is_close = excess.sum(axis=1) <= np.linalg.norm(excess, axis=1) + 1e-9
    return gates[np.where(is_close, weights.sum(axis=1), np.inf).argmin()]


def factor_loss(parameters: Floats, features: Floats, blocks: Blocks) -> tuple[float, Floats]:
    """Return twice the negative log posterior of the log factors and power, and its gradient."""
    field = np.exp(features @ parameters) * blocks.field_variance
    variance, worth = field + blocks.other_variance, _BLOCK_WORTH / field.shape[1]
    ratio = blocks.errors**2 / variance / (_ERROR_DEGREES - 2)
    value = (np.log(variance) + (_ERROR_DEGREES + 1) * np.log1p(ratio)).sum()
    slopes = field / variance * (1 - (_ERROR_DEGREES + 1) * ratio / (1 + ratio))
    return (
        worth * value + 2 * parameters @ parameters,
        worth * np.tensordot(slopes, features) + 4 * parameters,
    )


def _best_factors(gate: Gate, blocks: Blocks) -> Gate:
    """Fit the factors at all knots but the first, which marks the gaps within the data."""
    if not len(blocks.gaps):
        return gate._replace(log_factors=np.zeros(len(gate.knots) - 1))
    gate = gate._replace(typical=np.exp(np.log(blocks.field_variance).mean(axis=0)))
    end = optimize.minimize(
        factor_loss,
        np.zeros(len(gate.knots)),
        (gate.features(blocks.gaps, blocks.field_variance), blocks),
        jac=True,
        bounds=[(-5, 5)] * (len(gate.knots) - 1) + [(-0.9, 0)],
        options={"ftol": 1e-14},
    )
    return gate._replace(log_factors=end.x[:-1], power=float(end.x[-1]))


def learn_gate(
    cells: Level,
    blender: Blender,
    wide: Level,
    is_residual: bool,
    targets: Floats,
    rng: np.random.Generator,
    runner: Runner,
) -> Gate:
    """Hold out balls around the first sites, from the size of a cell to a tenth of the data.

    `is_residual` says that the cells have fitted what the coarse field leaves. Well beyond the
    widest ball the global experts always take over.
    """
    search, n_cells = blender.search, len(cells.experts)
    held_out = cells.table.take(slice(int(np.clip(_BLOCKS_PER_CELL * n_cells, *_N_BLOCKS))))
    held_out = held_out._replace(terms=held_out.terms[:, : wide.table.terms.shape[1]])
    distances = cdist(search.embed(held_out.points), search.embed(wide.table.points))
    widest = np.quantile(distances, _MAX_HIDDEN, axis=1)
    spans = [
        np.ptp(search.embed(cells.table.points[rows]), axis=0)
        for rows in cells.members[:: n_cells // 50 + 1]
    ]
    narrowest = float(np.median(np.linalg.norm(spans, axis=1))) / 3 or 1.0
    limit = max(float(np.median(widest)), 2 * narrowest)
    gate = Gate(limit / 2, 4 * limit, np.ones(1), np.empty(0), 0.0, np.ones(targets.shape[1]))
    if n_cells < _MIN_CELLS:
        return gate

    radii = narrowest * np.maximum(widest / narrowest, 2) ** rng.random(len(widest))
    # Most of a real gap lies near one of its sides, where errors are larger than in the middle.
    others = wide.table.points[rng.integers(len(wide.table.points), size=len(radii))]
    offsets = search.embed(others) - search.embed(held_out.points)
    shifts = _MAX_SHIFT * radii * np.sqrt(rng.random(len(radii)))
    offsets *= (shifts / (np.linalg.norm(offsets, axis=1) + 1e-100))[:, None]
    # In many dimensions a ball of a cell's size can hold everything.
    distances = cdist(search.embed(held_out.points) + offsets, search.embed(wide.table.points))
    radii = np.minimum(radii, np.quantile(distances, 3 * _MAX_HIDDEN, axis=1))
    blocks = _hold_out(
        cells, blender, wide, is_residual, held_out, targets[: len(radii)], offsets, radii, runner
    )
    neighbors = cells.table.points[search.query(held_out.points, 2)[:, 1]]
    spacing = float(np.quantile(search.distances(held_out.points, neighbors), 0.9)) or narrowest
    first = max(narrowest, 4 * spacing)
    knots = np.append(spacing, np.geomspace(first, max(limit, 4 * first), 3))
    gate = _best_takeover(
        gate, blocks, np.geomspace(max(first / 4, 2 * spacing), 8 * knots[-1], 16)
    )
    return _best_factors(gate._replace(knots=knots), blocks)
