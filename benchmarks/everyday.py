"""Everyday use."""

import pickle
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

import sklgp
from measure import (
    Row,
    Run,
    comparison,
    in_new_process,
    peak_megabytes,
    scores,
    table,
    timed,
    typical_seconds,
)
from problems import Split, head

ESTIMATORS = {
    "Kriging": sklgp.KrigingRegressor,
    "Local": sklgp.LocalApproxGPRegressor,
    "Treed": sklgp.TreedGPRegressor,
    "Stacked": sklgp.StackedSpatialRegressor,
    "Wavelet": sklgp.WaveletSVGPRegressor,
}
SURFACES = {
    "smooth": lambda a, b: np.sin(6 * a) + b,
    "with a jump": lambda a, b: (a > 0.5) + b**2,
}


def noisy_rows(surface: str, n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of the unit square, and a surface's values with noise."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 2))
    return X, SURFACES[surface](*X.T) + rng.normal(0, 0.05, n_rows)


def time_the_fit(model: Any, data: Split) -> Row:
    """Return a model's figures, with the time of its fit alone."""
    seconds, _ = timed(model.fit, data.X, data.y)
    return scores(Run(seconds, *model.predict(data.X_test, return_std=True)), data)


def small(_: Path) -> pd.DataFrame:
    """Small data.

    200 rows of 2 columns with noise of sd 0.05, as in a grid search. scikit-learn's GP has
    ``C * Matern + White``, with a length scale per column. Times are for the fit alone. Figures are
    means over ten data sets, on which the models take turns.
    """
    peer = partial(GaussianProcessRegressor, ConstantKernel() * Matern([1.0, 1.0]) + WhiteKernel())
    rows, models = [], ESTIMATORS | {"scikit-learn": peer}
    for surface in SURFACES:
        runs: dict[str, list[Row]] = {name: [] for name in models}
        for seed in range(10):
            data = head(*noisy_rows(surface, 1200, seed), 200)
            for name, make in models.items():
                runs[name].append(time_the_fit(make(), data))
        means = {name: pd.DataFrame(runs[name]).mean().to_dict() for name in runs}
        theirs = {"scikit-learn": means.pop("scikit-learn")}
        rows += comparison(surface, means, theirs)
    return table(rows, "Data", "Model", "RMSE", "CRPS", "Coverage", "Seconds", "Speedup")


def one_row(_: Path) -> pd.DataFrame:
    """Repeated calls.

    Milliseconds to predict one row with its std, as an optimiser does, and 20,000 rows at once. The
    surface has a jump, and scikit-learn's GP has our exact model's kernel.
    """
    sizes = [("Kriging", 200), ("Kriging", 2000), ("Local", 20000), ("Treed", 500), ("Treed", 5000)]
    sizes += [("Stacked", 500), ("Stacked", 20000), ("Wavelet", 20000)]
    rows, queries = [], noisy_rows("with a jump", 20000, 1)[0]
    for name, n_rows in sizes:
        X, y = noisy_rows("with a jump", n_rows, 0)
        models = {name: ESTIMATORS[name]().fit(X, y)}
        if name == "Kriging":
            peer = GaussianProcessRegressor(models[name].kernel_, optimizer=None)
            models["scikit-learn"] = peer.fit(X, y)
        for label, model in models.items():
            calls = (partial(model.predict, queries[:n], return_std=True) for n in (1, 20000))
            one, many = 1000 * np.array(list(map(typical_seconds, calls, (201, 3))))
            rows.append({"Estimator": label, "Training rows": n_rows, "1 row": one, "20,000": many})
    return pd.DataFrame(rows)


def updates(_: Path) -> pd.DataFrame:
    """Adding a row.

    Seconds for a fit, and for a ``partial_fit`` of one row with a prediction after it: the median
    of 21. The last figure is the largest difference from a model that is conditioned from scratch.
    """
    rows = []
    sizes = [("Kriging", 200), ("Kriging", 2000), *(("Local", 10**k) for k in (3, 4, 5, 6))]
    for name, n_rows in sizes:
        X, y = noisy_rows("smooth", n_rows + 21, 0)
        fit, model = timed(ESTIMATORS[name]().fit, X[:n_rows], y[:n_rows])
        seconds = np.median(
            [
                timed(model.partial_fit, X[[row]], y[[row]])[0]
                + timed(model.predict, X[:1], True)[0]
                for row in range(n_rows, len(X))
            ]
        )
        afresh = pickle.loads(pickle.dumps(model))
        difference = np.abs(np.subtract(*(one.predict(X[-99:], True) for one in (model, afresh))))
        figures = {"fit": fit, "partial_fit": seconds, "Ratio": fit / seconds}
        rows.append(
            {"Estimator": name, "Rows": n_rows, **figures, "Difference": f"{difference.max():.0e}"}
        )
    return pd.DataFrame(rows)


def longest_wait(call: Callable[[], object]) -> float:
    """Return the most seconds for which a signal, such as Ctrl-C's, went unanswered."""
    answers = [time.process_time()]
    signal.signal(signal.SIGPROF, lambda *_: answers.append(time.process_time()))
    signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
    call()
    signal.setitimer(signal.ITIMER_PROF, 0)
    return np.diff([*answers, time.process_time()]).max()


def interrupts(_: Path) -> pd.DataFrame:
    """Ctrl-C.

    The longest wait for Ctrl-C at any moment of a call, in seconds. ``predict`` has 20,000 rows,
    ``return_cov`` has 3,000, and ``sample_y`` makes 1,000 draws of 5,000.
    """
    sizes = {"Kriging": 5000, "Local": 10**6, "Treed": 10000, "Stacked": 300000, "Wavelet": 10**6}
    rows, queries = [], noisy_rows("with a jump", 20000, 1)[0]
    for name, n_rows in sizes.items():
        model = ESTIMATORS[name]()
        calls = {
            "fit": partial(model.fit, *noisy_rows("with a jump", n_rows, 0)),
            "predict": partial(model.predict, queries, return_std=True),
            "return_cov": partial(model.predict, queries[:3000], return_cov=True),
            "sample_y": partial(model.sample_y, queries[:5000], 1000),
        }
        waits = {method: f"{longest_wait(call):.2f}" for method, call in calls.items()}
        rows.append({"Estimator": name, "Training rows": n_rows, **waits})
    return pd.DataFrame(rows)


def fit_repeatedly(name: str) -> Row:
    """Return the peak memory at some counts of fits."""
    peaks = {}
    for count in range(1, 1001):
        X, y = noisy_rows("with a jump", 30 + count % 10, count)
        ESTIMATORS[name]().fit(X, y).predict(X, return_std=True)
        if count in (100, 1000):
            peaks[f"After {count:,}"] = f"{peak_megabytes():.1f}"
    return {"Estimator": name, **peaks}


def memory(_: Path) -> pd.DataFrame:
    """Repeated fits.

    The peak MB of a process that fits and predicts 1,000 data sets of 30 to 39 rows.
    """
    return pd.DataFrame(in_new_process(fit_repeatedly, name) for name in ESTIMATORS)


CASES = [small, one_row, updates, interrupts, memory]
