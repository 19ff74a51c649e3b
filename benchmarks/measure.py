"""Time, memory and accuracy, measured in the same way for every model."""

import resource
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, parallel_config

from problems import Split
from sklgp import metrics

Row = dict[str, Any]


class Run(NamedTuple):
    """The seconds of a fit and a prediction, and the test rows' means and stds."""

    seconds: float
    mean: np.ndarray
    std: np.ndarray


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """Return the wall-clock seconds of a call, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def typical_seconds(call: Callable[[], object], n_runs: int) -> float:
    """Return the median time of a call."""
    return float(np.median([timed(call)[0] for _ in range(n_runs)]))


def fit_and_predict(model: Any, data: Split) -> Run:
    """Run a scikit-learn estimator."""
    seconds, result = timed(lambda: model.fit(data.X, data.y).predict(data.X_test, return_std=True))
    return Run(seconds, *result)


def scores(run: Run, data: Split) -> Row:
    """Return every figure of a run. Each table shows some of them."""
    truth = data.y_test if data.truth is None else data.truth
    prediction = (data.y_test, run.mean, run.std)
    return {
        "RMSE": np.sqrt(np.mean((truth - run.mean) ** 2)),
        "CRPS": metrics.crps(*prediction),
        "NLPD": metrics.negative_log_predictive_density(*prediction),
        "Coverage": metrics.interval_coverage(*prediction),
        "Seconds": run.seconds,
    }


def evaluate(model: Any, data: Split) -> Row:
    """Run a scikit-learn estimator, and return its figures."""
    return scores(fit_and_predict(model, data), data)


def median(rows: Iterable[Row]) -> Row:
    """Return the median of each figure."""
    return pd.DataFrame(rows).median().to_dict()


def comparison(data: str, ours: dict[str, Row], peers: dict[str, Row]) -> list[Row]:
    """Return the rows of a table, with our speedups over the fastest peer, if there is one."""
    rows = [{"Data": data, "Model": name, **row} for name, row in (ours | peers).items()]
    for row in rows[: len(ours)] if peers else []:
        row["Speedup"] = min(peer["Seconds"] for peer in peers.values()) / row["Seconds"]
    return rows


def table(rows: Iterable[Row], *columns: str) -> pd.DataFrame:
    """Return those of the columns that the rows have, in order."""
    return pd.DataFrame(rows).filter(items=columns)


def peak_megabytes() -> float:
    """Return the most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def on_all_cores(tasks: Iterable[Any]) -> list[Any]:
    """Run joblib's delayed calls. Idle workers leave at once, or a case would wait for them."""
    with parallel_config("loky", idle_worker_timeout=1):
        return Parallel(n_jobs=-1)(tasks)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a call where no earlier work has raised the peak memory."""
    with ProcessPoolExecutor(1, mp_context=get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()
