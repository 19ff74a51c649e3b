"""WaveletSVGPRegressor and the Gibbs kernel: accuracy, speed beside GPBoost, and scale."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from common import Split, in_new_process, main, peak_megabytes, read_map, timed
from sklgp import LocalApproxGPRegressor, WaveletSVGPRegressor, metrics
from sklgp.kernels import Gibbs

N_RUNS = 5


def read_rain(folder: Path, name: str, split: str, n_rows: int | None = None) -> Split:
    """Read the first rows of a precipitation file, and split them."""
    frame = pd.read_csv(folder / f"{name}.csv.gz", nrows=n_rows)
    X, y = frame[["lon", "lat"]].to_numpy(), frame.y.to_numpy(float)
    test = frame[f"test_{split}"] == 1
    return Split(X[~test], y[~test], X[test], y[test])


def accuracy(y: np.ndarray, mean: np.ndarray, std: np.ndarray) -> dict[str, float]:
    """Return the figures that these tables show."""
    return {
        "RMSE": np.sqrt(np.mean((y - mean) ** 2)),
        "NLPD": metrics.negative_log_predictive_density(y, mean, std),
        "coverage": metrics.interval_coverage(y, mean, std),
    }


def run(model: Any, data: Split) -> dict[str, float]:
    """Fit, and predict with std."""
    with warnings.catch_warnings():
        # The normals have no noise, so a WhiteKernel ends on its lower bound.
        warnings.simplefilter("ignore", ConvergenceWarning)
        fit, _ = timed(model.fit, data.X, data.y)
    predict, (mean, std) = timed(model.predict, data.X_test, return_std=True)
    return {**accuracy(data.y_test, mean, std), "fit s": fit, "total s": fit + predict}


def stationary(nu: float, n_columns: int, **options: Any) -> LocalApproxGPRegressor:
    """Return a stationary GP. A given kernel gets no correction of its variance."""
    kernel = 1.0 * Matern(np.ones(n_columns), nu=nu) + WhiteKernel(0.01)
    return LocalApproxGPRegressor(kernel, **options)


def over_runs(make: Callable[..., Any], data: Split) -> dict[str, str]:
    """Return the mean and standard error over seeds."""
    runs = pd.DataFrame([run(make(random_state=seed), data) for seed in range(N_RUNS)])
    names = ("RMSE", "NLPD", "coverage")
    return {name: f"{runs[name].mean():.3f} +- {runs[name].sem():.3f}" for name in names}


def published_table(folder: Path) -> pd.DataFrame:
    """Compare four models on the first 20,000 precipitation normals."""
    models = {
        "stationary": partial(stationary, 0.5, 2),
        "Gibbs": partial(LocalApproxGPRegressor, Gibbs() + WhiteKernel()),
        "Haar": partial(WaveletSVGPRegressor, wavelet="haar"),
        "db4": WaveletSVGPRegressor,
    }
    tables = {}
    for split in ("uniform", "patch"):
        data = read_rain(folder, "us_precipitation", split, 20000)
        tables[split] = pd.DataFrame({name: over_runs(models[name], data) for name in models}).T
    return pd.concat(tables, axis=1)


def other_splits(folder: Path) -> pd.DataFrame:
    """Run the defaults on a second patch, and on noisy rain gauges."""
    cases = {
        "patch2": read_rain(folder, "us_precipitation", "patch2", 20000),
        "gauges": read_rain(folder, "us_gauges", "uniform"),
    }
    return pd.DataFrame({name: over_runs(WaveletSVGPRegressor, cases[name]) for name in cases}).T


def doppler(rng: np.random.Generator) -> Split:
    """Return 1,000 and 2,000 rows of a wave whose frequency rises toward zero."""
    x = rng.random(3000)
    y = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05)) + rng.normal(0, 0.05, len(x))
    return Split(x[:1000, None], y[:1000], x[1000:, None], y[1000:])


def storm(rng: np.random.Generator) -> Split:
    """Return 5,000 and 2,000 rows of a smooth field in a cube, with ripples in one region."""
    X = rng.random((7000, 3))
    ripples = np.cos(X @ rng.normal(0, 14, (3, 60)) + rng.uniform(0, 2 * np.pi, 60)).sum(axis=1)
    envelope = np.exp(-((X - 0.3) ** 2).sum(axis=1) / 0.08) / np.sqrt(30)
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + envelope * ripples + rng.normal(0, 0.03, len(X))
    return Split(X[:5000], y[:5000], X[5000:], y[5000:])


def other_dimensions(_: Path) -> pd.DataFrame:
    """Compare with stationary GPs in one dimension and in three."""
    rows = {}
    for make_data in (doppler, storm):
        data = make_data(np.random.default_rng(1))
        models = {f"Matern {nu}": stationary(nu, data.X.shape[1]) for nu in (0.5, 1.5, 2.5)}
        models |= {"Gibbs": LocalApproxGPRegressor(Gibbs() + WhiteKernel())}
        models |= {"db4": WaveletSVGPRegressor()}
        rows |= {(make_data.__name__, name): run(model, data) for name, model in models.items()}
    return pd.DataFrame(rows).T[["RMSE", "NLPD", "coverage"]]


def beside_gpboost(n_rows: int, folder: Path) -> pd.DataFrame:
    """Fit and predict the uniform split, GPBoost by its stationary Vecchia approximation."""
    import gpboost

    data = read_rain(folder, "us_precipitation", "uniform", n_rows)

    def fit_and_predict() -> dict[str, np.ndarray]:
        options = {"gp_approx": "vecchia", "num_neighbors": 20, "num_parallel_threads": 1}
        peer = gpboost.GPModel(gp_coords=data.X, cov_function="exponential", **options)
        peer.fit(y=data.y, X=np.ones((len(data.X), 1)))
        intercept = np.ones((len(data.X_test), 1))
        return peer.predict(gp_coords_pred=data.X_test, X_pred=intercept, predict_var=True)

    seconds, result = timed(fit_and_predict)
    rows = {
        "GPBoost": accuracy(data.y_test, result["mu"], np.sqrt(result["var"])),
        "db4": run(WaveletSVGPRegressor(), data),
        "Gibbs": run(LocalApproxGPRegressor(Gibbs() + WhiteKernel()), data),
    }
    rows["GPBoost"]["total s"] = seconds
    table = pd.DataFrame(rows).T
    return table.assign(speedup=seconds / table["total s"])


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


def run_relief(folder: Path, step: int) -> dict[str, float]:
    """Fit and predict every step-th row of the world's relief."""
    data = Split(*(part[::step] for part in read_map(folder, "world_relief")))
    figures = {"rows": len(data.X), **run(WaveletSVGPRegressor(), data)}
    return figures | {"peak MB": peak_megabytes(), "bound ms": 1e3 * time_the_bound(data)}


def scale(folder: Path) -> pd.DataFrame:
    """Compare a million rows with a tenth of them."""
    runs = {"tenth": 10, "whole": 1}
    table = pd.DataFrame({name: in_new_process(run_relief, folder, runs[name]) for name in runs}).T
    return table.assign(ratio=table["bound ms"] / table["bound ms"].iloc[0])


if __name__ == "__main__":
    main(
        __doc__,
        {
            "table": published_table,
            "splits": other_splits,
            "dimensions": other_dimensions,
            "gpboost20k": partial(beside_gpboost, 20000),
            "gpboost100k": partial(beside_gpboost, 100000),
            "scale": scale,
        },
    )
