"""The posterior of any partition model: a mixture over its kept draws."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import MetricSearch
from sklgp._data.columns import Rows
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._predictive.joint import JointMixture, JointSum, OnRows
from sklgp._predictive.marginals import Marginals
from sklgp._utils.parallel import TASK_COST, Runner, stop_if_cancelled

from .packed_regions import PackedRegions
from .queries import Predictor
from .region import RegionUnits
from .region_posterior import RegionPosterior, Regions, RegionSolvers

# A batch is as large as memory allows, since some regions may be factorised for it: this many
# components in all, and this many rows. With none such, smaller batches stay in cache.
_BATCH_COMPONENTS = 400_000
_BATCH_ROWS = 16384
_CACHED_COMPONENTS = 100_000
# Enough training rows to reach across any border that could be on the wrong side of a query.
_N_NEARBY = 8


class Partitions(Protocol):
    """The divisions of the inputs into regions, one for each draw."""

    def labels(self, table: Floats, draws: slice = ...) -> Indices:
        """Return each row's region under some of the draws, with shape (draws, rows)."""


class Hedge(NamedTuple):
    """How to predict where chains disagree, or where borders may have the wrong shape.

    The draws have these `weights`. In a draw whose entry of `picks` is not negative, a query takes
    the region of a training row near it: the one at that quantile, by inverse squared distance.
    `metric` multiplies the columns for that distance, and is 0 for those that are left out.
    """

    weights: Floats
    picks: Floats
    metric: Floats


class PartitionDraws(NamedTuple):
    """The partitions, and each one's regions. Without a `hedge` the draws count alike."""

    partitions: Partitions
    regions: Sequence[Regions]
    hedge: Hedge | None = None

    @property
    def weights(self) -> Floats:
        n_draws = len(self.regions)
        return self.hedge.weights if self.hedge else np.full(n_draws, 1 / n_draws)


@dataclass(frozen=True)
class RegionSource:
    """One target's draws, and the training rows as the partitions and the regions see them."""

    draws: PartitionDraws
    units: RegionUnits
    solvers: RegionSolvers
    table: Floats
    sites: Sites

    @cached_property
    def _search(self) -> MetricSearch:
        assert self.draws.hedge
        metric = self.draws.hedge.metric
        return MetricSearch(np.ascontiguousarray(self.table[:, metric > 0]), metric[metric > 0])

    def labels(self, table: Floats, draws: slice = slice(None)) -> Indices:
        """Return the regions that predict some queries, with shape (draws, rows)."""
        partitions, _, hedge = self.draws
        labels = partitions.labels(table, draws)
        if hedge is None or (hedge.picks[draws] < 0).all():
            return labels
        columns = np.flatnonzero(hedge.metric)
        queries = table[:, columns]
        nearest = self._search.query(queries, min(_N_NEARBY, len(self.table)))
        places = self.table[nearest.T[..., None], columns]
        distances = np.array([self._search.distances(queries, one) for one in places]) + 1e-300
        shares = (distances[0] / distances) ** 2
        starts = (np.cumsum(shares, axis=0) - shares) / shares.sum(axis=0)
        moved = table.copy()
        for place, start in zip(places, starts, strict=True):
            moved[:, columns] = place
            is_reached = hedge.picks[draws, None] >= start
            labels[is_reached] = partitions.labels(moved, draws)[is_reached]
        return labels

    def posteriors(self, draw: int, indices: Iterable[int]) -> Iterator[RegionPosterior]:
        """Condition some of a draw's regions."""
        regions = self.draws.regions[draw]
        labels = None
        for index in indices:
            stop_if_cancelled()
            members = None
            if regions.factors[index].any():
                if labels is None:
                    (labels,) = self.draws.partitions.labels(self.table, slice(draw, draw + 1))
                members = np.flatnonzero(labels == index)
            yield RegionPosterior(regions, index, self.units, self.solvers, self.sites, members)

    def with_processes(self, draw: int) -> list[RegionPosterior]:
        """Condition those of a draw's regions that are not linear."""
        has_process = self.draws.regions[draw].factors.any(axis=1)
        return list(self.posteriors(draw, np.flatnonzero(has_process)))


@dataclass(frozen=True)
class PartitionMixture:
    """The draws' regions, and as many of their factorisations as a budget of memory holds."""

    source: RegionSource
    packed: PackedRegions

    @classmethod
    def condition(
        cls,
        data: TrainingData,
        draws: PartitionDraws,
        units: RegionUnits,
        solvers: RegionSolvers,
    ) -> "PartitionMixture":
        table, y, known_noise = ordinary_rows(data)
        sites = units.sites(table, y - units.baseline(table), known_noise)
        source = RegionSource(draws, units, solvers, table, sites)
        by_draw = map(source.with_processes, range(len(draws.regions)))
        return cls(source, PackedRegions.pack(draws.regions, units, chain.from_iterable(by_draw)))

    @cached_property
    def cost(self) -> float:
        packed = self.packed
        n_draws = len(packed.first_regions) - 1
        if len(packed.unpacked_draws):
            return TASK_COST * max(n_draws / _BATCH_COMPONENTS, 1 / _BATCH_ROWS)
        return n_draws * max(TASK_COST / _CACHED_COMPONENTS, np.mean(packed.sizes**2) / 4)

    def _regions_of(
        self, draw: int, labels: Indices, wanted: Indices
    ) -> Iterator[tuple[RegionPosterior, Indices]]:
        """Yield some of a draw's regions, each with the query rows that fall in it."""
        first = self.packed.first_regions[draw]
        kept = self.packed.kept
        fresh = self.source.posteriors(draw, [one for one in wanted if first + one not in kept])
        for index in wanted:
            yield kept.get(first + index) or next(fresh), np.flatnonzero(labels == index)

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        table = rows.points
        units = self.source.units
        labels = self.source.labels(table)
        points = units.columns.points(table)
        terms = units.columns.basis(table)
        location = np.empty(labels.shape)
        spreads = np.empty((2, *labels.shape)) if with_spread else None
        Predictor(self.packed.table, points, terms).run(labels, include_noise, location, spreads)
        for draw in self.packed.unpacked_draws:
            reached = np.unique(labels[draw])
            wanted = reached[self.packed.sizes[self.packed.first_regions[draw] + reached] < 0]
            for region, inside in self._regions_of(draw, labels[draw], wanted):
                moments = region.moments(points[inside], terms[inside], with_spread)
                location[draw, inside] = moments.mean[:, 0]
                if spreads is not None:
                    spreads[0, draw, inside] = moments.std(include_noise)[:, 0]
                    spreads[1, draw, inside] = region.degrees
        if units.steep_trend is not None:
            location += units.baseline(table)
        hedge = self.source.draws.hedge
        weights = hedge.weights[:, None, None] if hedge else 1 / len(labels)
        if spreads is None:
            return Marginals(location[..., None], np.zeros((1, 1, 1)), weights=weights)
        std, degrees = spreads[..., None]
        return Marginals(location[..., None], std, degrees, weights)

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointMixture:
        table = rows.points
        units = self.source.units
        points = units.columns.points(table)
        terms = units.columns.basis(table)
        # A progress bar for every region would say nothing.
        quiet = replace(runner, verbose=0)

        def independent_regions(draw: int) -> JointSum:
            mean = np.empty((len(table), 1))
            parts = []
            (labels,) = self.source.labels(table, slice(draw, draw + 1))
            for region, inside in self._regions_of(draw, labels, np.unique(labels)):
                mean[inside], errors = region.joint(
                    points[inside], terms[inside], include_noise, quiet
                )
                parts.append(OnRows(inside, errors))
            return JointSum(mean + units.baseline(table)[:, None], parts)

        return JointMixture((len(table), 1), self.source.draws.weights, independent_regions)


def ordinary_rows(data: TrainingData) -> tuple[Floats, Floats, Floats]:
    """Return one target's inputs, values and known noise, without its wild rows.

    Merely noisy, they would still count toward a region's size and its degrees of freedom.
    """
    is_kept = ~data.is_wild[:, 0]
    return data.rows.points[is_kept], data.targets[is_kept, 0], data.known_noise[is_kept, 0]
