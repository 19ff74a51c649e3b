"""Set up one target's chains over trees of knots, and gather their draws."""

from collections import Counter

import numpy as np

from sklgp._core.typing import Indices
from sklgp._data.training import TrainingData
from sklgp._estimator.blending import Sampled
from sklgp._mcmc.chains import Schedule
from sklgp._predictive.normal import normal_log_density
from sklgp._solvers.features import NOISE_FLOOR

from .chain import KnotChain
from .layout import KnotDraw, KnotDraws, Layout
from .posterior import KnotPosterior
from .problem import RUNG, KnotProblem, KnotTree
from .start import first_tree

# A level's least variance is this share of the error with which its rows would fix one weight. Any
# less would change no prediction, and still cost time.
_LEAST_SIGNAL = 0.15
# The greatest, for residuals of unit size. With more, bumps that nearly cancel could follow
# detail that is too fine for them, and would swing wildly in gaps.
_MOST_VARIANCE = 30.0
_USE_PRIOR = 0.35
# By the dimension. One factorisation of so many knots takes a few hundredths of a second.
MAX_KNOTS = (20_000, 5000, 2000)
# A row that the weights all but interpolate has an error too small to scale up reliably.
_MOST_LEVERAGE = 0.99


class KnotSetup:
    """The sums over one target's rows, and the prior over trees."""

    def __init__(
        self,
        data: TrainingData,
        layout: Layout,
        split_prior: tuple[float, float],
        max_depth: int | None,
        rng: np.random.Generator,
    ) -> None:
        self._data = data
        self._layout = layout
        self._rng = rng
        self._knots = knots = layout.knots
        products = layout.products(data, knots)
        self.unit = layout.unit
        self.n_rows = int(np.count_nonzero(~data.is_wild[:, 0]))

        squares = products.diagonal()[: len(knots)]
        # Weighed by itself, so that knots with no rows do not count.
        typical = np.bincount(knots.knot_levels, squares**2) / np.bincount(
            knots.knot_levels, squares
        )
        log_least = np.minimum(np.log(_LEAST_SIGNAL / typical), 0)
        log_base = RUNG * (np.floor(log_least.min() / RUNG) - 1)
        self.problem = KnotProblem(
            levels=np.ascontiguousarray(knots.nodes, dtype=np.intc),
            n_levels=knots.cells(knots.n_levels - 1) + 1,
            categorical=np.zeros(len(knots.sides), dtype=bool),
            split_prior=split_prior,
            max_depth=max_depth if len(layout.frame.columns) else 0,
            min_leaf=1,
            products=products,
            knot_levels=knots.knot_levels,
            term_precisions=layout.term_precisions,
            n_rows=self.n_rows,
            learns_noise=layout.learns_noise,
            noise_floor=NOISE_FLOOR / layout.noise,
            log_base=log_base,
            lowest=np.ceil((log_least - log_base) / RUNG).astype(np.intp),
            highest=int((np.log(_MOST_VARIANCE) - log_base) / RUNG),
            use_prior=_USE_PRIOR,
            max_knots=MAX_KNOTS[len(knots.sides) - 1],
        )

    def tasks(self, schedule: Schedule) -> list[tuple]:
        start = first_tree(self.problem)
        return [
            (self.problem, start, schedule, number, int(self._rng.integers(2**63)))
            for number in range(schedule.n_chains)
        ]

    def _draw(self, tree: KnotTree, scale: float) -> KnotDraw:
        rules = tree.rules()
        return KnotDraw(rules, self.problem.variances(tree.rungs[rules.left < 0]), scale)

    def finish(self, chains: list[KnotChain], probes: Indices) -> Sampled:
        trees, scales, log_posteriors = zip(
            *(one for chain in chains for one in chain.kept), strict=True
        )
        draws = list(map(self._draw, trees, scales))
        sizes = Counter(len(tree.nodes) for tree in trees)
        best = max(range(len(trees)), key=lambda k: (sizes[len(trees[k].nodes)], log_posteriors[k]))
        layout = self._layout
        posterior = KnotPosterior.condition(layout, self._knots, self.problem.products, draws)

        # A row's leverage says how far leaving it out would move its own prediction.
        data = self._data
        mean, within, between = posterior.moments(data.rows.take(probes))
        noise = layout.unit**2 * layout.row_noise(data)[probes] * np.mean(scales)
        free = 1 - np.minimum(within / noise, _MOST_LEVERAGE)
        errors = (data.targets[probes, 0] - mean) / free
        std = np.sqrt(noise / free + between)
        record = KnotDraws(layout, draws, best)
        return Sampled(record, posterior, normal_log_density(errors, std), errors, std)
