"""How many levels and features a fit gets."""

import math

import numpy as np

from sklgp._core.typing import Floats, Indices
from sklgp._data.frame import Frame
from sklgp._utils.validation import check_output_size

from .basis import Basis
from .sums import Energies

# The finest cells are then a millionth of the box.
MAX_LEVELS = 20
# These limits refuse, with a reason, what would otherwise exhaust time or memory.
MAX_SHIFTS = 100
_MAX_COLUMNS = 1000
_MAX_CANDIDATES = 2 * 10**6
# Without a detail, the features must resolve all that they can. Faint ones stop here too.
MOST_BY_DEFAULT = 1200
# Kriging does better than further features would, which overshoot into gaps. Three axes, or a
# sum over columns, have more features at the box's edges.
_KRIGED_INDUCING_IN_PLANE = 400
_KRIGED_INDUCING_ABOVE = 800
# A feature is faint if it takes so many rows to equal the noise. It is worth keeping if all its
# rows together say this much of what its prior does.
_ROWS_FOR_FAINT = 100
_LEAST_INFORMATION = 1.0
# Features overhang the box, so even a few sites meet dozens of them.
_SPARE_INDUCING = 60
# Cells that are smaller than the sites' spacing could only fit the noise.
_CELLS_PER_SITE = 0.7
# Finer features would hardly ever be kept, and only slow the bound.
_CANDIDATES_PER_INDUCING = 50
# In three columns the coarsest level alone can exceed that, so this multiple of it is allowed too.
_CANDIDATES_PER_COARSEST = 4
# In a sum over the columns, each one gets at most 256 cells.
_MAX_ADDITIVE_LEVELS = 8


def default_inducing(frame: Frame, n_sites: int, kriges_detail: bool) -> int:
    """Return the number of features to keep. More than one per site adds little."""
    if not kriges_detail:
        most = MOST_BY_DEFAULT
    elif len(frame.sides) <= 2:
        most = _KRIGED_INDUCING_IN_PLANE
    else:
        most = _KRIGED_INDUCING_ABOVE
    return min(most, n_sites + _SPARE_INDUCING)


def faint_features(variances: Floats, energies: Energies, kept: Indices) -> Indices:
    """Return further features that stand out from the noise, but only over very many rows.

    The detail's neighbours are too few to see those, so only the wavelets can.
    """
    information = variances * energies.weighted
    # The precision of the rows that a feature meets, on average, is the ratio of its energies.
    is_faint = information * _ROWS_FOR_FAINT < energies.plain
    information = information * is_faint
    information[kept] = 0
    rounded = np.round(np.log(information + 1e-300), 2)
    best_first = np.argsort(-rounded, kind="stable")[: max(MOST_BY_DEFAULT - len(kept), 0)]
    return best_first[rounded[best_first] > np.log(_LEAST_INFORMATION)]


def _n_candidates(taps: Floats, frame: Frame, n_levels: int) -> float:
    """Return the most features that any shift has."""
    cells = np.multiply.outer(2.0 ** np.arange(1, n_levels + 1), frame.extents)
    return frame.n_terms * np.prod(2 * (np.ceil(cells) + len(taps) - 1), axis=1).sum()


def default_levels(taps: Floats, frame: Frame, n_sites: int, n_inducing: int) -> int:
    """Return the number of levels whose finest cells hold a few sites each."""
    most_levels = _MAX_ADDITIVE_LEVELS if frame.is_additive else MAX_LEVELS
    most_candidates = max(
        _CANDIDATES_PER_INDUCING * n_inducing,
        _CANDIDATES_PER_COARSEST * _n_candidates(taps, frame, 1),
    )
    for n_levels in range(2, most_levels + 1):
        n_cells = frame.n_terms * np.maximum(2**n_levels * frame.extents, 1).prod()
        is_too_fine = n_cells > _CELLS_PER_SITE * n_sites
        if is_too_fine or _n_candidates(taps, frame, n_levels) > most_candidates:
            return n_levels - 1
    return most_levels


def check_memory(bases: list[Basis], n_coefficients: int) -> None:
    """Refuse an ensemble whose matrices and variances would not fit."""
    check_output_size(
        f"n_shifts={len(bases)} grids with {n_coefficients:,} coefficients each",
        sum(4 * min(n_coefficients, basis.size) ** 2 + 12 * basis.size for basis in bases),
        "Lower n_shifts, n_inducing or n_levels.",
    )


def _even_lattice(n_parts: int, n_axes: int) -> Indices:
    """Return the multiples of (1, g, g^2), for the g that keeps them furthest apart on a torus.

    Halving the cells doubles the shifts, which maps such a lattice onto itself.
    """

    def least_gap(orders: Indices) -> int:
        return int(
            (np.minimum(orders, n_parts - orders)[1:] ** 2).sum(axis=1).min(initial=n_parts**2)
        )

    steps = [g ** np.arange(n_axes) for g in range(1, n_parts + 1) if math.gcd(g, n_parts) == 1]
    return max((np.outer(np.arange(n_parts), step) % n_parts for step in steps), key=least_gap)


def shifted_bases(
    taps: Floats, frame: Frame, n_levels: int, n_shifts: int, rng: np.random.Generator
) -> list[Basis]:
    """Return grids whose origins are spread evenly over the coarsest cell."""
    if frame.n_terms > _MAX_COLUMNS:
        raise ValueError(
            f"X has {frame.n_terms:,} spatial columns, and the limit is {_MAX_COLUMNS:,}. "
            "Narrow spatial_features."
        )
    n_candidates = _n_candidates(taps, frame, n_levels)
    if n_candidates > _MAX_CANDIDATES:
        raise ValueError(
            f"{n_levels} levels of this wavelet have {n_candidates:,.0f} features, and the limit "
            f"is {_MAX_CANDIDATES:,}. Lower n_levels, or choose a shorter wavelet."
        )
    n_axes = len(frame.extents)
    # With an odd number of parts, the grids differ at every level.
    n_parts = n_shifts if n_shifts % 2 else n_shifts + 1
    orders = _even_lattice(n_parts, n_axes)[:n_shifts]
    shifts = (rng.random(n_axes) + orders / n_parts) % 1
    return [Basis(taps, frame.extents, frame.n_terms, n_levels, shift) for shift in shifts]
