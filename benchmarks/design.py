"""Sequential design, optimisation and sensitivity, on problems whose answers are known."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

from common import main, peak_megabytes, timed
from sklgp import KrigingRegressor, TreedGPRegressor
from sklgp.datasets import make_exp2d
from sklgp.design import minimize, select_batch, variance_reduction
from sklgp.inspection import sobol_indices


def run_exp2d(seed: int) -> dict[str, float]:
    """Compare 20 + 60 points chosen by ALC, five at a time, with a Latin hypercube of 80."""
    rng = np.random.default_rng(seed)
    X_test, y_test = make_exp2d(2000, noise=0, random_state=rng)

    def hypercube(n_rows: int) -> np.ndarray:
        return 8 * qmc.LatinHypercube(2, seed=rng).random(n_rows) - 2

    def error(X: np.ndarray, y: np.ndarray) -> float:
        return np.sqrt(np.mean((TreedGPRegressor().fit(X, y).predict(X_test) - y_test) ** 2))

    X, y = make_exp2d(X=hypercube(20), random_state=rng)
    while len(X) < 80:
        candidates = hypercube(400)
        picks = select_batch(TreedGPRegressor().fit(X, y), candidates, 5, "alc")
        X_new, y_new = make_exp2d(X=candidates[picks], random_state=rng)
        X, y = np.vstack([X, X_new]), np.r_[y, y_new]
    return {"ALC": error(X, y), "hypercube": error(*make_exp2d(X=hypercube(80), random_state=rng))}


def exp2d(_: Path) -> pd.DataFrame:
    """Return the RMSE of both designs for ten seeds."""
    table = pd.DataFrame([run_exp2d(seed) for seed in range(10)])
    table["ratio"] = table["ALC"] / table["hypercube"]
    table.loc["median"] = table.median()
    return table


def branin(_: Path) -> pd.DataFrame:
    """Return how far 40 calls end above the minimum, for ten seeds."""

    def function(x: np.ndarray) -> float:
        valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
        return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10

    ends = [minimize(function, [(-5, 10), (0, 15)], 40, random_state=seed) for seed in range(10)]
    return pd.DataFrame({"excess": [end.fun - 10 / (8 * np.pi) for end in ends]})


def ishigami(_: Path) -> pd.DataFrame:
    """Return the largest error of the six Sobol indices from 300 rows, for five seeds."""
    alone, second, pair = 0.5 * (1 + np.pi**4 / 50) ** 2, 49 / 8, 8 * np.pi**8 / 22500
    exact = np.array([[alone, second, 0], [alone + pair, second, pair]]) / (alone + second + pair)
    errors = []
    for seed in range(5):
        X = np.random.default_rng(seed).uniform(-np.pi, np.pi, (300, 3))
        y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
        result = sobol_indices(KrigingRegressor().fit(X, y), [(-np.pi, np.pi)] * 3, seed)
        errors.append(np.abs([result.first_order, result.total_order] - exact).max())
    return pd.DataFrame({"largest error": errors})


def many_candidates(_: Path) -> pd.DataFrame:
    """Score 10,000 candidates by ALC. The peak is the whole process's, so it never falls."""
    (X, y), candidates = make_exp2d(random_state=0), make_exp2d(10000, random_state=1)[0]
    rows = {}
    for kind in (KrigingRegressor, TreedGPRegressor):
        seconds, _ = timed(variance_reduction, kind().fit(X, y), candidates)
        rows[kind.__name__] = {"s": seconds, "peak MB": peak_megabytes()}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    main(
        __doc__,
        {"exp2d": exp2d, "branin": branin, "ishigami": ishigami, "candidates": many_candidates},
    )
