"""The posterior of any partition model: an equal mixture over its kept draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.columns import Rows
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._predictive.joint import JointMixture, JointSum, OnRows
from sklgp._predictive.marginals import Marginals
from sklgp._utils.parallel import TASK_COST, Runner, stop_if_cancelled

from .region import RegionUnits
from .region_posterior import RegionPosterior, Regions, RegionSolvers

# Each batch factorises the regions again, so batches are as large as memory allows: this many
# components in all, and this many rows.
_BATCH_COMPONENTS = 400_000
_BATCH_ROWS = 16384


class Partition(Protocol):
    """A division of the inputs into regions."""

    def partition(self, table: Floats) -> dict[int, Indices]:
        """Return the ascending rows of each region that has any, by the region's number."""


@dataclass(frozen=True)
class PartitionMixture:
    """One target's draws, and the training rows as the partitions and the regions see them."""

    draws: Sequence[tuple[Partition, Regions]]
    units: RegionUnits
    solvers: RegionSolvers
    table: Floats
    sites: Sites

    @classmethod
    def condition(
        cls,
        data: TrainingData,
        draws: Sequence[tuple[Partition, Regions]],
        units: RegionUnits,
        solvers: RegionSolvers,
    ) -> "PartitionMixture":
        table, y, known_noise = ordinary_rows(data)
        sites = units.sites(table, y - units.baseline(table), known_noise)
        return cls(draws, units, solvers, table, sites)

    @property
    def cost(self) -> float:
        return TASK_COST * max(len(self.draws) / _BATCH_COMPONENTS, 1 / _BATCH_ROWS)

    def _regions_of(self, draw: int, table: Floats) -> Iterator[tuple[RegionPosterior, Indices]]:
        """Yield each of a draw's regions that query rows fall in, with those rows."""
        partition, regions = self.draws[draw]
        members = partition.partition(self.table) if regions.factors.any() else {}
        for index, rows in partition.partition(table).items():
            stop_if_cancelled()
            own = members.get(index)
            yield RegionPosterior(regions, index, self.units, self.solvers, self.sites, own), rows

    def marginals(self, rows: Rows, include_noise: bool, with_spread: bool) -> Marginals:
        table = rows.points
        location, std, degrees = np.empty((3, len(self.draws), len(table), 1))
        points = self.units.columns.points(table)
        terms = self.units.columns.basis(table)
        for draw in range(len(self.draws)):
            for region, inside in self._regions_of(draw, table):
                where = slice(None) if len(inside) == len(table) else inside
                moments = region.moments(points[where], terms[where], with_spread)
                location[draw, where] = moments.mean
                std[draw, where] = moments.std(include_noise)
                degrees[draw, where] = region.degrees
        location += self.units.baseline(table)[:, None]
        return Marginals(location, std, degrees, 1 / len(self.draws))

    def joint(self, rows: Rows, include_noise: bool, runner: Runner) -> JointMixture:
        table = rows.points
        points = self.units.columns.points(table)
        terms = self.units.columns.basis(table)
        # A progress bar for every region would say nothing.
        quiet = replace(runner, verbose=0)

        def independent_regions(draw: int) -> JointSum:
            mean = np.empty((len(table), 1))
            parts = []
            for region, inside in self._regions_of(draw, table):
                mean[inside], errors = region.joint(
                    points[inside], terms[inside], include_noise, quiet
                )
                parts.append(OnRows(inside, errors))
            return JointSum(mean + self.units.baseline(table)[:, None], parts)

        weights = np.full(len(self.draws), 1 / len(self.draws))
        return JointMixture((len(table), 1), weights, independent_regions)


def ordinary_rows(data: TrainingData) -> tuple[Floats, Floats, Floats]:
    """Return one target's inputs, values and known noise, without its wild rows.

    Merely noisy, they would still count toward a region's size and its degrees of freedom.
    """
    is_kept = ~data.is_wild[:, 0]
    return data.rows.points[is_kept], data.targets[is_kept, 0], data.known_noise[is_kept, 0]
