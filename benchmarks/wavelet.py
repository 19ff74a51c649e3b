"""Wavelets and the Gibbs kernel."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import peers
import problems
from measure import Row, comparison, evaluate, in_new_process, peak_megabytes, table, timed
from problems import Split, read_map
from sklgp import FourierSVGPRegressor, LocalApproxGPRegressor, WaveletSVGPRegressor
from sklgp.kernels import Gibbs

LocalGibbs = partial(LocalApproxGPRegressor, Gibbs() + WhiteKernel())


def stationary(nu: float, n_columns: int, **options: Any) -> LocalApproxGPRegressor:
    """Return a stationary GP. A given kernel gets no correction of its variance."""
    kernel = 1.0 * Matern(np.ones(n_columns), nu=nu) + WhiteKernel(0.01)
    return LocalApproxGPRegressor(kernel, **options)


def over_seeds(make: Callable[..., Any], data: Split) -> Row:
    """Return the mean and standard error of five seeds."""
    runs = pd.DataFrame([evaluate(make(random_state=seed), data) for seed in range(5)])
    return {
        name: f"{runs[name].mean():.{digits}f} ± {runs[name].sem():.{digits}f}"
        for name, digits in {"RMSE": 2, "NLPD": 3}.items()
    } | {"Coverage": runs.Coverage.mean()}


def precipitation(folder: Path) -> pd.DataFrame:
    """Precipitation.

    The first 20,000 rows of ``us_precipitation``, in mm, with test rows that are spread uniformly
    or fill a patch. Entries are the mean and standard error of five seeds. "stationary" is
    ``LocalApproxGPRegressor`` with a given exponential kernel, and "Gibbs" is the same estimator
    with ``Gibbs() + WhiteKernel()``. "Fourier" is held to 2,000 features. By default it would hand
    so rough a field over to kriging.
    """
    models = {
        "stationary": partial(stationary, 0.5, 2),
        "Gibbs": LocalGibbs,
        "Fourier": partial(FourierSVGPRegressor, n_inducing=2000),
        "Haar": partial(WaveletSVGPRegressor, wavelet="haar"),
        "db4": WaveletSVGPRegressor,
    }
    rows = []
    for split in ("uniform", "patch"):
        data = read_map(folder, "us_precipitation", test=f"test_{split}", n_rows=20000)
        rows += comparison(split, {name: over_seeds(models[name], data) for name in models}, {})
    return pd.DataFrame(rows)


def splits(folder: Path) -> pd.DataFrame:
    """Other splits.

    The defaults in the same way, on a second patch and on noisy rain gauges.
    """
    cases = {
        "second patch": read_map(folder, "us_precipitation", test="test_patch2", n_rows=20000),
        "us_gauges, uniform": read_map(folder, "us_gauges", test="test_uniform"),
    }
    return pd.DataFrame(
        {"Data": name, **over_seeds(WaveletSVGPRegressor, data)} for name, data in cases.items()
    )


def doppler(rng: np.random.Generator) -> Split:
    """Return a wave whose frequency rises toward zero."""
    x = rng.random(3000)
    y = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05)) + rng.normal(0, 0.05, len(x))
    return problems.head(x[:, None], y, 1000)


def ripples(rng: np.random.Generator) -> Split:
    """Return a smooth field in a cube, with ripples in one region."""
    X = rng.random((7000, 3))
    waves = np.cos(X @ rng.normal(0, 14, (3, 60)) + rng.uniform(0, 2 * np.pi, 60)).sum(axis=1)
    envelope = np.exp(-((X - 0.3) ** 2).sum(axis=1) / 0.08) / np.sqrt(30)
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + envelope * waves + rng.normal(0, 0.03, len(X))
    return problems.head(X, y, 5000)


def dimensions(_: Path) -> pd.DataFrame:
    """One dimension and three.

    1,000 rows of the Doppler wave, and 5,000 of a cube with ripples in one region. "stationary" is
    the one of three Matern kernels with the best NLPD.
    """
    rows = []
    for make_data in (doppler, ripples):
        data = make_data(np.random.default_rng(1))
        runs = [evaluate(stationary(nu, data.X.shape[1]), data) for nu in (0.5, 1.5, 2.5)]
        models = {
            "stationary": min(runs, key=lambda run: run["NLPD"]),
            "Gibbs": evaluate(LocalGibbs(), data),
            "db4": evaluate(WaveletSVGPRegressor(), data),
        }
        rows += comparison(make_data.__name__, models, {})
    return table(rows, "Data", "Model", "RMSE", "NLPD", "Coverage")


def gpboost(folder: Path) -> pd.DataFrame:
    """Beside a stationary peer.

    The uniform split of ``us_precipitation``.
    """
    rows = []
    for n_rows in (20000, 100000):
        data = read_map(folder, "us_precipitation", test="test_uniform", n_rows=n_rows)
        ours = {
            "db4": evaluate(WaveletSVGPRegressor(), data),
            "Gibbs": evaluate(LocalGibbs(), data),
        }
        rows += comparison(f"{n_rows:,} rows", ours, peers.gpboost(data))
    return table(rows, "Data", "Model", "RMSE", "NLPD", "Seconds", "Speedup")


def time_the_bound(data: Split) -> float:
    """Return the median seconds of the bound and its gradient, in the search on all the rows."""
    medians = []

    def stopwatch(objective: Any, start: np.ndarray, bounds: np.ndarray) -> tuple:
        # The wavelets' variances have many parameters, and the detail's kernel few.
        if len(start) > 20:
            steps = np.random.default_rng(0).normal(0, 0.01, (101, len(start)))
            medians.append(np.median([timed(objective, start + step)[0] for step in steps]))
        return start, objective(start, eval_gradient=False)

    WaveletSVGPRegressor(n_shifts=1, optimizer=stopwatch).fit(data.X, data.y)
    return medians[-1]


def run_relief(folder: Path, n_rows: int) -> Row:
    """Fit and predict part of the world's relief."""
    data = problems.relief(folder, n_rows)
    figures = evaluate(WaveletSVGPRegressor(), data) | {"Peak MB": peak_megabytes()}
    return {"Rows": n_rows, **figures, "One bound, ms": 1e3 * time_the_bound(data)}


def scale(folder: Path) -> pd.DataFrame:
    """A million rows.

    ``world_relief``, and a tenth of it. The bound's time is the median of 101 evaluations with its
    gradient.
    """
    rows = [in_new_process(run_relief, folder, n_rows) for n_rows in (10**5, 10**6)]
    return table(rows, "Rows", "RMSE", "Coverage", "Seconds", "Peak MB", "One bound, ms")


CASES = [precipitation, splits, dimensions, gpboost, scale]
