"""KrigingRegressor beside scikit-learn's GaussianProcessRegressor, with the same kernel."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from common import in_new_process, main, peak_megabytes, timed
from sklgp import KrigingRegressor


def run(kind: type, n_rows: int) -> dict[str, float]:
    """Fit a noisy function of eight inputs. Small fits are repeated, and the median taken."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 8))
    y = (
        np.sin(X * np.linspace(6, 1, 8)).sum(axis=1)
        + X[:, 0] * X[:, 1]
        + rng.normal(0, 0.1, n_rows)
    )
    model = kind(ConstantKernel() * Matern(np.ones(8), nu=2.5) + WhiteKernel(), normalize_y=True)
    before = peak_megabytes()
    seconds = np.median([timed(model.fit, X, y)[0] for _ in range(21 if n_rows < 500 else 1)])
    return {
        "fit s": seconds,
        "added MB": peak_megabytes() - before,
        "log likelihood": model.log_marginal_likelihood_value_,
    }


def compare(n_rows: int, _: Path) -> pd.DataFrame:
    """Fit with both, each in a process of its own."""
    kinds = {"scikit-learn": GaussianProcessRegressor, "sklgp": KrigingRegressor}
    table = pd.DataFrame({name: in_new_process(run, kinds[name], n_rows) for name in kinds}).T
    peer = table.iloc[0]
    table["speedup"] = peer["fit s"] / table["fit s"]
    table["likelihood gain"] = table["log likelihood"] - peer["log likelihood"]
    return table


if __name__ == "__main__":
    main(__doc__, {str(n_rows): partial(compare, n_rows) for n_rows in (50, 1500, 4000)})
