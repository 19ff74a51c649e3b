"""The native loops."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from measure import typical_seconds
from sklgp import instruction_set
from sklgp._core.covariance import NativeCovariance
from sklgp._core.patch import correlate, matern_family
from sklgp._data.sites import Sites
from sklgp._solvers.blocks import Sampling, sampled_blocks
from sklgp._solvers.tiles import TileKriging
from sklgp._solvers.tiling import DESIGN_SIZE, Plan
from sklgp._solvers.vecchia import VecchiaLikelihood
from sklgp.kernels import RotatedMatern

# Additions and multiplications in a Matern 3/2 correlation, in a squared distance of two columns,
# and in what a pair adds to the gradient of a rotated kernel.
CORRELATION = 36
DISTANCE = 6
GRADIENT = 27


def peak_loop() -> tuple[Callable[[], object], float]:
    """Compile a loop of nothing but multiply-adds, and return it with its number of operations."""
    width = {"avx512": 64, "avx2": 32, "baseline": 16}[instruction_set()]
    rounds = 10**7
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        flags = [
            "-O3",
            "-march=native",
            "-ffp-contract=fast",
            f"-DWIDTH={width}",
            "-shared",
            "-fPIC",
        ]
        subprocess.run(
            ["cc", *flags, Path(__file__).with_name("peak.c"), "-o", library], check=True
        )
        loop = ctypes.CDLL(str(library)).multiply_add
    return partial(loop, ctypes.c_long(rounds), ctypes.c_double(0.5)), 2 * 12 * rounds * width / 8


def share_of_peak(_: Path) -> pd.DataFrame:
    """Share of the peak.

    The loops that a default fit and prediction spend most time in, for a Matern 3/2 kernel in two
    columns. Only useful additions and multiplications count: no padding, square roots or moves of
    data. The first row is the core's peak.
    """
    rng = np.random.default_rng(0)
    X, y, noise = rng.random((20000, 2)), rng.normal(size=(20000, 1)), np.full(20000, 0.01)
    solver = TileKriging(NativeCovariance.matern(1.5, np.full(2, 30.0)), X, y, noise, DESIGN_SIZE)
    kernel = RotatedMatern([0.03, 0.03], [0.0])
    blocks = sampled_blocks(X, solver.search, Sampling(4000, 20, 1, 1))
    loss = VecchiaLikelihood(Sites.of_rows(X, y, noise), blocks)(kernel)
    designs = solver.search.query(X[:200], DESIGN_SIZE)
    one_tile = Plan(designs[:1], np.array([0, len(X)]), np.arange(len(X)), np.ones(len(X)))
    matrix, squares, n = rng.random((2000, 2000)), rng.random(8000), DESIGN_SIZE
    pair = CORRELATION + DISTANCE
    loops = {
        "Multiply-adds alone": peak_loop(),
        "BLAS, a large product": (partial(np.matmul, matrix, matrix), 2 * 2000**3),
        "Correlations": (
            partial(correlate, matern_family(1.5), 0, squares, False),
            8000 * CORRELATION,
        ),
        "Likelihood terms, with gradient": (
            partial(loss, kernel.theta),
            len(blocks[1].rows) * (21 * 20 / 2 * (pair + GRADIENT) + 21**3 / 3 + 4 * 21**2),
        ),
        "Factorising a tile": (
            partial(solver.krige_tiles, X[:200], Plan.one_each(designs), False),
            200 * (n * n / 2 * pair + n**3 / 3 + 2 * n * n),
        ),
        "A tile's means": (
            partial(solver.krige_tiles, X, one_tile, False),
            len(X) * n * (pair + 2),
        ),
        "Its means and variances": (
            partial(solver.krige_tiles, X, one_tile, True),
            len(X) * n * (pair + 4 + n),
        ),
    }
    rates = np.array([count / typical_seconds(call, 15) / 1e9 for call, count in loops.values()])
    return pd.DataFrame({"Loop": list(loops), "GFLOP/s": rates, "Share": rates / rates[0]})


CASES = [share_of_peak]
