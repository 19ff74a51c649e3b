"""What hidden balls say about gaps: when global experts take over, and how sure all may be."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from sklgp._core.typing import Floats
from sklgp._fitting.calibration import HeldOutErrors, VarianceModel, constant_factor
from sklgp._fitting.holdout import HiddenBalls
from sklgp._utils.parallel import Runner

from .blending import CellBlender, smoothstep
from .expert_set import ExpertSet
from .hold_out import HeldOut, Trials, hold_out

# So many balls for each cell, within these limits. Few trials set a factor poorly, and the
# cap keeps their cost from growing with the data.
_BALLS_PER_CELL = 3
_MIN_BALLS = 400
_MAX_BALLS = 2000
# With fewer cells, a ball that hides one leaves too little to predict from.
_MIN_CELLS = 8
# The widest balls hide the first share of the sites. To hide three cells with their halos they
# may grow to the second, and still leave most of the data.
_HIDDEN_SHARE = 0.1
_MAX_HIDDEN_SHARE = 0.3
# The power of a cell's own variance in its factor. At -1 that variance would not count at all.
_POWER_BOUNDS = (-0.9, 0.0)
# The takeover spans at least this ratio of gaps, so that the mean has no step.
_MIN_TAKEOVER_SPAN = 3
# The gaps that are tried as its start and its end.
_N_TAKEOVER_GAPS = 16


class Gate(NamedTuple):
    """Two functions of a query's gap, which is its distance to the nearest site.

    The global experts' weight rises from 0 at `start` to 1 at `end`. `variance` multiplies the
    cells' field variance. A cell takes its variance from the data at the edge of a gap, which
    may be rougher or smoother than the inside, so the factor also pulls it toward the `typical`
    one. The global experts' field variance has one `global_factor`: their weights were chosen by
    leaving out single rows, which does not test their variance far from the data.
    """

    start: float
    end: float
    variance: VarianceModel
    typical: Floats
    global_factor: float = 1.0

    def global_weight(self, gaps: Floats) -> Floats:
        return smoothstep(np.log(gaps + 1e-300), np.log(self.start), np.log(self.end))

    def roughness(self, variances: Floats) -> Floats:
        """Return the log of the cells' field variances over the typical one."""
        return np.log(np.maximum(variances / self.typical, 1e-30))

    def variance_factor(self, gaps: Floats, variances: Floats) -> Floats:
        """Return the factor on the cells' field `variances`, of shape (queries, targets)."""
        return self.variance(np.log(gaps + 1e-300)[:, None], self.roughness(variances))


def _best_takeover(gate: Gate, held_out: HeldOut, distances: Floats) -> Gate:
    """Choose two of the rising distances as the start and the end, by the blend's squared error.

    Of the pairs within a standard error of the best, it takes the one that gives the global
    experts the least weight.
    """
    gates = [
        gate._replace(start=start, end=end)
        for end, start in combinations(distances[::-1], 2)
        if end > _MIN_TAKEOVER_SPAN * start
    ]
    cells = held_out.all_around
    weights = np.array([one.global_weight(cells.gaps) for one in gates])
    change = held_out.global_experts.errors - cells.errors
    unit = (cells.errors**2).sum(axis=0) + 1e-300
    losses = np.array(
        [((cells.errors + one[:, None] * change) ** 2 / unit).sum(axis=1) for one in weights]
    )
    excess = losses - losses[(losses @ cells.worth).argmin()]
    is_close = excess @ cells.worth <= np.sqrt(excess**2 @ cells.worth) + 1e-9
    return gates[np.where(is_close, weights.sum(axis=1), np.inf).argmin()]


def _all_targets(trials: Trials) -> HeldOutErrors:
    """List the errors of every target. Together, a ball's count as one trial."""
    n_targets = trials.errors.shape[1]
    return HeldOutErrors(
        trials.errors.ravel(),
        trials.field_variance.ravel(),
        trials.other_variance.ravel(),
        np.repeat(trials.worth / n_targets, n_targets),
    )


def _fit_variance(gate: Gate, trials: Trials, knots: Floats) -> Gate:
    """Fit the cells' factor at all knots but the first, which marks the gaps within the data."""
    gate = gate._replace(typical=np.exp(np.log(trials.field_variance).mean(axis=0)))
    variance = VarianceModel.fit(
        _all_targets(trials),
        np.log(knots),
        np.repeat(np.log(trials.gaps), trials.errors.shape[1]),
        gate.roughness(trials.field_variance).ravel(),
        _POWER_BOUNDS,
        trusts_first_knot=True,
    )
    return gate._replace(variance=variance)


def _fit_global_factor(gate: Gate, trials: Trials) -> Gate:
    """Fit the global experts' factor. A trial counts by the weight that they have at its gap."""
    trials = trials._replace(worth=trials.worth * gate.global_weight(trials.gaps))
    return gate._replace(global_factor=constant_factor(_all_targets(trials)))


def _radii(
    cells: ExpertSet, blender: CellBlender, global_experts: ExpertSet
) -> tuple[float, float]:
    """Return the typical radii of the narrowest ball and of the widest."""
    embed = blender.search.embed
    # Fifty cells, and as many sites as the fewest balls, are enough for a median.
    some_cells = cells.members[:: len(cells.members) // 50 + 1]
    spans = [np.ptp(embed(cells.table.points[sites]), axis=0) for sites in some_cells]
    # A third of the diagonal is about the radius of the circle that fits in a square.
    narrowest = float(np.median(np.linalg.norm(spans, axis=1))) / 3 or 1.0
    distances = cdist(embed(cells.table.points[:_MIN_BALLS]), embed(global_experts.table.points))
    widest = float(np.median(np.quantile(distances, _HIDDEN_SHARE, axis=1)))
    return narrowest, max(widest, 2 * narrowest)


def learn_gate(
    cells: ExpertSet,
    blender: CellBlender,
    global_experts: ExpertSet,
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
    narrowest, widest = _radii(cells, blender, global_experts)
    gate = Gate(widest / 2, 4 * widest, VarianceModel.constant(), np.ones(targets.shape[1]))
    if blender.n_cells < _MIN_CELLS:
        return gate

    cell_size = float(np.median([len(sites) for sites in cells.members]))
    share = float(np.clip(3 * cell_size / len(points), _HIDDEN_SHARE, _MAX_HIDDEN_SHARE))
    largest = share * len(points)
    sizes = (min(0.7 * cell_size, largest / 2), largest)
    n_balls = int(np.clip(_BALLS_PER_CELL * blender.n_cells, _MIN_BALLS, _MAX_BALLS))
    balls = HiddenBalls.draw(search, points, 0, n_balls, sizes, rng, runner.local)
    held_out = hold_out(cells, blender, global_experts, is_residual, balls, targets, runner)
    if held_out is None:
        return gate

    # Nine sites in ten have a neighbour within the first knot.
    neighbors = points[search.query(balls.points, 2)[:, 1]]
    spacing = float(np.quantile(search.distances(balls.points, neighbors), 0.9)) or narrowest
    first = max(narrowest, 4 * spacing)
    knots = np.append(spacing, np.geomspace(first, max(widest, 4 * first), 3))
    # These run well past the balls, so that the takeover can be put off beyond all of them.
    distances = np.geomspace(max(first / 4, 2 * spacing), 8 * knots[-1], _N_TAKEOVER_GAPS)
    gate = _best_takeover(gate, held_out, distances)
    gate = _fit_variance(gate, held_out.as_queried, knots)
    return _fit_global_factor(gate, held_out.global_experts)
