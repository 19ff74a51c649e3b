"""Co-kriging: a target that was not measured everywhere, predicted from the others too.

In the linear model of coregionalisation, targets s and t have the covariance
``sum(sills[q, s, t] * kernels[q](x, x'))``. At one site they also share a nugget.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.composed import DotPatch, PairPatch
from sklgp._core.covariance import Covariance, IndefiniteKernelError, NativeCovariance
from sklgp._core.kriging import krige
from sklgp._core.patch import Patch
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.search import MetricSearch
from sklgp._covariance.term_search import padding_last, without_repeats
from sklgp._data.scales import column_scales
from sklgp._data.sites import Sites

# A design has so many of the target's own sites. Each helper adds its nearest to each of those,
# which show how the two differ, and so many near the query.
_N_OWN = 40
_N_NEAR = 20
# Points are one site if they are within about this share of each column's scale.
_SITE_SIZE = 1e-5


class Coregion(NamedTuple):
    """The joint covariance of some `targets`, of which the `served` ones have gaps.

    Neighbours are nearest under `metric`. Each target's mean has the variance in `levels`. Its own
    rows have set its loadings, so its variance is too small by the factor in `optimism`.
    """

    targets: Indices
    served: Indices
    kernels: list[Kernel]
    sills: Floats
    nugget: Floats
    levels: Floats
    metric: Floats
    optimism: Floats


def same_site(points: Floats) -> NativeCovariance:
    """Return the correlation that is 1 within a site, and else 0."""
    scales = column_scales(points[:20_000], np.inf)
    return NativeCovariance.matern(np.inf, 1 / (_SITE_SIZE * scales))


def _root(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0))


class Estimate(NamedTuple):
    """A residual's mean, its field's variance, and its noise's."""

    mean: Floats
    field: Floats
    noise: Floats


class CoKriging:
    """The sites of a coregion's targets, one table after another, with what their trends leave."""

    def __init__(self, coregion: Coregion, tables: Sequence[Sites]) -> None:
        self.coregion = coregion
        self._sites = sites = Sites.join(tables)
        sizes = [len(table) for table in tables]
        self._starts = np.cumsum([0, *sizes])
        self._searches = [MetricSearch(table.points, coregion.metric) for table in tables]
        self.same_site = same_site(sites.points)
        members = np.repeat(np.arange(len(tables)), sizes)
        covariances = [covariance_of_kernel(kernel, sites.points) for kernel in coregion.kernels]
        self._covariances: list[Covariance | None] = [self.same_site, *covariances, None]
        self._roots = list(map(_root, [coregion.nugget, *coregion.sills, np.diag(coregion.levels)]))
        self._loadings = [root[members] for root in self._roots]
        self._loadings[0] *= np.sqrt(sites.shares)[:, None]
        size = _N_OWN + (len(tables) - 1) * (_N_OWN + _N_NEAR)
        self.cost = 2 * sum(one.cost(size) for one in covariances) + _N_OWN * self._searches[0].cost

    def designs(self, member: int, queries: Floats) -> list[Indices]:
        """Return each target's part of the queries' designs, nearest first. -1 pads a part."""
        own = self._searches[member].query(queries, min(_N_OWN, np.diff(self._starts)[member]))
        distinct, places = np.unique(own, return_inverse=True)
        anchors = self._sites.points[self._starts[member] + distinct]
        parts = []
        for other, search in enumerate(self._searches):
            nearest = own
            if other != member:
                beside = search.query(anchors, 1)[places.reshape(own.shape), 0]
                both = np.hstack([search.query(queries, _N_NEAR), beside])
                nearest = without_repeats(both)
            parts.append(np.where(nearest < 0, -1, self._starts[other] + nearest))
        return parts

    def _krige(self, member: int, queries: Floats, design: Indices, links: Floats) -> Floats:
        """Return the means, and the variances with that share of the nugget which `links` gives."""
        design = padding_last(design)
        capacity = design.shape[1] + 1
        terms: list[Patch] = []
        for place, covariance in enumerate(self._covariances):
            own = np.outer(links if place == 0 else np.ones(len(links)), self._roots[place][member])
            terms.append(DotPatch(0.0, self._loadings[place], own, capacity))
            if covariance is not None:
                shape = covariance.patch(self._sites.points, queries, capacity)
                terms[-1] = PairPatch(terms[-1], shape, True)
        patch = reduce(lambda first, second: PairPatch(first, second, False), terms)
        means, variances = np.empty((len(queries), 1)), np.empty(len(queries))
        system = (self._sites.targets, self._sites.known_noise)
        if not krige(patch, design, *system, means, variances, None):
            raise IndefiniteKernelError
        return np.array([means[:, 0], variances])

    def measured(self, queries: Floats, designs: list[Indices]) -> np.ndarray:
        """Mark the targets that were measured at each query's own site."""
        offsets = self._sites.points[np.column_stack([part[:, 0] for part in designs])]
        offsets = np.abs(offsets - queries[:, None]) * self.same_site.maps[0]
        return (offsets < 0.1).all(axis=2)

    def estimates(
        self, member: int, queries: Floats, designs: list[Indices], is_measured: np.ndarray
    ) -> tuple[Estimate, Estimate]:
        """Predict a target from its own sites alone, and from all.

        Where it alone is missing at a site, the others' nugget there foretells some of its own.
        """
        nugget = self.coregion.nugget
        whole = np.full(len(queries), nugget[member, member])
        noise = whole.copy()
        patterns, places = np.unique(
            is_measured & ~is_measured[:, [member]], axis=0, return_inverse=True
        )
        for place, known in enumerate(patterns):
            shared = nugget[member, known]
            noise[places.ravel() == place] -= shared @ np.linalg.solve(
                nugget[known][:, known], shared
            )
        links = np.minimum(patterns.sum(axis=1), 1.0)[places.ravel()]
        mean, variance = self._krige(member, queries, np.hstack(designs), links)
        alone = self._krige(member, queries, designs[member], 0 * links)
        field = np.maximum(variance - links * noise, 1e-6 * variance)
        return Estimate(alone[0], alone[1] + 1e-200, whole), Estimate(mean, field, noise)
