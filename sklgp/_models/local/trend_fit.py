"""Generalised least squares for the trend, under the Vecchia likelihood of all the sites."""

from collections.abc import Iterator

import numpy as np

from sklgp._core.patch import RELATIVE_NOISE_FLOOR
from sklgp._core.typing import Floats, Indices
from sklgp._covariance.search import Search, search_for
from sklgp._solvers.trend import least_squares
from sklgp._solvers.vecchia import conditional_blocks, exact_blocks, whiten
from sklgp._utils.parallel import Runner, batches

from .member import Member

_N_GIVEN = 30
_N_HEAD = 200


def _whiten_rows(member: Member, search: Search, rows: Indices) -> Floats:
    points = member.sites.points
    blocks = conditional_blocks(points, search, rows, _N_GIVEN, 1, np.ones(len(rows)))
    return whiten(member.covariance, points, member.sites.values, member.noise, blocks)


def fit_trend(
    member: Member,
    labels: Indices,
    row_values: Floats,
    row_known_noise: Floats,
    n_targets: int,
    is_exact: bool,
    runner: Runner,
) -> tuple[Floats, Floats]:
    """Return the coefficients, and a root of their covariance.

    The rows are those that were pooled into the member's sites: differences within a site say
    nothing of the field, but much about the covariates.
    """
    sites = member.sites
    covariance = member.covariance
    n_sites = len(sites.points)
    n_head = n_sites if is_exact else min(n_sites, _N_HEAD)

    def whitened() -> Iterator[Floats]:
        yield whiten(covariance, sites.points, sites.values, member.noise, exact_blocks(n_head)[0])
        if n_head < n_sites:
            search = search_for(sites.points, covariance)
            rows = np.arange(n_head, n_sites)
            parts = batches(len(rows), search.cost + covariance.cost(_N_GIVEN))
            tasks = [(member, search, rows[part]) for part in parts]
            yield from runner.stream(_whiten_rows, tasks, "Fitting the trend")
        repeated = np.flatnonzero(np.bincount(labels)[labels] > 1)
        if len(repeated):
            points = sites.points[labels[repeated]]
            noise = row_known_noise[repeated] + covariance.noise(points)
            noise = np.maximum(noise, RELATIVE_NOISE_FLOOR * covariance.variance(points) + 1e-300)
            contrasts = row_values[repeated] - sites.values[labels[repeated]]
            yield contrasts / np.sqrt(noise)[:, None]

    return least_squares(whitened(), n_targets)
