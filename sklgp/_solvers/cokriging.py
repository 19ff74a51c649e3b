"""Co-kriging: a target that was not measured everywhere, predicted from the others too.

In the linear model of coregionalisation, targets s and t have the covariance
``sum(sills[q, s, t] * kernels[q](x, x'))``. At one site they also share a nugget.
"""

from collections.abc import Sequence
from dataclasses import dataclass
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
from sklgp._covariance.term_search import in_turn
from sklgp._data.columns import Rows, Tangents
from sklgp._data.scales import column_scale
from sklgp._data.sites import Sites
from sklgp._predictive.posterior import Moments, Slopes

from .universal import UniversalKriging

# A design has so many of the target's own sites. Each helper adds its nearest to each of those,
# which show how the two differ, and so many near the query.
_N_OWN = 40
_N_NEAR = 20
# Points are one site if they are within about this share of each column's scale.
_SITE_SIZE = 1e-5
# A slope is taken over this share of that scale.
_STEP = 1e-6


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
    scales = np.array([column_scale(column) or np.inf for column in points[:20_000].T])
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
        self._sites = sites = Sites.join(
            [
                Sites(one.points, one.targets, one.terms[:, :0], one.known_noise, one.shares)
                for one in tables
            ]
        )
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
                nearest = in_turn([both, both])
            parts.append(np.where(nearest < 0, -1, self._starts[other] + nearest))
        return parts

    def _krige(self, member: int, queries: Floats, design: Indices, links: Floats) -> Floats:
        """Return the means, and the variances with that share of the nugget which `links` gives."""
        design = np.take_along_axis(design, np.argsort(design < 0, kind="stable"), axis=1)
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


def _own_share(alone: Estimate, helped: Estimate) -> Floats:
    """Return the share of a target's doubt that the others leave."""
    whole = (helped.field + helped.noise) / (alone.field + alone.noise)
    return np.minimum(np.minimum(helped.field / alone.field, whole), 1)


@dataclass(init=False)
class CoKriged(UniversalKriging):
    """A target's own posterior, corrected by what the other targets add in a coregion.

    A model's own fit is better than the coregion's view of that target alone. The difference
    between the two is kept as far as the target's own rows still decide. So where the others add
    nothing, nothing changes.
    """

    def __init__(self, own: UniversalKriging, cokriging: CoKriging, member: int) -> None:
        super().__init__(own.solver, own.basis, own.trend)
        self._own = own
        self._cokriging = cokriging
        self._member = member
        self._optimism = cokriging.coregion.optimism[member]

    @property
    def cost(self) -> float:
        return self._own.cost + self._cokriging.cost

    @property
    def degrees(self) -> float:
        return self._own.degrees

    def _mean(self, rows: Rows, own: Floats, alone: Estimate, helped: Estimate) -> Floats:
        trend = self.basis(rows) @ self.trend.coefficients[:, 0]
        return trend + helped.mean + _own_share(alone, helped) * (own - trend - alone.mean)

    def moments(self, rows: Rows, with_spread: bool = True) -> Moments:
        designs = self._cokriging.designs(self._member, rows.points)
        is_measured = self._cokriging.measured(rows.points, designs)
        alone, helped = self._cokriging.estimates(self._member, rows.points, designs, is_measured)
        own = self._own.moments(rows, with_spread)
        mean = self._mean(rows, own.mean[:, 0], alone, helped)[:, None]
        share = _own_share(alone, helped)[:, None]
        kept = share * (helped.field / alone.field)[:, None]
        field = kept * own.field + (1 - share) * helped.field[:, None]
        noise = share * own.noise + (1 - share) * alone.noise[:, None]
        noise *= (helped.noise / alone.noise)[:, None]
        widening = share + (1 - share) * self._optimism
        field, noise = widening * field, widening * noise
        # The coregion knows nothing of the covariates, so the doubt about their slopes stays.
        has_slopes = len(self.basis.terms) > 1
        return Moments(mean, field, noise, own.loadings * (1 if has_slopes else np.sqrt(kept)))

    def slopes(self, rows: Rows, tangents: Tangents) -> Slopes:
        """Take central differences with the designs held, and leave any shared nugget out."""
        cokriging = self._cokriging
        designs = cokriging.designs(self._member, rows.points)
        nowhere = np.zeros((len(rows.points), len(designs)), dtype=bool)
        own_mean = self._own.moments(rows, False).mean[:, 0]
        own = self._own.slopes(rows, tangents)
        out = np.empty(own.means.shape)
        for direction in range(tangents.points.shape[1]):
            points, covariates = (part[:, direction] for part in tangents)
            size = np.abs(points * cokriging.same_site.maps[0]).max() * _SITE_SIZE
            step = _STEP / (size or 1.0)
            sides = []
            for move in (step, -step):
                moved = Rows(rows.points + move * points, rows.covariates + move * covariates)
                found = cokriging.estimates(self._member, moved.points, designs, nowhere)
                sides.append(
                    self._mean(moved, own_mean + move * own.means[0, :, direction, 0], *found)
                )
            out[0, :, direction, 0] = (sides[0] - sides[1]) / (2 * step)
        # The target's own variance stands, about the new slope.
        return Slopes(out, own.variances + (out - own.means)[0] ** 2)
