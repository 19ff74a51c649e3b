"""The benchmarks' data, split into training and test rows."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sklgp.datasets import fetch_satellite_temps, make_borehole


class Split(NamedTuple):
    """Training and test rows. `truth` is the test rows' noise-free value, where it is known."""

    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    truth: np.ndarray | None = None


def split(frame: pd.DataFrame, columns: Sequence[str], is_test: pd.Series) -> Split:
    """Split a table whose response is y, and f if it is known without noise."""
    X, y = frame[list(columns)].to_numpy(float), frame.y.to_numpy(float)
    truth = frame.f[is_test].to_numpy() if "f" in frame else None
    return Split(X[~is_test], y[~is_test], X[is_test], y[is_test], truth)


def read_map(
    folder: Path,
    name: str,
    columns: Sequence[str] = ("lon", "lat"),
    test: str = "test",
    n_rows: int | None = None,
) -> Split:
    """Read the first rows of a large file."""
    frame = pd.read_csv(folder / f"{name}.csv.gz", nrows=n_rows)
    return split(frame, columns, frame[test] == 1)


def read_folds(folder: Path, name: str) -> list[Split]:
    """Read a small file, which has one split or numbered folds."""
    frame = pd.read_csv(folder / f"{name}.csv")
    columns = frame.columns.drop(["y", "f", "test", "fold"], errors="ignore")
    if "fold" not in frame:
        return [split(frame, columns, frame.test == 1)]
    return [split(frame, columns, frame.fold == fold) for fold in np.unique(frame.fold)]


def satellite(folder: Path) -> Split:
    """Return the satellite temperatures, which are downloaded into the folder if need be."""
    data = fetch_satellite_temps(data_home=folder)
    return Split(data.X_train, data.y_train, data.X_test, data.y_test)


def relief(folder: Path, n_rows: int) -> Split:
    """Thin the world's relief to this many training rows, and its test rows alike."""
    data = read_map(folder, "world_relief")
    return Split(*(part[:: len(data.X) // n_rows] for part in data[:4]))


def head(X: np.ndarray, y: np.ndarray, n_rows: int) -> Split:
    """Train on the first rows, and test on the rest."""
    return Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def simulated(make: Callable, n_rows: int, n_test: int, seed: int, **options: object) -> Split:
    """Split the rows of a generator that can also give them without noise."""
    X, y = make(n_rows + n_test, random_state=seed, **options)
    return head(X, y, n_rows)._replace(truth=make(X=X[n_rows:], **options | {"noise": 0})[1])


def borehole() -> Split:
    """Return 100,000 and 1,000 noise-free runs of the borehole function on the unit cube."""
    return head(*make_borehole(101000, random_state=1), 100000)
