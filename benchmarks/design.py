"""Design and sensitivity."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

import functions
from measure import Row, in_new_process, median, peak_megabytes, timed
from sklgp import KrigingRegressor, TreedGPRegressor
from sklgp.datasets import make_exp2d
from sklgp.design import minimize, select_batch, variance_reduction
from sklgp.inspection import sobol_indices


def run_exp2d(seed: int) -> Row:
    """Return the RMSE of both designs."""
    rng = np.random.default_rng(seed)
    X_test, y_test = make_exp2d(2000, noise=0, random_state=rng)

    def hypercube(n_rows: int) -> np.ndarray:
        return 8 * qmc.LatinHypercube(2, seed=rng).random(n_rows) - 2

    def error(X: np.ndarray, y: np.ndarray) -> float:
        return np.sqrt(np.mean((TreedGPRegressor().fit(X, y).predict(X_test) - y_test) ** 2))

    X, y = make_exp2d(X=hypercube(20), random_state=rng)
    while len(X) < 80:
        pool = hypercube(400)
        picks = select_batch(TreedGPRegressor().fit(X, y), pool, 5, "alc")
        X_new, y_new = make_exp2d(X=pool[picks], random_state=rng)
        X, y = np.vstack([X, X_new]), np.r_[y, y_new]
    return {"ALC": error(X, y), "Hypercube": error(*make_exp2d(X=hypercube(80), random_state=rng))}


def exp2d(_: Path) -> pd.DataFrame:
    """Where to sample.

    The treed model's RMSE on ``make_exp2d`` from 80 points. Either 60 are added to 20 by ALC, five
    at a time, or all form a Latin hypercube. Medians of ten seeds.
    """
    return pd.DataFrame([median(run_exp2d(seed) for seed in range(10))])


def over_seeds(errors: list[float]) -> pd.DataFrame:
    """Return the typical error and the worst."""
    return pd.DataFrame([{"Median": np.median(errors), "Worst": max(errors)}])


def branin(_: Path) -> pd.DataFrame:
    """Minimising.

    How far 40 calls of ``minimize`` end above the minimum of the Branin function, in ten seeds.
    """
    ends = [
        minimize(functions.branin, functions.BRANIN_BOUNDS, 40, random_state=seed)
        for seed in range(10)
    ]
    return over_seeds([end.fun - 10 / (8 * np.pi) for end in ends])


def ishigami(_: Path) -> pd.DataFrame:
    """Sobol indices.

    The largest error in the six indices of the Ishigami function, from 300 rows, in five seeds.
    """
    alone, second, pair = 0.5 * (1 + np.pi**4 / 50) ** 2, 49 / 8, 8 * np.pi**8 / 22500
    exact = np.array([[alone, second, 0], [alone + pair, second, pair]]) / (alone + second + pair)
    errors = []
    for seed in range(5):
        X = np.random.default_rng(seed).uniform(-np.pi, np.pi, (300, 3))
        y = np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2
        result = sobol_indices(KrigingRegressor().fit(X, y), [(-np.pi, np.pi)] * 3, seed)
        errors.append(np.abs([result.first_order, result.total_order] - exact).max())
    return over_seeds(errors)


def score_candidates(kind: type) -> Row:
    """Score 10,000 candidates."""
    model = kind().fit(*make_exp2d(random_state=0))
    seconds, _ = timed(variance_reduction, model, make_exp2d(10000, random_state=1)[0])
    return {"Estimator": kind.__name__, "Seconds": seconds, "Peak MB": peak_megabytes()}


def candidates(_: Path) -> pd.DataFrame:
    """Many candidates.

    ``variance_reduction`` scores 10,000 candidates, after a fit to 200 rows.
    """
    kinds = (KrigingRegressor, TreedGPRegressor)
    return pd.DataFrame(in_new_process(score_candidates, kind) for kind in kinds)


CASES = [exp2d, branin, ishigami, candidates]
