"""One design for a whole set of queries (Sun, Gramacy, Haaland, Lawrence and Walker, 2019).

With R the candidates' covariances with the queries and v their variances, both given the design,
candidate c lowers the queries' total variance by |R_c|^2 / (v_c + noise).
"""

import numpy as np
from scipy import linalg

from sklgp._core.covariance import noise_floor
from sklgp._core.typing import Floats, Indices
from sklgp._solvers.dense import DenseKriging
from sklgp._solvers.neighbors import NeighborKriging
from sklgp._solvers.universal import UniversalKriging
from sklgp._utils.linalg import solve_lower
from sklgp._utils.parallel import batches, stop_if_cancelled

from .designs import MAX_SEARCH_SIZE
from .posterior import LocalPosterior

# The pool has so many sites for each one that is picked.
_CANDIDATES_PER_NEIGHBOR = 20
# Half as many picks again are made, up to so many, and then the least useful are dropped.
_MOST_SPARE_PICKS = 100
# Limits on the queries that steer the picks, which are otherwise twice as many as the picks.
_LEAST_REFERENCES = 200
_MOST_REFERENCES = 1000


def _references(queries: Floats, size: int) -> Floats:
    count = int(np.clip(2 * size, _LEAST_REFERENCES, _MOST_REFERENCES))
    if len(queries) <= count:
        return queries
    if queries.ndim == 2 and queries.dtype == np.float64:
        queries = queries[np.lexsort(queries.T)]
    return queries[np.sort(np.random.default_rng(0).choice(len(queries), count, replace=False))]


def path_candidates(solver: NeighborKriging, queries: Floats, count: int) -> Indices:
    """Return the sites that rank nearest to any of the queries."""
    n_sites = len(solver.points)
    if count >= n_sites:
        return np.arange(n_sites)
    n_nearest = min(count, 4 * count // len(queries) + 1)
    while True:
        ranks = np.full(n_sites, n_sites)
        for part in batches(len(queries), solver.search.cost + 300 * n_nearest):
            nearest = solver.search.query(queries[part], n_nearest)
            np.minimum.at(ranks, nearest.ravel(), np.tile(np.arange(n_nearest), len(nearest)))
        found = np.flatnonzero(ranks < n_sites)
        if len(found) >= count or n_nearest == count:
            return found[np.argsort(ranks[found], kind="stable")[:count]]
        n_nearest = min(count, 4 * n_nearest)


def greedy_picks(
    solver: NeighborKriging, queries: Floats, candidates: Indices, size: int
) -> Indices:
    """Pick the candidate that lowers the queries' variance most, `size` times over."""
    covariance = solver.covariance
    points = solver.points[candidates]
    cross = np.asfortranarray(covariance.cross(queries, points).T)
    variances = covariance.variance(points)
    noise = np.maximum(solver.noise[candidates], noise_floor(variances))
    factor = np.empty((size, len(points)))
    picks = np.empty(size, dtype=np.intp)
    for step in range(size):
        stop_if_cancelled()
        totals = np.maximum(variances, 0) + noise
        gains = np.einsum("ij,ij->i", cross, cross) / totals
        gains[picks[:step]] = -1
        pick = picks[step] = gains.argmax()
        std = np.sqrt(totals[pick])
        column = covariance.cross(points[pick : pick + 1], points)[0]
        factor[step] = (column - factor[:step, pick] @ factor[:step]) / std
        variances = variances - factor[step] ** 2
        cross = linalg.blas.dger(-1 / std, factor[step], cross[pick], a=cross, overwrite_a=True)
    return candidates[picks]


def _whitened(
    solver: NeighborKriging, queries: Floats, sites: Indices
) -> tuple[DenseKriging, Floats]:
    points = solver.points[sites]
    exact = DenseKriging(solver.covariance, points, solver.values[sites], solver.noise[sites])
    return exact, exact.whiten(solver.covariance.cross(queries, points))


def pruned(solver: NeighborKriging, queries: Floats, picks: Indices, size: int) -> Indices:
    """Drop the pick whose loss raises the queries' variance least, until `size` are left.

    Later picks make some early ones idle. With Q the picks' inverse covariance, the loss of pick i
    is the squared length of its kriging weights, over Q_ii.
    """
    exact, whitened = _whitened(solver, queries, picks)
    precision = exact.precision()
    weights = solve_lower(exact.factor, whitened, transposed=True)
    is_kept = np.ones(len(picks), dtype=bool)
    for _ in range(len(picks) - size):
        stop_if_cancelled()
        diagonal = np.maximum(np.diag(precision), 1e-100)
        losses = np.einsum("ij,ij->i", weights, weights) / diagonal
        drop = np.flatnonzero(is_kept)[losses[is_kept].argmin()]
        is_kept[drop] = False
        if diagonal[drop] > 1e-100:
            shares = precision[drop] / diagonal[drop]
            weights -= np.outer(shares, weights[drop])
            precision -= np.outer(shares, precision[drop])
    # Without noise, rounding can mislead those updates. The first picks are then the safer design.
    prior = solver.covariance.variance(queries).sum()
    left = prior - (_whitened(solver, queries, picks[is_kept])[1] ** 2).sum()
    left_by_first = prior - (whitened[:size] ** 2).sum()
    return picks[is_kept] if left < 2 * left_by_first else picks[:size]


def path_design(solver: NeighborKriging, queries: Floats, size: int) -> Indices:
    """Return the sites that predict all the queries."""
    if size >= len(solver.points):
        return np.arange(len(solver.points))
    references = _references(queries, size)
    count = max(min(_CANDIDATES_PER_NEIGHBOR * size, MAX_SEARCH_SIZE // size), 2 * size)
    candidates = path_candidates(solver, references, count)
    n_picks = min(size + min(size // 2, _MOST_SPARE_PICKS), len(candidates))
    return pruned(solver, references, greedy_picks(solver, references, candidates, n_picks), size)


def path_posterior(whole: LocalPosterior, queries: Floats, size: int) -> UniversalKriging:
    """Return the exact posterior given the queries' design, under the whole model's trend."""
    leader = whole.leader
    sites = path_design(leader, queries, size)
    system = (leader.points[sites], leader.values[sites], leader.noise[sites])
    return UniversalKriging(DenseKriging(leader.covariance, *system), whole.basis, whole.trend)
