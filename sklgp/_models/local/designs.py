"""Local designs: which are worth trying, what they cost, and the sites that they pick."""

from typing import NamedTuple

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._solvers.solver import Solver
from sklgp._solvers.tiling import DESIGN_SIZE, MAX_TILED_DIMS

from .greedy import AlcSearch, MspeSearch

# At these sizes one query takes about half a second, which is as long as Ctrl-C may wait.
MAX_NEIGHBORS = 3000
MAX_REFITTED_NEIGHBORS = 500
MAX_SEARCH_SIZE = 10**7
# Up to here the exact GP predicts a row in about 0.1 ms. Each kernel keeps a factor of its own,
# so beyond this many groups of targets the limit falls, to hold their memory.
MAX_SITES_FOR_EXACT = 2000
_MAX_EXACT_GROUPS = 10
# Gramacy and Apley (2015) grow a design from the 6 nearest sites to 50.
_N_SEEDS = 6
_GREEDY_NEIGHBORS = 50
# A plain design of this size costs about as much as that greedy one.
_NEAREST_NEIGHBORS = 150
# The pool of a greedy search: so many for each site that it picks, and at least so many.
_CANDIDATES_PER_NEIGHBOR = 5
_LEAST_CANDIDATES = 256
# For the cost of a query: the factorisations in a local refit, and each method's passes over its
# candidates.
_SOLVES_PER_REFIT = 30
_N_SEARCHES = {"tiles": 0, "nn": 0, "alc": 1, "mspe": 4}


class Design(NamedTuple):
    """How a query's neighbours are chosen. The method "all" takes every training site.

    With `by_term`, the candidates are the nearest for each term of the kernel in turn. Every
    design also holds the first `n_base` sites.
    """

    method: str
    n_neighbors: int
    n_candidates: int
    by_term: bool = False
    n_base: int = 0

    def cost(self, solver: Solver, n_kernels: int, refits: bool) -> float:
        """Estimate the multiply-adds to predict one query from its candidates."""
        size = self.n_neighbors
        n_values = solver.values.shape[1]
        if self.method == "all":
            return 3e4 + n_kernels * size * (300 + (size + n_values) / 4)
        if self.n_base:
            return self.n_base**2 * (1 + size / 10)
        n_solves = _SOLVES_PER_REFIT if refits else n_kernels
        solving = n_solves * (solver.covariance.cost(size) + size * size * n_values / 2)
        return solving + _N_SEARCHES[self.method] * solver.covariance.cost(size, self.n_candidates)

    def select(self, solver: Solver, queries: Floats, candidates: Indices) -> Indices:
        """Return each query's neighbours, from candidates that are listed nearest first."""
        if self.method in ("nn", "tiles"):
            return np.ascontiguousarray(candidates[:, : self.n_neighbors])
        candidates = np.ascontiguousarray(candidates[:, : self.n_candidates])
        patches = [
            solver.covariance.patch(solver.points, queries, candidates.shape[1] + 1)
            for _ in range(3 if self.method == "mspe" else 1)
        ]
        if self.method == "mspe":
            first_target = np.ascontiguousarray(solver.values[:, 0])
            search: AlcSearch = MspeSearch(patches, solver.noise, first_target, self.n_neighbors)
        else:
            search = AlcSearch(patches[0], solver.noise, self.n_neighbors)
        out = np.empty((len(queries), self.n_neighbors), dtype=np.intp)
        search.run(candidates, _N_SEEDS, out)
        return out


def eligible_designs(
    method: str,
    n_neighbors: int | None,
    n_candidates: int | None,
    n_sites: int,
    refits: bool,
    n_groups: int,
    suits_tiles: bool,
) -> list[Design]:
    """Return one design, or for "auto" two to validate. The first is the safe choice."""
    suits_tiles &= not refits
    if method == "tiles" and not suits_tiles:
        raise ValueError(
            f'method="tiles" needs at most {MAX_TILED_DIMS} columns of numbers, and no local_fit. '
            'Use method="auto", or narrow spatial_features.'
        )
    limit = MAX_REFITTED_NEIGHBORS if refits else MAX_NEIGHBORS
    if n_neighbors and min(n_neighbors, n_sites) > limit:
        raise ValueError(
            f"n_neighbors={n_neighbors:,} is above the limit of {limit:,}. The cost of "
            "each prediction grows with its cube, and 50 to 200 are usually enough."
        )
    exact_limit = MAX_SITES_FOR_EXACT * min(1, (_MAX_EXACT_GROUPS / n_groups) ** 0.5)
    is_left_open = method == "auto" and n_neighbors is None and n_candidates is None
    if not refits and n_sites <= (exact_limit if is_left_open else n_neighbors or 0):
        return [Design("all", n_sites, n_sites)]
    if method == "tiles" or (is_left_open and suits_tiles):
        size = min(n_neighbors or DESIGN_SIZE, n_sites)
        return [Design("tiles", size, size)]

    size = n_neighbors or min(
        _GREEDY_NEIGHBORS if refits else _NEAREST_NEIGHBORS, n_candidates or n_sites
    )
    nearest = Design("nn", min(size, n_sites), min(size, n_sites))
    if method == "nn":
        return [nearest]

    size = min(n_neighbors or _GREEDY_NEIGHBORS, n_candidates or n_sites, n_sites)
    pool = min(n_candidates or max(_LEAST_CANDIDATES, _CANDIDATES_PER_NEIGHBOR * size), n_sites)
    if size * pool > MAX_SEARCH_SIZE:
        if method == "auto" and n_candidates is None:
            return [nearest]
        raise ValueError(
            f"n_neighbors times n_candidates is {size * pool:,}, above the limit of "
            f'{MAX_SEARCH_SIZE:,}. Lower one of them, or use method="nn".'
        )
    if method == "auto":
        return [nearest, Design("alc", size, pool)]
    return [Design(method, size, pool)]
