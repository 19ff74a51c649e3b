"""How many levels and features a fit gets."""

import numpy as np

from sklgp._core.typing import Floats
from sklgp._utils.validation import check_output_size

from .basis import Basis
from .frame import Frame

# One evaluation of the bound then takes about a second.
MAX_INDUCING = 4000
MAX_LEVELS = 20
MAX_SHIFTS = 100
_MAX_COLUMNS = 1000
_MAX_CANDIDATES = 2 * 10**6
_WHITE_INDUCING = 1200
# Kriging does better than further features would, which overshoot into gaps. Three axes, or a
# sum over columns, have more features at the box's edges.
_KRIGED_INDUCING = (400, 800)
_CELLS_PER_SITE = 0.7
# Finer features would hardly ever be kept, and only slow the bound.
_CANDIDATES_PER_INDUCING = 50
_MAX_CELLS_PER_COLUMN = (2**20, 256)


def default_inducing(frame: Frame, n_sites: int, kriges_detail: bool) -> int:
    """Return the number of features to keep. More than one per site adds little."""
    most = _KRIGED_INDUCING[len(frame.sides) > 2] if kriges_detail else _WHITE_INDUCING
    return min(most, n_sites + 60)


def _n_candidates(taps: Floats, frame: Frame, n_levels: int) -> float:
    """Return the most features that any shift has."""
    cells = np.multiply.outer(2.0 ** np.arange(1, n_levels + 1), frame.extents)
    return frame.n_terms * np.prod(2 * (np.ceil(cells) + len(taps) - 1), axis=1).sum()


def default_levels(taps: Floats, frame: Frame, n_sites: int, n_inducing: int) -> int:
    """Return the number of levels whose finest cells hold a few sites each."""
    budget = _CANDIDATES_PER_INDUCING * n_inducing
    n_levels = 1
    while True:
        across = 2 ** (n_levels + 1)
        n_cells = frame.n_terms * np.maximum(across * frame.extents, 1).prod()
        if (
            n_cells > _CELLS_PER_SITE * n_sites
            or across > _MAX_CELLS_PER_COLUMN[frame.n_terms > 1]
            or _n_candidates(taps, frame, n_levels + 1)
            > max(budget, 4 * _n_candidates(taps, frame, 1))
        ):
            return n_levels
        n_levels += 1


def check_memory(bases: list[Basis], n_coefficients: int) -> None:
    """Refuse an ensemble whose matrices and variances would not fit."""
    check_output_size(
        f"n_shifts={len(bases)} grids with {n_coefficients:,} coefficients each",
        sum(4 * min(n_coefficients, basis.size) ** 2 + 12 * basis.size for basis in bases),
        "Lower n_shifts, n_inducing or n_levels.",
    )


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
    # With an odd number of parts, the grids differ at every level.
    n_axes = len(frame.extents)
    n_parts = n_shifts | 1
    orders = np.column_stack([rng.permutation(n_parts)[:n_shifts] for _ in range(n_axes)])
    shifts = (rng.random(n_axes) + orders / n_parts) % 1
    return [Basis(taps, frame.extents, frame.n_terms, n_levels, shift) for shift in shifts]
