"""Data, timing and reporting that the benchmarks share."""

import argparse
import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import sklgp
from sklgp import metrics
from sklgp.datasets import make_borehole


class Split(NamedTuple):
    """Training and test rows."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def read_map(folder: Path, name: str) -> Split:
    """Read a file whose columns are lon, lat, y and test."""
    frame = pd.read_csv(folder / f"{name}.csv.gz")
    X, y, test = frame[["lon", "lat"]].to_numpy(), frame.y.to_numpy(float), frame.test == 1
    return Split(X[~test], y[~test], X[test], y[test])


def borehole() -> Split:
    """Return 100,000 and 1,000 noise-free runs of the borehole function on the unit cube."""
    unit, y = make_borehole(101000, random_state=1)
    return Split(unit[:100000], y[:100000], unit[100000:], y[100000:])


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """Return the wall-clock seconds of a call, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def peak_megabytes() -> float:
    """Return the most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a call where no earlier work has raised the peak memory."""
    with ProcessPoolExecutor(1, mp_context=get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def scores(y: np.ndarray, mean: np.ndarray, std: np.ndarray) -> dict[str, float]:
    """Return the accuracy figures that every table shows."""
    return {
        "RMSE": np.sqrt(np.mean((y - mean) ** 2)),
        "CRPS": metrics.crps(y, mean, std),
        "coverage": metrics.interval_coverage(y, mean, std),
    }


def main(description: str, cases: dict[str, Callable[[Path], pd.DataFrame]]) -> None:
    """Run the cases named on the command line, with one thread for every library."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; all by default")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the data sets' folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(cases):
        parser.error(f"unknown cases: {sorted(unknown)}")
    # Cases and peers run in new processes, which read these as they start.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    print(f"sklgp {sklgp.__version__}, {platform.machine()}, {sklgp.instruction_set()}")
    for name in arguments.cases or cases:
        table = in_new_process(cases[name], arguments.data)
        print(f"\n{name}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}", flush=True)
