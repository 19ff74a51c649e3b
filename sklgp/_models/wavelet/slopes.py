"""The covariates' slopes, estimated again under the detail's covariance.

The bound takes the residuals for white. Where they are not, its slopes are noisier than they need
be, and their standard errors are wrong. Each member's posterior is kept given the slopes, and
only their own distribution is replaced.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from sklgp._core.covariance import Covariance
from sklgp._core.typing import Floats
from sklgp._covariance.search import search_for
from sklgp._solvers.features import TREND_VARIANCE
from sklgp._solvers.vecchia import Sampling, sampled_blocks, whiten
from sklgp._utils.parallel import Runner

from .basis import tiles
from .detail import Detail, Leftovers, split_noise
from .member import Member
from .problem import Problem

_N_GIVEN = 20
# Compact batches of rows count as independent.
_BATCH_ROWS = 16384
_BATCH_NUMBERS = 2 * 10**6


def _products(
    members: list[Member],
    covariance: Covariance,
    nugget: float,
    rows: Leftovers,
    mapped: Floats,
    columns: Floats,
) -> Floats:
    """Return, for each member, the whitened products of its slope loadings and its residuals."""
    points = rows.points
    terms = columns[:, :-1]
    target = columns[:, -1]
    sampling = Sampling(len(points), _N_GIVEN, n_scored=1, n_exact=2 * _N_GIVEN)
    blocks = sampled_blocks(points, search_for(points, covariance), sampling)
    scale = np.sqrt(split_noise(rows.noise, nugget)[1])[:, None]
    noise = rows.standardized(nugget)[1] + covariance.noise(points)
    out = np.zeros((len(members), terms.shape[1], terms.shape[1]))
    for member, total in zip(members, out, strict=True):
        residuals = target - member.predict(mapped, terms)
        values = np.column_stack([member.slope_loadings(mapped, terms), residuals]) / scale
        for part in blocks:
            whitened = whiten(covariance, points, values, noise, part)
            total += whitened.T @ whitened
    return out


def _updated(member: Member, products: Floats) -> Member:
    n_slopes = len(products) - 1
    directions = member.root[:, -n_slopes:]
    prior = np.append(member.variances[member.kept], np.full(n_slopes + 1, TREND_VARIANCE))
    pulls = directions.T / prior
    upper = linalg.cholesky(pulls @ directions + products[:-1, :-1])
    root = member.root.copy()
    root[:, -n_slopes:] = linalg.solve_triangular(upper, directions.T, trans="T").T
    step = linalg.cho_solve((upper, False), products[:-1, -1] - pulls @ member.mean)
    return replace(member, mean=member.mean + directions @ step, root=root)


def refit_slopes(
    members: list[Member],
    detail: Detail,
    inflation: float,
    rows: Leftovers,
    problem: Problem,
    runner: Runner,
) -> list[Member]:
    """Return the members with new slopes. `inflation` multiplies the detail's covariance."""
    mapped = problem.points
    columns = problem.columns
    size = min(_BATCH_ROWS, _BATCH_NUMBERS // columns.shape[1])
    shared = (members, detail.covariance, detail.nugget)
    # Sorting restores the sites' random order.
    tasks = [
        (*shared, Leftovers(*(one[part] for one in rows)), mapped[part], columns[part])
        for part in map(np.sort, tiles(mapped, size))
    ]
    products = np.zeros((len(members), columns.shape[1] - 1, columns.shape[1] - 1))
    for part in runner.stream(_products, tasks, "Fitting the slopes"):
        products += part / inflation
    return list(map(_updated, members, products))
