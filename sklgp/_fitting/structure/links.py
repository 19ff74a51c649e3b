"""What ties a few targets together, once each has been fitted alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.typing import Floats
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._data.sites import Sites
from sklgp._data.training import TrainingData
from sklgp._predictive.across_targets import Ties, as_correlation
from sklgp._solvers.cokriging import Coregion
from sklgp._solvers.universal import UniversalKriging

from .coregions import fit_coregion
from .ties import N_ROWS, Innovations, find_ties

# A coregion holds a target and its closest others, up to this many. Its work grows with their cube.
_MOST_MEMBERS = 4


def residual_rows(data: TrainingData, posterior: UniversalKriging) -> Sites:
    """Return what a target's trend leaves in each row."""
    rows = data.table(posterior.basis).less_trend(posterior.trend.coefficients)
    return replace(rows, terms=rows.terms[:, :0])


def residual_sites(data: TrainingData, posterior: UniversalKriging) -> Sites:
    """Return the same at each site, without any wild row."""
    is_tame = np.flatnonzero(~data.is_wild[:, 0])
    data = data if len(is_tame) == len(data.targets) else data.take(is_tame)
    rows = residual_rows(data, posterior)
    return rows.pool(data.site_labels, posterior.solver.covariance.noise(rows.points))


def _innovations(
    data: TrainingData, group: TrainingData, posterior: UniversalKriging, kernel: Kernel
) -> Innovations:
    """Take the first rows in an order that all targets share."""
    ranks = data.site_labels[data.positions[group.row_numbers]]
    first = np.lexsort((group.row_numbers, ranks))
    first = first[~group.is_wild[first, 0]][:N_ROWS]
    table = residual_rows(group.take(first), posterior)
    return Innovations.of(kernel, table, group.row_numbers[first])


def _with_coregion(ties: Ties, coregion: Coregion, points: Floats) -> Ties:
    """Return the ties, with a coregion's own correlations among its targets."""
    sample = points[:100]
    covariances = [covariance_of_kernel(kernel, sample) for kernel in coregion.kernels]
    # A very broad kernel's variance is mostly out of the data's sight.
    seen = [one.variance(sample).mean() - one.cross(sample, sample).mean() for one in covariances]
    field = np.tensordot(np.maximum(seen, 0), coregion.sills, 1)
    out = [matrix.copy() for matrix in ties]
    block = np.ix_(coregion.targets, coregion.targets)
    for matrix, own in zip(out, (field, coregion.nugget, field + coregion.nugget), strict=False):
        matrix[block] = as_correlation(own)
    return Ties(*map(as_correlation, out))


def _untied(ties: Ties, targets: list[int]) -> Ties:
    is_kept = ~np.isin(np.arange(len(ties.field)), targets)
    return Ties(
        *(matrix * np.maximum(np.outer(is_kept, is_kept), np.eye(len(is_kept))) for matrix in ties)
    )


def find_links(
    data: TrainingData,
    posteriors: Sequence[UniversalKriging],
    kernels: Sequence[Kernel],
) -> tuple[Ties | None, list[Coregion]]:
    """Return the targets' correlations, and a coregion for those with gaps that the others fill."""
    groups = data.split_targets(together=False)
    fits = list(zip(groups, posteriors, kernels, strict=True))
    ties = find_ties([_innovations(data, *fit) for fit in fits])
    is_missing = np.isnan(data.targets)
    wanted: dict[tuple[int, ...], list[int]] = {}
    for target in np.flatnonzero(is_missing.any(axis=0)):
        # Where no row has two targets, the one that fills more gaps is tried first.
        fills = (~is_missing[is_missing[:, target]]).mean(axis=0)
        worth = (ties.values[target] ** 2 + 0.01) * fills
        worth[target] = np.inf
        members = np.sort(np.argsort(-worth, kind="stable")[:_MOST_MEMBERS])
        wanted.setdefault(tuple(members.tolist()), []).append(int(target))

    coregions = []
    for chosen, served in wanted.items():
        tables = [residual_sites(groups[target], posteriors[target]) for target in chosen]
        own = [kernels[target] for target in chosen]
        if coregion := fit_coregion(np.array(chosen), np.array(served), tables, own):
            coregions.append(coregion)
            ties = _with_coregion(ties, coregion, tables[0].points)
        else:
            # Errors given different rows make a poorer test than the one that has just failed.
            ties = _untied(ties, served)
    is_tied = np.abs(np.triu(ties.field, 1)).max() + np.abs(np.triu(ties.noise, 1)).max() > 1e-6
    return ties if is_tied else None, coregions
