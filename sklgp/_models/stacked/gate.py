"""What hidden balls say about gaps: when global experts take over, and how sure all may be."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from sklgp._core.typing import Floats
from sklgp._fitting.calibration import HeldOutErrors, VarianceModel, constant_factor
from sklgp._fitting.holdout import HiddenBalls
from sklgp._utils.parallel import Runner

from .cells import Blender, smoothstep
from .hold_out import Errors, HeldOut, hold_out
from .level import Level

# So many balls for each cell, within these limits. 2,000 set a variance to about 5%.
_BALLS_PER_CELL = 3
_N_BALLS = (400, 2000)
# With fewer cells, a ball that hides one leaves too little to predict from.
_MIN_CELLS = 8
# Balls hide from about a cell up to this share of the sites, or a few cells if that is more.
_MAX_HIDDEN = 0.1
# The power of a cell's own variance in its factor. At -1 that variance would not count at all.
_POWER_BOUNDS = (-0.9, 0.0)


class Gate(NamedTuple):
    """Two functions of a query's gap, which is its distance to the nearest site.

    The global experts' weight rises from 0 at `start` to 1 at `end`. `variance` multiplies the
    cells' field variance. How rough the data are at the edge of a gap says little about its
    middle, so its power pulls that variance toward the `typical` one. The global experts' field
    variance has one `global_factor`, since leaving out single rows says little about it.
    """

    start: float
    end: float
    variance: VarianceModel
    typical: Floats
    global_factor: float = 1.0

    def global_weight(self, gaps: Floats) -> Floats:
        return smoothstep(np.log(gaps + 1e-300), np.log(self.start), np.log(self.end))

    def roughness(self, variances: Floats) -> Floats:
        return np.log(np.maximum(variances / self.typical, 1e-30))

    def variance_factor(self, gaps: Floats, variances: Floats) -> Floats:
        """Return the factor on the cells' field `variances`, of shape (queries, targets)."""
        return self.variance(np.log(gaps + 1e-300)[:, None], self.roughness(variances))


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


def _all_targets(found: Errors, worth: Floats) -> HeldOutErrors:
    """List the errors of every target. Together, a ball's count as one trial."""
    n_targets = found.errors.shape[1]
    errors, variance, other_variance = map(np.ravel, found)
    return HeldOutErrors(errors, variance, other_variance, np.repeat(worth / n_targets, n_targets))


def _best_factors(gate: Gate, blocks: HeldOut, knots: Floats) -> Gate:
    """Fit the factors at all knots but the first, which marks the gaps within the data."""
    gaps, worth, cells, wide = blocks
    if not len(gaps):
        return gate
    gate = gate._replace(typical=np.exp(np.log(cells.field_variance).mean(axis=0)))
    variance = VarianceModel.fit(
        _all_targets(cells, worth),
        np.log(knots),
        np.repeat(np.log(gaps), cells.errors.shape[1]),
        gate.roughness(cells.field_variance).ravel(),
        _POWER_BOUNDS,
        trusts_first_knot=True,
    )
    # A ball speaks for the global experts as far as they would be asked there.
    global_factor = constant_factor(_all_targets(wide, worth * gate.global_weight(gaps)))
    return gate._replace(variance=variance, global_factor=global_factor)


def _radii(cells: Level, blender: Blender, wide: Level) -> tuple[float, float]:
    """Return the typical radii of the narrowest ball and of the widest."""
    embed = blender.search.embed
    # Fifty cells, and as many sites as the fewest balls, are enough for a median.
    some_cells = cells.members[:: len(cells.members) // 50 + 1]
    spans = [np.ptp(embed(cells.table.points[sites]), axis=0) for sites in some_cells]
    narrowest = float(np.median(np.linalg.norm(spans, axis=1))) / 3 or 1.0
    distances = cdist(embed(cells.table.points[: _N_BALLS[0]]), embed(wide.table.points))
    widest = float(np.median(np.quantile(distances, _MAX_HIDDEN, axis=1)))
    return narrowest, max(widest, 2 * narrowest)


def learn_gate(
    cells: Level,
    blender: Blender,
    wide: Level,
    is_residual: bool,
    targets: Floats,
    rng: np.random.Generator,
    runner: Runner,
) -> Gate:
    """Hide balls, from the size of a cell to a tenth of the data.

    `is_residual` says that the cells have fitted what the coarse field leaves of the `targets`.
    Well beyond the widest ball the global experts always take over.
    """
    search = blender.search
    points = cells.table.points
    narrowest, widest = _radii(cells, blender, wide)
    gate = Gate(widest / 2, 4 * widest, VarianceModel.constant(), np.ones(targets.shape[1]))
    if blender.n_cells < _MIN_CELLS:
        return gate

    cell_size = float(np.median([len(sites) for sites in cells.members]))
    largest = float(np.clip(3 * cell_size / len(points), _MAX_HIDDEN, 3 * _MAX_HIDDEN)) * len(
        points
    )
    sizes = (min(0.7 * cell_size, largest / 2), largest)
    n_balls = int(np.clip(_BALLS_PER_CELL * blender.n_cells, *_N_BALLS))
    balls = HiddenBalls.draw(search, points, 0, n_balls, sizes, rng, runner.local)
    blocks = hold_out(cells, blender, wide, is_residual, balls, targets, runner)

    neighbors = points[search.query(balls.points, 2)[:, 1]]
    spacing = float(np.quantile(search.distances(balls.points, neighbors), 0.9)) or narrowest
    first = max(narrowest, 4 * spacing)
    knots = np.append(spacing, np.geomspace(first, max(widest, 4 * first), 3))
    distances = np.geomspace(max(first / 4, 2 * spacing), 8 * knots[-1], 16)
    return _best_factors(_best_takeover(gate, blocks, distances), blocks, knots)
