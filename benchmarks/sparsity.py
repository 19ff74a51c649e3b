"""Tapering and Fourier features."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu
from sklearn.gaussian_process.kernels import Matern

import problems
from measure import Row, comparison, evaluate, in_new_process, median, peak_megabytes, table, timed
from problems import Split
from sklgp import (
    FourierSVGPRegressor,
    LocalApproxGPRegressor,
    TaperedGPRegressor,
    WaveletSVGPRegressor,
)
from sklgp._covariance.kernel_forms import covariance_of_kernel
from sklgp._covariance.sparse_pairs import covariances_on
from sklgp._models.tapered.layout import TaperLayout
from sklgp._solvers.sparse_cholesky import SparsePlan
from sklgp.kernels import Taper


def run_factor(solver: str) -> Row:
    """Order and factorise the matrix, and find the likelihood of white noise under it."""
    rng = np.random.default_rng(0)
    X = rng.random((100_000, 2))
    y = rng.normal(size=(len(X), 1))
    kernel = Matern(0.05, nu=0.5)
    taper = Taper(np.sqrt(39 / (np.pi * len(X))))
    lower = TaperLayout.of(taper, 0, kernel, X).over(kernel, X).lower()
    lower.data *= covariances_on(lower, covariance_of_kernel(kernel, X), X)
    lower.data[lower.indptr[1:] - 1] += 0.1
    if solver == "sklgp":
        seconds, factor = timed(lambda: SparsePlan.of(lower, X).factorize(lower.data))
        megabytes = peak_megabytes()
        log_determinant = factor.log_determinant()
    else:
        matrix = (lower + sparse.triu(lower.T, 1)).tocsc()
        options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        seconds, factor = timed(splu, matrix, "MMD_AT_PLUS_A", **options)
        megabytes = peak_megabytes()
        log_determinant = np.log(factor.U.diagonal()).sum()
    loss = (log_determinant + (y * factor.solve(y)).sum() + len(y) * np.log(2 * np.pi)) / 2
    return {"Seconds": seconds, "Peak MB": megabytes, "Log likelihood": -loss}


def cholesky(_: Path) -> pd.DataFrame:
    """Sparse Cholesky.

    An exponential kernel times a Wendland taper, on 100,000 random sites with 40 neighbours each.
    The time includes the ordering, and is the median of three runs. SciPy's ``splu`` runs in its
    symmetric mode, without pivoting.
    """
    runs = {
        name: median(in_new_process(run_factor, name) for _ in range(3))
        for name in ("sklgp", "splu")
    }
    for run in runs.values():
        run["Log likelihood"] = f"{run['Log likelihood']:,.3f}"
    rows = comparison("", {"sklgp": runs.pop("sklgp")}, runs)
    return table(rows, "Model", "Log likelihood", "Seconds", "Peak MB", "Speedup")


def _measured(X: np.ndarray, field: np.ndarray, noise: np.ndarray, n_rows: int) -> Split:
    return problems.head(X, field + noise, n_rows)._replace(truth=field[n_rows:])


def _sum_of_waves(X: np.ndarray, frequencies: np.ndarray, phases: np.ndarray) -> np.ndarray:
    parts = np.array_split(X, 50)
    sums = np.concatenate([np.cos(part @ frequencies.T + phases).sum(axis=1) for part in parts])
    return np.sqrt(2 / len(phases)) * sums


def clustered_sites(seed: int = 0) -> Split:
    """Return a rough field, measured mostly in ten clusters and wanted everywhere."""
    rng = np.random.default_rng(seed)
    centers = 0.1 + 0.8 * rng.random((10, 2))
    near = centers[rng.integers(10, size=27000)] + 0.03 * rng.normal(size=(27000, 2))
    X = np.vstack([near, rng.random((6000, 2))])
    frequencies = rng.normal(size=(1000, 2)) / np.abs(rng.normal(size=(1000, 1))) / 0.1
    field = _sum_of_waves(X, frequencies, 2 * np.pi * rng.random(1000))
    return _measured(X, field, 0.1 * rng.normal(size=len(X)), 30000)


def noisy_rows(seed: int = 0) -> Split:
    """Return a smooth field under as much noise."""
    rng = np.random.default_rng(seed)
    frequencies = rng.normal(size=(200, 2)) / np.sqrt(rng.chisquare(5, (200, 1)) / 5) / 0.15
    phases = 2 * np.pi * rng.random(200)
    X = rng.random((205_000, 2))
    field = _sum_of_waves(X, frequencies, phases)
    return _measured(X, field, rng.normal(size=len(X)), 200_000)


def tapers(_: Path) -> pd.DataFrame:
    """Clustered sites.

    A field with an exponential covariance, at 27,000 sites in ten clusters and 3,000 between them.
    The test rows are uniform, and the RMSE is against the noise-free field.
    """
    data = clustered_sites()
    models = {
        "default taper": TaperedGPRegressor(),
        "no inducing points": TaperedGPRegressor(n_inducing=0),
        "warp": TaperedGPRegressor(taper="warp"),
        "fixed": TaperedGPRegressor(taper="fixed"),
        "local": LocalApproxGPRegressor(),
    }
    rows = [{"Model": name, **evaluate(model, data)} for name, model in models.items()]
    return table(rows, "Model", "RMSE", "NLPD", "Coverage", "Seconds")


def fourier(_: Path) -> pd.DataFrame:
    """Heavy noise.

    200,000 rows of a Matern 5/2 field, under noise of the same variance. The RMSE is against the
    noise-free field, and the time is the median of three runs.
    """
    data = noisy_rows()
    models = {
        "Fourier": FourierSVGPRegressor,
        "wavelet": WaveletSVGPRegressor,
        "local": LocalApproxGPRegressor,
    }
    rows = [
        {"Model": name, **median(evaluate(make(), data) for _ in range(3))}
        for name, make in models.items()
    ]
    return table(rows, "Model", "RMSE", "NLPD", "Coverage", "Seconds")


CASES = [cholesky, tapers, fourier]
