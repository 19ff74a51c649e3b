"""Local approximate GPs."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process.kernels import RBF

import peers
import problems
from maps import COLUMNS, over_seeds
from measure import (
    Row,
    comparison,
    evaluate,
    in_new_process,
    peak_megabytes,
    table,
    timed,
)
from problems import Split
from sklgp import LocalApproxGPRegressor


def borehole(_: Path) -> pd.DataFrame:
    """A simulator.

    100,000 noise-free runs of the borehole function, which has 8 inputs. Medians of three seeds.
    """
    return table(comparison("borehole", over_seeds(problems.borehole()), {}), *COLUMNS)


def beside_lagp(name: str, data: Split, theta: float, local_fit: str | None) -> list[Row]:
    """Predict 500 sites with both. They bear their share of our fit, which builds the tree."""
    chosen = np.random.default_rng(0).choice(len(data.X_test), 500, replace=False)
    center, nugget = data.y.mean(), 1e-4
    part = Split(data.X, data.y - center, data.X_test[chosen], data.y_test[chosen] - center)

    def figures(seconds: float, mean: np.ndarray) -> Row:
        return {"RMSE": np.sqrt(np.mean((mean - part.y_test) ** 2)), "Seconds": seconds}

    model = LocalApproxGPRegressor(
        RBF(np.sqrt(theta / 2)),
        method="alc",
        n_neighbors=50,
        n_candidates=1000,
        local_fit=local_fit,
        alpha=nugget,
        optimizer=None,
        normalize_y=False,
    )
    fit, _ = timed(model.fit, part.X, part.y)
    predict, (mean, _) = timed(model.predict, part.X_test, return_std=True)
    ours, theirs = figures(predict + fit * len(chosen) / len(data.X_test), mean), {}
    if peers.version("laGP"):
        theirs["laGP"] = figures(*peers.run_r("lagp.R", part, theta, nugget, bool(local_fit)))
    return comparison(f"{name}, {'refitted' if local_fit else 'fixed'}", {"sklgp": ours}, theirs)


def lagp(folder: Path) -> pd.DataFrame:
    """Greedy designs.

    ALC picks 50 of 1,000 candidates at each of 500 sites. Both sides have the same untuned Gaussian
    kernel, either fixed or with its length scale refitted at each site, where their priors differ.
    """
    cases = [("satellite_temps", problems.satellite(folder), 0.0003)]
    cases.append(("borehole", problems.borehole(), 1.0))
    fits = (None, "length_scale")
    return table([row for one in cases for fit in fits for row in beside_lagp(*one, fit)], *COLUMNS)


def run_relief(folder: Path, n_rows: int) -> Row:
    """Fit and predict part of the world's relief."""
    figures = evaluate(LocalApproxGPRegressor(), problems.relief(folder, n_rows))
    return {"Rows": n_rows, **figures, "Peak MB": peak_megabytes()}


def scale(folder: Path) -> pd.DataFrame:
    """A million rows.

    ``world_relief``, and a tenth of it.
    """
    rows = [in_new_process(run_relief, folder, n_rows) for n_rows in (10**5, 10**6)]
    return table(rows, "Rows", "RMSE", "Coverage", "Seconds", "Peak MB")


def run_waves(n_rows: int) -> Row:
    """Fit noisy waves of two lengths."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 2))
    y = rng.normal(0, 0.1, n_rows)
    for height, frequency in ((1, 25), (0.3, 800)):
        y += height * np.sin(frequency * X[:, 0]) * np.cos(frequency * X[:, 1])
    seconds, model = timed(LocalApproxGPRegressor().fit, X, y)
    peak = peak_megabytes()
    size = len(pickle.dumps(model)) / (X.nbytes + y.nbytes)
    return {"Rows": n_rows, "Seconds": seconds, "Peak MB": peak, "Pickle over data": size}


def ten_million(_: Path) -> pd.DataFrame:
    """Ten million rows.

    The fit alone, of noisy waves in two columns. The peak includes Python and the data.
    """
    return pd.DataFrame(in_new_process(run_waves, n_rows) for n_rows in (10**6, 10**7))


CASES = [borehole, lagp, scale, ten_million]
