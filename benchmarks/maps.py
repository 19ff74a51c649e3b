"""Maps."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import peers
import problems
from measure import Row, comparison, evaluate, median, table, timed, typical_seconds
from problems import Split
from sklgp import LocalApproxGPRegressor

COLUMNS = ("Data", "Model", "RMSE", "CRPS", "Coverage", "Seconds", "Speedup")
MIRRORS = {
    "as published": [False, False],
    "east to west": [True, False],
    "north to south": [False, True],
    "both": [True, True],
}


def over_seeds(data: Split) -> dict[str, Row]:
    """Return the medians of three seeds."""
    runs = (evaluate(LocalApproxGPRegressor(random_state=seed), data) for seed in range(3))
    return {"sklgp": median(runs)}


def satellite(folder: Path) -> pd.DataFrame:
    """Cloud gaps.

    From 105,569 pixels, predict 42,740 that are hidden by cloud. Our figures are medians of three
    seeds. This case needs no data folder: it downloads its file.
    """
    data = problems.satellite(folder)
    theirs = peers.muygpys(data) | peers.gpboost(data)
    return table(comparison("satellite_temps", over_seeds(data), theirs), *COLUMNS)


def mirrored(data: Split) -> Iterator[tuple[str, Split]]:
    """Yield the pixels under each mirror image of the clouds."""
    X, y = np.vstack([data.X, data.X_test]), np.append(data.y, data.y_test)
    for name, is_flipped in MIRRORS.items():
        images = np.where(is_flipped, X.min(axis=0) + X.max(axis=0) - X, X)
        is_test = KDTree(X).query(images)[1] >= len(data.X)
        yield name, Split(X[~is_test], y[~is_test], X[is_test], y[is_test])


def masks(folder: Path) -> pd.DataFrame:
    """Other clouds.

    One wide gap decides the published figure, so the clouds are also mirrored. Medians of three
    seeds.
    """
    splits = mirrored(problems.satellite(folder))
    rows = [{"Clouds": name, **over_seeds(data)["sklgp"]} for name, data in splits]
    rows.append({"Clouds": "mean", **pd.DataFrame(rows).mean(numeric_only=True)})
    return table(rows, "Clouds", "RMSE", "CRPS", "Coverage", "Seconds")


def largest_steps(model: LocalApproxGPRegressor, data: Split) -> np.ndarray:
    """Return those of the mean and the std, along two lines that cross in the widest gap."""
    search = KDTree(data.X)
    gaps = search.query(data.X_test)[0]
    middle = data.X_test[gaps.argmax()]
    pixel = np.median(search.query(data.X[:1000], 2)[0][:, 1])
    offsets = np.arange(-gaps.max(), gaps.max(), pixel / 100)[:, None]
    lines = [model.predict(middle + offsets * axis, return_std=True) for axis in np.eye(2)]
    return np.abs(np.diff(lines)).max(axis=(0, 2))


def million_pixels(folder: Path) -> pd.DataFrame:
    """A map of a million pixels.

    Seconds to predict a grid of 1,000 by 1,000 from the fit to the cloudy pixels, with std and
    without. Times for tiles are medians of five. The steps are the largest between points a
    hundredth of a pixel apart, on two lines across the widest gap.
    """
    data = problems.satellite(folder)
    axes = np.linspace(data.X.min(axis=0), data.X.max(axis=0), 1000).T
    grid = np.stack(np.meshgrid(*axes), axis=2).reshape(-1, 2)
    rows = []
    for method, n_jobs, n_runs in (("alc", 1, 1), ("tiles", 1, 5), ("tiles", 2, 5)):
        model = LocalApproxGPRegressor(method=method, n_jobs=n_jobs).fit(data.X, data.y)
        calls = (partial(model.predict, grid, return_std=flag) for flag in (True, False))
        with_std, means = (typical_seconds(call, n_runs) for call in calls)
        times = {"With std": with_std, "Means": means}
        steps = dict(zip(("Step in mean", "In std"), largest_steps(model, data), strict=True))
        rows.append({"Method": method, "Threads": n_jobs, **times, **steps})
    return pd.DataFrame(rows)


def heavy_noise(_: Path) -> pd.DataFrame:
    """Heavy noise.

    A Matern 5/2 field of variance 1 under noise of variance 1. Figures are means over five fields,
    and the coverage is of the function.
    """
    rows = []
    for n_rows in (20_000, 200_000, 2_000_000):
        runs = []
        for seed in range(5):
            rng = np.random.default_rng(seed)
            waves = rng.normal(size=(200, 2)) / np.sqrt(rng.chisquare(5, (200, 1)) / 5) / 0.15
            phases = 2 * np.pi * rng.random(200)
            X = rng.random((n_rows + 5000, 2))
            parts = np.array_split(X, len(X) // 5000)
            f = np.concatenate(
                [0.1 * np.cos(part @ waves.T + phases).sum(axis=1) for part in parts]
            )
            y = f[:n_rows] + rng.normal(size=n_rows)
            fit, model = timed(LocalApproxGPRegressor().fit, X[:n_rows], y)
            predict, (mean, std) = timed(model.predict, X[n_rows:], True, include_noise=False)
            errors = mean - f[n_rows:]
            runs.append(
                [np.sqrt(np.mean(errors**2)), np.mean(np.abs(errors) < 1.96 * std), fit + predict]
            )
        figures = zip(("RMSE", "Coverage", "Seconds"), np.mean(runs, axis=0), strict=True)
        rows.append({"Rows": n_rows, **dict(figures)})
    return pd.DataFrame(rows)


CASES = [satellite, masks, million_pixels, heavy_noise]
