"""Turn a fitted posterior into the record that is saved. `conditioning` does the reverse."""

import numpy as np

from sklgp._core.lattice import Lattice
from sklgp._core.typing import Floats

from .detail import Detail
from .grid import GridPosterior
from .learned import Learned, LearnedDetail, LearnedGrid, SolvedGrid
from .posterior import WaveletPosterior
from .rows import RowNoise, WaveletRows


def _is_saved_solved(grids: list[GridPosterior], rows: WaveletRows) -> bool:
    """Say whether the solution is saved, which spares a pass over the rows on loading."""
    # A model that has dropped its wavelets has no theta, and next to no solution.
    if not len(grids[0].kept):
        return True
    solution_size = sum(grid.root.size / 2 + np.count_nonzero(grid.variances) for grid in grids)
    return bool(solution_size < rows.table.points.size)


def _solved_detail(detail: Detail) -> LearnedDetail:
    solver = detail.solver
    return detail.learned._replace(solved=np.array([solver.values[:, 0], solver.noise]))


def to_learned(
    posterior: WaveletPosterior,
    rows: WaveletRows,
    thetas: list[Floats],
    amplitude: Lattice,
    row_noise: RowNoise,
) -> Learned:
    """Return the record, given each grid's theta, its lattice, and the noise in the bound."""
    grids = posterior.grids
    if _is_saved_solved(grids, rows):
        learned_grids = [
            LearnedGrid(grid.basis.shift, grid.kept, theta=None, solved=SolvedGrid.of(grid))
            for grid in grids
        ]
        detail = _solved_detail(posterior.detail) if posterior.detail else None
    else:
        learned_grids = [
            LearnedGrid(grid.basis.shift, grid.kept, theta=theta, solved=None)
            for grid, theta in zip(grids, thetas, strict=True)
        ]
        detail = posterior.detail.learned if posterior.detail else None
    return Learned(
        frame=posterior.frame,
        basis=posterior.basis,
        unit=posterior.unit,
        taps=grids[0].basis.taps,
        n_levels=grids[0].basis.n_levels,
        grids=learned_grids,
        amplitude=amplitude,
        row_noise=row_noise,
        noise=posterior.noise,
        detail=detail,
        error_bars=posterior.error_bars,
    )
