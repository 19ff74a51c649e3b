"""Exact kriging."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    ExpSineSquared,
    Matern,
    RationalQuadratic,
    WhiteKernel,
)

from measure import Row, comparison, in_new_process, peak_megabytes, timed, typical_seconds
from sklgp import KrigingRegressor


def run(kind: type, n_rows: int) -> Row:
    """Fit a noisy function of eight inputs."""
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 8))
    signal = np.sin(X * np.linspace(6, 1, 8)).sum(axis=1) + X[:, 0] * X[:, 1]
    y = signal + rng.normal(0, 0.1, n_rows)
    model = kind(ConstantKernel() * Matern(np.ones(8), nu=2.5) + WhiteKernel(), normalize_y=True)
    before = peak_megabytes()
    seconds = np.median([timed(model.fit, X, y)[0] for _ in range(21 if n_rows < 500 else 1)])
    return {
        "Log likelihood": f"{model.log_marginal_likelihood_value_:.3f}",
        "Added MB": peak_megabytes() - before,
        "Seconds": seconds,
    }


def same_kernel(_: Path) -> pd.DataFrame:
    """The same kernel.

    Both sides fit ``C * Matern(nu=2.5) + White``, with a length scale for each of 8 inputs, and
    predict nothing. The smallest time is a median of 21. Rounding changes the number of steps in a
    long search, and with it the speedup.
    """
    rows = []
    for n_rows in (50, 1500, 4000):
        ours, theirs = (
            in_new_process(run, kind, n_rows)
            for kind in (KrigingRegressor, GaussianProcessRegressor)
        )
        rows += comparison(f"{n_rows:,} rows", {"sklgp": ours}, {"scikit-learn": theirs})
    return pd.DataFrame(rows)


def mauna_loa(folder: Path) -> pd.DataFrame:
    """A seasonal kernel.

    One evaluation of the likelihood and its gradient, for the kernel of scikit-learn's Mauna Loa
    example on monthly means of ``co2_weekly``. Medians of 21.
    """
    weekly = pd.read_csv(folder / "co2_weekly.csv.gz")
    monthly = weekly.groupby(np.floor(12 * weekly.t))[["t", "y"]].mean()
    kernel = (
        50.0**2 * RBF(50.0)
        + 2.0**2 * RBF(100.0) * ExpSineSquared(1.0, 1.0, periodicity_bounds="fixed")
        + 0.5**2 * RationalQuadratic(1.0, 1.0)
        + (0.1**2 * RBF(0.1) + WhiteKernel(0.1**2))
    )

    def evaluate(kind: type) -> Row:
        model = kind(kernel, optimizer=None).fit(monthly[["t"]], monthly.y - monthly.y.mean())
        call = partial(model.log_marginal_likelihood, kernel.theta, eval_gradient=True)
        return {"Log likelihood": f"{call()[0]:.3f}", "Seconds": typical_seconds(call, 21)}

    ours, theirs = map(evaluate, (KrigingRegressor, GaussianProcessRegressor))
    return pd.DataFrame(
        comparison(f"{len(monthly)} months", {"sklgp": ours}, {"scikit-learn": theirs})
    )


CASES = [same_kernel, mauna_loa]
