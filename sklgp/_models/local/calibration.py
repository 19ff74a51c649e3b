"""A blend of kernels and a factor on its variance, which both change with the query's gap."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.sites import Sites
from sklgp._fitting.calibration import HeldOutErrors, VarianceModel, hat_functions
from sklgp._fitting.stacking import stack_errors
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.solver import Solver
from sklgp._solvers.tiling import Plan, surroundings

from .local_fit import Kriged

# The nearest sites, which give the local roughness and the local noise. Their weighted mean
# square is good to about 30%.
N_NEARBY = 40
# Knots lie about this factor apart in the gap, and more of them than this would be poorly set.
_KNOT_RATIO = 4
_MAX_KNOTS = 6
# By this multiple of the widest validated gap all has faded, and the leading kernel stands alone.
_FADE_RATIO = 10
# Every kernel in the blend adds a solve to each query. With tiles, a third gains nothing.
_MAX_KERNELS = 3
_MAX_TILED_KERNELS = 2
# A kernel must lower the squared error at some knot by this share.
_LEAST_GAIN = 0.005
# Held-out gaps differ from real ones, so the weights hedge between the chosen kernels.
_SHRINKAGE = 0.5
# A trial that every kernel misses by more standard deviations than this is scaled down to it.
_LARGEST_MISS = 3
# Sites that are predicted exactly must not send the log of the roughness to minus infinity.
_LEAST_ROUGHNESS = 0.01
# The first sites have few before them, so their errors depend on the size of the design. They do
# not count. If no others are near, the roughness is that of the kernel.
_EARLY_SHARE = 0.2
_LEAST_SHARE = 1e-3
# The kernel's own noise counts as this many replicates, against those near a query.
_PRIOR_DEGREES = 15


class ReplicatedNoise(NamedTuple):
    """Each site's sum of squares that known noise leaves, and its degrees of freedom."""

    scatter: Floats
    degrees: Floats

    @classmethod
    def measure(cls, sites: Sites, white: float) -> "ReplicatedNoise":
        assert sites.replicates
        labels, deviations, known_noise, shares = sites.replicates
        # A row's information on the learned noise falls with the square of its whole noise.
        worth = (white / (white + known_noise)) ** 2
        unexplained = deviations[:, 0] ** 2 - known_noise * (1 - shares)
        return cls(
            np.bincount(labels, worth * unexplained, len(sites)),
            np.bincount(labels, worth * (1 - shares), len(sites)),
        )

    def among(self, nearest: Indices) -> "ReplicatedNoise":
        """Return the weighted sums over each query's nearest sites."""
        weights = np.linspace(1, 0, nearest.shape[1], endpoint=False) ** 2
        return ReplicatedNoise(self.scatter[nearest] @ weights, self.degrees[nearest] @ weights)

    def update(self, expected: Floats) -> Floats:
        """Return each query's noise variance, if these are the sums around it."""
        scatter = np.maximum(self.scatter, 0)[:, None]
        return (scatter + _PRIOR_DEGREES * expected) / (self.degrees[:, None] + _PRIOR_DEGREES)


class Surroundings(NamedTuple):
    """What the sites near each query say: the log of its gap, and that of their roughness."""

    log_gaps: Floats
    roughness: Floats | float = 0.0
    replicates: ReplicatedNoise | None = None


@dataclass(frozen=True)
class Calibration:
    """The variance model, and at each of its knots the kernels' weights.

    A query's `n_nearby` nearest sites give its roughness and, by their replicates, its noise.
    `replicates` are only saved where the rows no longer show them, as in a model of format 1.
    """

    variance: VarianceModel
    weights: Floats
    n_nearby: int
    replicates: ReplicatedNoise | None = None

    @classmethod
    def neutral(cls) -> "Calibration":
        """Return the calibration that changes nothing."""
        return cls(VarianceModel.constant(), np.ones((1, 1)), N_NEARBY)

    @classmethod
    def learn(
        cls,
        trials: list[HeldOutErrors],
        log_gaps: Floats,
        n_single: int,
        roughness: Floats,
        is_tiled: bool = False,
    ) -> tuple[list[int], "Calibration", Floats]:
        """Choose kernels to blend, from each one's held-out errors, and correct the variance.

        The first `n_single` trials hid one site each. Their standardised errors are returned too.
        """
        knots = _place_knots(log_gaps, n_single)
        hats = hat_functions(knots, log_gaps)

        def fit_variance(held_out: HeldOutErrors) -> VarianceModel:
            return VarianceModel.fit(held_out, knots, log_gaps, roughness, power_bounds=(0, 1))

        leader = trials[0]
        factors = fit_variance(leader)(log_gaps, roughness)
        std = np.sqrt(factors * leader.variance + leader.other_variance)
        errors = np.column_stack([trial.errors for trial in trials])
        variances = np.column_stack([trial.variance for trial in trials])
        chosen, weights = _fit_blend(hats * leader.worth[:, None], errors / std[:, None], is_tiled)

        trial_weights = hats @ weights
        blended = leader._replace(
            errors=(trial_weights * errors[:, chosen]).sum(axis=1),
            variance=(trial_weights * variances[:, chosen]).sum(axis=1),
        )
        variance = fit_variance(blended).fading_by(knots[-1] + np.log(_FADE_RATIO))
        leader_alone = np.eye(len(chosen))[0]
        std = np.sqrt(variance(log_gaps, roughness) * blended.variance + blended.other_variance)
        calibration = cls(variance, np.vstack([weights, leader_alone]), N_NEARBY)
        return chosen, calibration, (blended.errors / std)[:n_single]

    def replicated_noise(self, sites: Sites, leader: Solver) -> ReplicatedNoise | None:
        """Return what each site's replicates say about its noise."""
        if self.replicates:
            n_added = len(sites) - len(self.replicates.degrees)
            return ReplicatedNoise(*np.pad(self.replicates, ((0, 0), (0, n_added))))
        if not sites.replicates:
            return None
        return ReplicatedNoise.measure(sites, leader.covariance.noise(sites.points[:1])[0])

    def apply(
        self, parts: list[Kriged], around: Surroundings, with_spread: bool
    ) -> tuple[Kriged, Floats]:
        """Return the blend of the kernels' predictions, and the factors on its variances."""
        blended = parts[0]
        if len(parts) > 1:
            weights = self.blend(around.log_gaps)[..., None]
            kinds = list(zip(*parts, strict=True))[: 3 if with_spread else 1]
            totals = [reduce(np.add, map(np.multiply, weights, kind)) for kind in kinds]
            blended = Kriged(*totals, *blended[len(totals) :])
        if not with_spread:
            return blended, np.ones((1, 1))
        factors = self.variance(around.log_gaps, around.roughness)[:, None]
        noise = factors * blended.noise
        if around.replicates:
            noise = around.replicates.update(noise)
        return Kriged(blended.mean, factors * blended.field, noise), factors

    def blend(self, log_gaps: Floats) -> Floats:
        """Return the weights, with shape (kernels, queries)."""
        return np.array([np.interp(log_gaps, self.variance.knots, one) for one in self.weights.T])

    def blend_slopes(self, log_gaps: Floats) -> Floats:
        """Return those weights' derivatives."""
        slopes = np.diff(self.weights.T) / np.diff(self.variance.knots)
        return np.pad(slopes, ((0, 0), (1, 1)))[:, self.variance.knots.searchsorted(log_gaps)]


def local_roughness(solver: NeighborKriging, queries: Floats, nearest: Indices) -> Floats:
    """Return the log of how much rougher the data are near each query than the kernel says.

    It averages the squared standardised errors of the nearest sites, each given the ones beyond
    it, with the most weight on the nearest.
    """
    outside_in = np.where(nearest < 0, nearest[:, :1], nearest)[:, ::-1]
    errors = np.zeros((*outside_in.shape, 1))
    solver.krige(queries, outside_in, errors)
    weights = np.linspace(0, 1, nearest.shape[1] + 1)[1:] ** 2
    return np.log(_LEAST_ROUGHNESS + errors[..., 0] ** 2 @ weights / weights.sum())


def gaps_and_roughness(
    solver: NeighborKriging, queries: Floats, plan: Plan, errors: Floats
) -> tuple[Floats, Floats]:
    """Return each query's gap and its `local_roughness`, in forms that are continuous.

    `errors` are those of the designs' sites, each given the ones before it.
    """
    assert isinstance(solver.search, MetricSearch)
    counts = plan.designs >= _EARLY_SHARE * len(solver.points)
    amounts = np.stack([counts * errors**2, counts], axis=2)
    gaps, means = surroundings(solver.search, solver.points, queries, plan, amounts)
    squares, shares = means.T + _LEAST_SHARE
    return gaps, np.log(_LEAST_ROUGHNESS + squares / shares)


def _place_knots(log_gaps: Floats, n_single: int) -> Floats:
    """Return knots from the usual spacing up to the widest gaps, if those are a fifth wider."""
    low = np.median(log_gaps[:n_single])
    high = np.quantile(log_gaps[n_single:], 0.9) if n_single < len(log_gaps) else low
    if high < low + 0.2:
        return np.array([low])
    n_knots = 1 + int(np.ceil((high - low) / np.log(_KNOT_RATIO)))
    return np.linspace(low, high, min(n_knots, _MAX_KNOTS))


def _fit_blend(worth: Floats, errors: Floats, is_tiled: bool) -> tuple[list[int], Floats]:
    """Choose kernels and their weights, given each trial's worth at each knot.

    Starts from kernel 0, and adds another if some knot gains more than chance explains. Wide gaps
    have few independent trials, and a hedge pays there. Tiles can afford one on any gain.
    """
    least_miss = np.abs(errors).min(axis=1, keepdims=True)
    errors = errors / np.maximum(least_miss / _LARGEST_MISS, 1)

    def blend(kernels: list[int]) -> tuple[Floats, Floats]:
        """Return the weights at each knot, and each trial's loss there."""
        own = errors[:, kernels]
        weights = np.array([stack_errors(own, at_knot, _SHRINKAGE) for at_knot in worth.T])
        return weights, worth * (own @ weights.T) ** 2

    def is_credible(new_losses: Floats) -> bool:
        gains = losses - new_losses
        chance = 0 if is_tiled else np.linalg.norm(gains, axis=0)
        least = np.maximum(chance, _LEAST_GAIN * losses.sum(axis=0))
        return bool((gains.sum(axis=0) > least).any())

    def relative_loss(new_losses: Floats) -> float:
        return float((new_losses.sum(axis=0) / (losses.sum(axis=0) + 1e-300)).sum())

    chosen = [0]
    weights, losses = blend(chosen)
    while len(chosen) < (_MAX_TILED_KERNELS if is_tiled else _MAX_KERNELS):
        rivals = {k: blend([*chosen, k]) for k in range(errors.shape[1]) if k not in chosen}
        credible = [k for k in rivals if is_credible(rivals[k][1])]
        if not credible:
            break
        best = min(credible, key=lambda k: relative_loss(rivals[k][1]))
        chosen.append(best)
        weights, losses = rivals[best]
    return chosen, weights
