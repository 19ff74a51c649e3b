"""The factorisations of all the draws' regions, in flat arrays for one native loop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sklgp._core.patch import matern_family
from sklgp._core.typing import Floats, Indices
from sklgp._solvers.dense import DenseKriging
from sklgp._utils.cache import FACTOR_BYTES

from .queries import RegionTable
from .region import RegionUnits
from .region_posterior import RegionPosterior, Regions


def _numbers(solver: DenseKriging, trend: Floats, unit: float) -> Floats:
    duals = solver.dual[:, 1:] @ trend.T
    duals[:, 0] -= unit * solver.dual[:, 0]
    return np.concatenate([solver.points.ravel(), duals.T.ravel(), solver.factor.T.ravel()])


@dataclass(frozen=True)
class PackedRegions:
    """One entry for each region of each draw, in the target's units.

    Attributes
    ----------
    first_regions : ndarray of shape (n_draws + 1,)
        The entry of each draw's first region.
    sizes, starts : ndarray of shape (n_regions,)
        How many points a region is kriged from, or -1 if it is not packed, and where its `numbers`
        start: its points, what is taken off for each row of its `trends`, and its upper factor.
    trends : ndarray of shape (n_regions, 1 + n_terms, n_terms)
        The trend's coefficients, and then the columns of the root of their covariance.
    scalars : ndarray of shape (n_regions, 3)
        The process's variance, the noise, and the degrees of freedom.
    kept : dict
        Some of the regions that have no one factor, by their entry.
    """

    first_regions: Indices
    sizes: Indices
    starts: Indices
    numbers: Floats
    families: list[int]
    nus: Floats
    factors: Floats
    trends: Floats
    scalars: Floats
    single_index: bool
    kept: dict[int, RegionPosterior]

    @classmethod
    def pack(
        cls, draws: Sequence[Regions], units: RegionUnits, posteriors: Iterable[RegionPosterior]
    ) -> "PackedRegions":
        """Keep the posteriors of the regions that have a process, for as long as memory lasts."""
        every = Regions(*map(np.concatenate, zip(*draws, strict=True)))
        unit = units.unit
        trends = np.concatenate([every.coefficients[:, None], every.roots.swapaxes(1, 2)], axis=1)
        trends = unit * np.ascontiguousarray(trends)
        noise = every.variances * every.own_noise + units.fixed_noise
        sizes = np.where(every.factors.any(axis=1), -1, 0).astype(np.intp)
        starts = np.zeros(len(sizes), dtype=np.intp)
        numbers = [np.zeros(1)]
        kept = {}
        n_numbers = 1
        n_bytes = 0
        for entry, posterior in zip(np.flatnonzero(sizes), posteriors, strict=False):
            solver = posterior.solver
            assert solver
            if isinstance(solver, DenseKriging):
                numbers.append(_numbers(solver, trends[entry], unit))
                sizes[entry] = len(solver.points)
                starts[entry] = n_numbers
                n_numbers += len(numbers[-1])
                n_bytes += numbers[-1].nbytes
            else:
                kept[int(entry)] = posterior
                n_bytes += 3 * solver.points.nbytes + solver.values.nbytes
            if n_bytes > FACTOR_BYTES:
                break
        return cls(
            np.cumsum([0, *(len(regions.nus) for regions in draws)]),
            sizes,
            starts,
            np.concatenate(numbers),
            list(map(matern_family, every.nus)),
            every.nus,
            every.factors,
            trends,
            np.column_stack([unit * unit * every.variances, unit * unit * noise, every.degrees]),
            units.single_index,
            kept,
        )

    @cached_property
    def table(self) -> RegionTable:
        return RegionTable(self)

    @cached_property
    def unpacked_draws(self) -> Indices:
        """The draws that have a region which is not packed."""
        return np.flatnonzero(np.minimum.reduceat(self.sizes, self.first_regions[:-1]) < 0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}
