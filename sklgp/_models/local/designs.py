"""From `method`, `n_neighbors` and `n_candidates` to the designs worth trying."""

from sklgp._core.typing import Floats

from .member import Design

MAX_NEIGHBORS = 3000
MAX_REFITTED_NEIGHBORS = 500
MAX_SEARCH_SIZE = 10**7
# Up to here the exact GP predicts as fast as a local one.
_MAX_SITES_FOR_EXACT = 2000
_GREEDY_NEIGHBORS = 50
_NEAREST_NEIGHBORS = 150


def eligible_designs(
    method: str,
    n_neighbors: int | None,
    n_candidates: int | None,
    points: Floats,
    refits: bool,
    n_fields: int,
) -> list[Design]:
    """Return one design, or for "auto" two to validate. The first is the safe choice."""
    n_sites = len(points)
    limit = MAX_REFITTED_NEIGHBORS if refits else MAX_NEIGHBORS
    if n_neighbors and min(n_neighbors, n_sites) > limit:
        raise ValueError(
            f"n_neighbors={n_neighbors:,} is above the limit of {limit:,}. The cost of "
            "each prediction grows with its cube, and 50 to 200 are usually enough."
        )
    # Every field keeps factors of its own.
    exact_limit = _MAX_SITES_FOR_EXACT * min(1, (10 / n_fields) ** 0.5)
    is_left_open = method == "auto" and n_neighbors is None and n_candidates is None
    if not refits and n_sites <= (exact_limit if is_left_open else n_neighbors or 0):
        return [Design("all", n_sites, n_sites)]

    size = n_neighbors or min(
        _GREEDY_NEIGHBORS if refits else _NEAREST_NEIGHBORS, n_candidates or n_sites
    )
    nearest = Design("nn", min(size, n_sites), min(size, n_sites))
    if method == "nn":
        return [nearest]

    size = min(n_neighbors or _GREEDY_NEIGHBORS, n_candidates or n_sites, n_sites)
    pool = min(n_candidates or max(256, 5 * size), n_sites)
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
