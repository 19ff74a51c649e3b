"""What held-out blocks say about gaps: when global experts take over, and how sure all may be."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist

from sklgp._core.typing import Floats
from sklgp._utils.parallel import Runner

from .cells import Blender, smoothstep
from .hold_out import Errors, HeldOut, hold_out
from .level import Level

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
    that variance over the `typical` one. The global experts' field variance has one
    `global_factor`, since leaving out single rows says little about it.
    """

    start: float
    end: float
    knots: Floats
    log_factors: Floats
    power: float
    typical: Floats
    global_factor: float = 1.0

    def global_weight(self, gaps: Floats) -> Floats:
        return smoothstep(np.log(gaps + 1e-300), np.log(self.start), np.log(self.end))

    def features(self, gaps: Floats, variances: Floats) -> Floats:
        """Return what multiplies each log factor, and then the power, on a last axis."""
        logs = np.log(gaps + 1e-300)
        units = np.eye(len(self.knots))
        hats = [np.interp(logs, np.log(self.knots), unit)[:, None] for unit in units]
        excess = (1 - hats[0]) * np.log(np.maximum(variances / self.typical, 1e-30))
        return np.stack(np.broadcast_arrays(*hats[1:], excess), axis=-1)

    def variance_factor(self, gaps: Floats, variances: Floats) -> Floats:
        return np.exp(self.features(gaps, variances) @ np.append(self.log_factors, self.power))


def _best_takeover(gate: Gate, blocks: HeldOut, distances: Floats) -> Gate:
    """Choose two of the distances by the blend's squared error.

    Of the pairs within a standard error of the best, it takes the one that asks least of the
    global experts.
    """
    pairs = [(start, end) for end, start in combinations(distances[::-1], 2) if end > 3 * start]
    gates = [gate._replace(start=start, end=end) for start, end in pairs]
    weights = np.array([one.global_weight(blocks.gaps) for one in gates])
    errors = blocks.cells.errors
    change = blocks.wide.errors - errors
    unit = (errors**2).sum(axis=0) + 1e-300
    losses = np.array([((errors + w[:, None] * change) ** 2 / unit).sum(1) for w in weights])
    excess = losses - losses[losses.sum(axis=1).argmin()]
    is_close = excess.sum(axis=1) <= np.linalg.norm(excess, axis=1) + 1e-9
    return gates[np.where(is_close, weights.sum(axis=1), np.inf).argmin()]


def factor_loss(
    parameters: Floats, features: Floats, found: Errors, worth: Floats | float
) -> tuple[float, Floats]:
    """Return twice the negative log posterior of a log factor's parameters, and its gradient."""
    field = np.exp(features @ parameters) * found.field_variance
    variance = field + found.other_variance
    worth = worth / field.shape[1]
    ratio = found.errors**2 / variance / (_ERROR_DEGREES - 2)
    values = np.log(variance) + (_ERROR_DEGREES + 1) * np.log1p(ratio)
    slopes = field / variance * (1 - (_ERROR_DEGREES + 1) * ratio / (1 + ratio))
    return (
        (worth * values).sum() + 2 * parameters @ parameters,
        np.tensordot(worth * slopes, features) + 4 * parameters,
    )


def _fit_factor(
    features: Floats, found: Errors, worth: Floats | float, bounds: list[tuple[float, float]]
) -> Floats:
    start = np.zeros(len(bounds))
    arguments = (features, found, worth)
    options = {"jac": True, "bounds": bounds, "options": {"ftol": 1e-14}}
    return np.asarray(optimize.minimize(factor_loss, start, arguments, **options).x)


def _best_factors(gate: Gate, blocks: HeldOut) -> Gate:
    """Fit the factors at all knots but the first, which marks the gaps within the data."""
    gaps, cells, wide = blocks
    if not len(gaps):
        return gate._replace(log_factors=np.zeros(len(gate.knots) - 1))
    gate = gate._replace(typical=np.exp(np.log(cells.field_variance).mean(axis=0)))
    bounds = [(-5.0, 5.0)] * (len(gate.knots) - 1) + [(-0.9, 0.0)]
    found = _fit_factor(gate.features(gaps, cells.field_variance), cells, _BLOCK_WORTH, bounds)
    # A block speaks for the global experts as far as they would be asked there.
    worth = _BLOCK_WORTH * gate.global_weight(gaps)[:, None]
    (far,) = _fit_factor(np.ones((*wide.errors.shape, 1)), wide, worth, bounds[:1])
    return gate._replace(
        log_factors=found[:-1], power=float(found[-1]), global_factor=float(np.exp(far))
    )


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
    search = blender.search
    n_cells = len(cells.experts)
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
    blocks = hold_out(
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
