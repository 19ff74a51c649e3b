"""What a fit learns about one target, which is all that a pickle holds of it."""

from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from sklgp._core.lattice import Lattice
from sklgp._core.typing import Floats, Indices
from sklgp._data.frame import Frame
from sklgp._data.trend_basis import TrendBasis
from sklgp._fitting.noise_field import NoiseField
from sklgp._fitting.plain_kriging import LearnedStationary

from .basis import Basis
from .grid import GridPosterior
from .rows import RowNoise


class SolvedGrid(NamedTuple):
    """A grid's posterior, with its root's upper triangle row by row. No `variances` means zeros."""

    variances: Floats | None
    mean: Floats
    triangle: Floats

    @classmethod
    def of(cls, grid: GridPosterior) -> "SolvedGrid":
        variances = grid.variances if grid.variances.any() else None
        return cls(variances, grid.mean, grid.root[np.triu_indices(len(grid.root))])

    def posterior(self, basis: Basis, kept: Indices) -> GridPosterior:
        root = np.zeros((len(self.mean), len(self.mean)))
        root[np.triu_indices(len(root))] = self.triangle
        variances = np.zeros(basis.size) if self.variances is None else self.variances
        return GridPosterior(basis, variances, kept, self.mean, root)


class LearnedGrid(NamedTuple):
    """A grid's shift and kept features, and either its prior's `theta` or its posterior."""

    shift: Floats
    kept: Indices
    theta: Floats | None
    solved: SolvedGrid | None


class LearnedDetail(NamedTuple):
    """The detail's kernel, and the part of the noise field that does not scale it.

    `solved` holds each site's standardised residual and its noise, in two rows. If it
    `is_one_model` with the features, their coefficients are fitted under its covariance.
    """

    kernel: Kernel
    nugget: float
    n_neighbors: int
    is_tiled: bool = False
    solved: Floats | None = None
    is_one_model: bool = False


class ErrorBars(NamedTuple):
    """Corrections to the variance.

    `inflation` holds among the data: for the detail and the noise, or else for the wavelets and
    the noise. Far from the data the variance rises to `far_variance`. The detail sees the noise
    averaged over a site's `n_repeats` rows. A share of the noise is the function's own `roughness`:
    all of it, if the user has stated the true noise.
    """

    inflation: float = 1.0
    far_variance: float = 0.0
    n_repeats: float = 1.0
    roughness: float = 0.0


class Learned(NamedTuple):
    """The model of the target in multiples of `unit`.

    Where the solution is smaller than the rows, or the wavelets were dropped, the grids and the
    detail are saved `solved`. Then `amplitude`, the lattice of theta's field, and `row_noise` are
    not needed.
    """

    frame: Frame
    basis: TrendBasis
    unit: float
    taps: Floats
    n_levels: int
    grids: list[LearnedGrid]
    amplitude: Lattice | None
    row_noise: RowNoise | None
    noise: NoiseField
    detail: LearnedDetail | None
    error_bars: ErrorBars
    stationary: LearnedStationary | None = None
