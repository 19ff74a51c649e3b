"""Fit a linear model of coregionalisation, for targets that were not all measured everywhere.

Its kernels are those that the targets have alone, and broader ones for how they differ. Only the
matrices that multiply them are fitted, each through its Cholesky factor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from sklearn.gaussian_process.kernels import Kernel, Matern

from sklgp._core.typing import Floats, Indices
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.search import MetricSearch
from sklgp._covariance.variances import with_noise
from sklgp._data.scales import column_scales
from sklgp._data.sites import Sites
from sklgp._fitting.calibration import optimism
from sklgp._solvers.cokriging import Coregion, same_site
from sklgp._utils.parallel import stop_if_cancelled

# Up to so many measurements the likelihood is exact. Beyond, it is that of so many clusters.
_MAX_EXACT = 350
_N_CLUSTERS = 24
_CLUSTER_SIZE = 110
# The length of the broad kernel, in the columns' scales.
_BROAD_LENGTH = 2.0
# The prior std of a loading, in stds of its target. It only keeps an idle one from wandering.
_LOADING_STD = 1.5
# No nugget is a smaller share of its target's variance.
_LEAST_NUGGET = 1e-8
# The pull of the prior toward a nugget of each target's own, as on a default kernel's noise.
_NUGGET_SLOPE = 0.3
# The targets are linked if that gains this much log likelihood, and one more for each parameter.
_LEAST_GAIN = 2.0


class _Cluster(NamedTuple):
    """Some measurements, their targets, and each kernel between them. The nugget's comes last."""

    values: Floats
    members: Floats
    kernels: Floats
    fixed: Floats


def _cluster_sites(tables: Sequence[Sites], metric: Floats) -> list[list[Indices]]:
    """Return each target's sites in each cluster: some at the sparsest's spacing, some closer."""
    sizes = np.array([len(table) for table in tables])
    if sizes.sum() <= _MAX_EXACT:
        return [list(map(np.arange, sizes))]
    searches = [MetricSearch(table.points, metric) for table in tables]
    share = _CLUSTER_SIZE // len(tables)
    clusters = []
    n_clusters = int(np.clip(2 * sizes.min() / share, _N_CLUSTERS / 3, _N_CLUSTERS))
    for index in range(n_clusters):
        lead = np.argsort(sizes)[index % len(tables) if index % 3 == 2 else 0]
        center = tables[lead].points[[-1 - index % sizes[lead]]]
        # Every other cluster is thinned, to see longer distances.
        reach = max(sizes[lead] // 8 ** (index % 2 * (1 + index // 2 % 2)), share)
        anchors = searches[lead].query(center, min(share, sizes[lead]), np.array([reach]))[0]
        places = tables[lead].points[anchors[anchors >= 0]]
        cluster = []
        for search in searches:
            # Each anchor brings a target's nearest site, and a few bring the next too.
            nearest = search.query(places, 2).T.ravel()[: len(places) * 4 // 3]
            cluster.append(np.unique(nearest[nearest >= 0]))
        cluster[lead] = anchors[anchors >= 0]
        clusters.append(cluster)
    return clusters


class CoregionLoss:
    """The negative log likelihood of the clusters, with each measurement counted about once."""

    def __init__(self, tables: Sequence[Sites], kernels: list[Kernel], metric: Floats) -> None:
        self.size = len(tables)
        self.stds = np.array([table.targets.std() or 1.0 for table in tables])
        points = np.vstack([table.points[:2000] for table in tables])
        covariances = [covariance_of_kernel(kernel, points) for kernel in kernels]
        self.variances = np.array([one.variance(points).mean() + 1e-300 for one in covariances])
        nugget = same_site(points)
        chosen = _cluster_sites(tables, metric)
        self._clusters = []
        for cluster in chosen:
            parts = [table.take(sites) for table, sites in zip(tables, cluster, strict=True)]
            members = np.repeat(np.arange(self.size), list(map(len, parts)))
            sites = Sites.join(parts)
            places = sites.points
            blocks = [one.cross(places, places) for one in covariances] / self.variances[
                :, None, None
            ]
            own = nugget.cross(places, places) * np.sqrt(np.outer(sites.shares, sites.shares))
            stds = self.stds[members]
            fixed = (members == members[:, None]) + np.diag(
                sites.known_noise / stds**2 + _LEAST_NUGGET
            )
            indicators = np.eye(self.size)[members]
            self._clusters.append(
                _Cluster(sites.targets[:, 0] / stds, indicators, np.array([*blocks, own]), fixed)
            )
        used = [np.concatenate(own) for own in zip(*chosen, strict=True)]
        self._weight = min(len(np.unique(own)) / len(own) for own in used)

    def matrices(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the factors and their matrices. The nugget's diagonal is given as logs."""
        factors = np.zeros((len(self.variances) + 1, self.size, self.size))
        factors[:, *np.tril_indices(self.size)] = parameters.reshape(len(factors), -1)
        np.fill_diagonal(factors[-1], np.exp(np.diag(factors[-1])))
        return factors, factors @ factors.swapaxes(1, 2)

    def __call__(self, parameters: Floats) -> tuple[float, Floats]:
        factors, matrices = self.matrices(parameters)
        loss = 0.0
        slopes = np.zeros(matrices.shape)
        for values, members, kernels, fixed in self._clusters:
            stop_if_cancelled()
            covariance = fixed + (members @ matrices @ members.T * kernels).sum(axis=0)
            root, failed = linalg.lapack.dpotrf(covariance, lower=True)
            if failed:
                return 1e10, np.zeros(len(parameters))
            inverse = linalg.lapack.dpotri(root, lower=True)[0]
            inverse += np.tril(inverse, -1).T
            dual = inverse @ values
            loss += values @ dual / 2 + np.log(np.diag(root)).sum()
            slopes += members.T @ ((inverse - np.outer(dual, dual)) * kernels) @ members
        own = np.diag(factors[-1])
        # A smooth kernel may need a variance far above the data's, so the pull levels off.
        pulls = np.hypot(factors, _LOADING_STD)
        loss = self._weight * loss + np.log(pulls).sum() - 2 * _NUGGET_SLOPE * np.log(own).sum()
        gradient = self._weight * slopes @ factors + factors / pulls**2
        np.fill_diagonal(gradient[-1], np.diag(gradient[-1]) * own - 2 * _NUGGET_SLOPE)
        return float(loss), gradient[:, *np.tril_indices(self.size)].ravel()

    def minimize(self, start: Floats, is_linked: bool) -> tuple[float, Floats]:
        """Search from the factors' entries. Without a link, only their diagonals move."""
        is_diagonal = np.tile(np.equal(*np.tril_indices(self.size)), (len(start), 1))
        limits = np.where(is_diagonal | is_linked, 1e3, 0.0)
        bounds = np.stack([-limits, limits], axis=-1)
        bounds[-1, is_diagonal[-1]] = np.log(_LEAST_NUGGET) / 2, 2
        options = {"ftol": 1e-6, "maxiter": 150, "maxcor": 30}
        end = optimize.minimize(
            self,
            start.ravel(),
            jac=True,
            bounds=bounds.reshape(-1, 2),
            method="L-BFGS-B",
            options=options,
        )
        return float(end.fun), end.x.reshape(start.shape)


def fit_coregion(
    targets: Indices, served: Indices, tables: Sequence[Sites], own_kernels: Sequence[Kernel]
) -> Coregion | None:
    """Return the coregion of some targets' residuals, or None if they show no link."""
    size = len(tables)
    densest = int(np.argmax(list(map(len, tables))))
    points = tables[densest].points
    scales = column_scales(points[:20_000], np.inf)
    metric = covariance_of_kernel(own_kernels[densest], points).metric()
    broad = Matern(_BROAD_LENGTH * np.sqrt(len(scales) / 2) * scales, nu=1.5)
    kernels = [*(with_noise(kernel, 0.0) for kernel in own_kernels), broad]
    loss = CoregionLoss(tables, kernels, metric)

    # Each target starts with its own kernel and noise, and a little of the other kernels.
    factors = np.tile(0.05 * np.eye(size), (size + 2, 1, 1))
    for member, kernel in enumerate(own_kernels):
        noise = covariance_of_kernel(kernel, points).noise(points[:100]).mean()
        factors[member, member, member] = np.sqrt(loss.variances[member]) / loss.stds[member]
        factors[-1, member, member] = np.log(noise / loss.stds[member] ** 2 + _LEAST_NUGGET) / 2
    start = factors[:, *np.tril_indices(size)]
    apart, unlinked = loss.minimize(start, is_linked=False)
    # A loading can only grow where the one that it multiplies is not zero.
    is_diagonal = np.equal(*np.tril_indices(size))
    start = unlinked.copy()
    start[:-1, is_diagonal] = np.maximum(np.abs(unlinked[:-1, is_diagonal]), 0.1)
    linked, parameters = loss.minimize(start, is_linked=True)
    if apart - linked < _LEAST_GAIN + len(start) * np.sum(~is_diagonal) / 2:
        return None
    matrices = (loss.matrices(parameters)[1]) * np.outer(loss.stds, loss.stds)
    sills = matrices[:-1] / loss.variances[:, None, None]
    nugget = matrices[-1] + np.diag(_LEAST_NUGGET * loss.stds**2)
    # About half of a target's loadings are idle.
    factors = np.array([optimism(len(start) * size / 2, len(table)) for table in tables])
    return Coregion(targets, served, kernels, sills, nugget, loss.stds**2, metric, factors)
