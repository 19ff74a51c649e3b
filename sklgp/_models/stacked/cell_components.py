"""What cells predict. A task has many cells with few queries each, so it treats them together."""

import numpy as np

from sklgp._core.covariance import IndefiniteKernelError
from sklgp._core.typing import Floats, Indices
from sklgp._data.sites import Sites
from sklgp._predictive.marginals import Correlations

from .components import Components, ExpertQueries
from .conjugate import ConjugatePosterior
from .expert import MAX_NATIVE_ROWS
from .grid import Grid
from .kriging import KrigedField, krige
from .solves import krige_runs

# With more queries than this in a cell, whole matrices are faster.
_MAX_NATIVE_QUERIES = 64


def _starts(counts: Indices) -> Indices:
    return np.cumsum(counts) - counts


def _krige_pairs(
    grid: Grid,
    requests: list[ExpertQueries],
    owners: Indices,
    candidates: Indices,
    with_spread: bool,
) -> KrigedField:
    """Krige each pair of a request and one of its candidates. Each query gets a row of products."""
    table = Sites.join([one.table for one in requests])
    queries = np.vstack([one.points for one in requests])
    duals = np.vstack([dual for one in requests for dual in one.expert.dual])
    n_sites = np.array([len(one.table) for one in requests], dtype=np.intp)
    n_queries = np.array([len(one.points) for one in requests], dtype=np.intp)
    sizes = n_sites[owners]
    counts = n_queries[owners]
    # For each pair: where its sites start and their number, the same for its queries, and where
    # its dual and its results start.
    first_sites = _starts(n_sites)[owners]
    first_queries = _starts(n_queries)[owners]
    runs = np.column_stack(
        [first_sites, sizes, first_queries, counts, _starts(sizes), _starts(counts)]
    )

    n_results = counts.sum()
    n_spreads = n_results if with_spread else 0
    kriged = np.zeros((n_spreads, table.terms.shape[1]))
    products = np.zeros(kriged.shape)
    out = KrigedField(np.zeros((n_results, duals.shape[1])), np.zeros(n_spreads), kriged, products)
    is_small = (sizes <= MAX_NATIVE_ROWS) & (counts <= _MAX_NATIVE_QUERIES)
    for index in np.unique(candidates[is_small]):
        is_own = is_small & (candidates == index)
        candidate = grid[index]
        patch = candidate.covariance.patch(table.points, queries, (sizes + counts)[is_own].max())
        noise = table.noise(candidate.noise_ratio)
        if not krige_runs(patch, runs[is_own], table.terms, noise, duals, *out):
            raise IndefiniteKernelError
    for pair in np.flatnonzero(~is_small):
        request = requests[owners[pair]]
        _, size, _, count, first_dual, first = runs[pair]
        dual = duals[first_dual : first_dual + size]
        rows = slice(first, first + count)
        keep = request.keeper(candidates[pair])
        found = krige(
            grid[candidates[pair]], request.table, dual, request.points, with_spread, keep
        )
        out.mean[rows] = found.mean
        if with_spread:
            out.variance[rows] = found.variance
            kriged[rows] = found.terms
            products[rows] = found.term_products[0]
    return out


def predict_with_cells(
    shared: ConjugatePosterior, grid: Grid, with_spread: bool, requests: list[ExpertQueries]
) -> Components:
    """Predict with experts that have each fitted a level to what `shared` coefficients leave."""
    experts = [one.expert for one in requests]
    owners = np.repeat(np.arange(len(experts)), [len(one.candidates) for one in experts])
    candidates = np.concatenate([one.candidates for one in experts])
    kriged = _krige_pairs(grid, requests, owners, candidates, with_spread)

    # Each component belongs to a pair of a cell and a candidate, and to one of the queries.
    counts = np.array([len(one.rows) for one in requests])
    pairs = np.repeat(np.arange(len(owners)), counts[owners])
    queries = np.arange(len(pairs)) + (_starts(counts)[owners] - _starts(counts[owners]))[pairs]

    def per_pair(arrays: list[Floats]) -> Floats:
        return np.concatenate(arrays)[pairs]

    terms = np.concatenate([one.terms for one in requests])[queries]
    rows = np.concatenate([one.rows for one in requests])[queries]
    weights = np.concatenate([one.weights for one in requests])[queries]
    weights *= per_pair([one.weights for one in experts])
    mean = kriged.mean + per_pair([one.posterior.mean[:, 0] for one in experts])
    mean += terms @ shared.mean
    if not with_spread:
        return Components.of_means(rows, weights, mean)

    root = per_pair([one.posterior.root[:, 0] for one in experts])
    covariance = np.concatenate([one.posterior.covariance for one in experts])
    std = np.sqrt(np.einsum("itt->it", covariance))
    variances = std[pairs] ** 2
    level = (1 - kriged.terms[:, :1]) * root
    # The cell's field and its level each absorb part of an error in the shared coefficients.
    absorbed = kriged.terms + level * root * kriged.term_products
    loadings = (terms - absorbed[:, : terms.shape[1]]) @ shared.root
    common = (loadings**2).sum(axis=1, keepdims=True) * np.diag(shared.covariance)
    return Components(
        rows,
        weights,
        mean,
        (kriged.variance[:, None] + level**2) * variances + common,
        np.array([[one.noise_ratio] for one in grid])[candidates[pairs]] * variances,
        np.array([one.posterior.student_degrees for one in experts])[owners[pairs]],
        loadings,
        Correlations(covariance / std[:, None] / std[..., None], pairs),
    )
