"""Geostatistics and rasters."""

import re
import tempfile
import textwrap
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import peers
from measure import Row, Run, comparison, fit_and_predict, scores, table, timed
from problems import Split, split
from sklgp import KrigingRegressor, LocalApproxGPRegressor
from sklgp.maps import fill_gaps, predict_grid

PAGE = Path(__file__).parents[1] / "doc" / "geostatistics.rst"
COLUMNS = ["x", "y", "sqrt_dist"]
# What marks each recipe's block on that page.
RECIPES = {"ordinary": "ordinary = ", "universal": "universal = ", "block": "predict_average"}
# The page's variogram. PyKrige's exponential range is three of gstat's.
PYKRIGE_VARIOGRAM = {"psill": 0.6, "range": 1200, "nugget": 0.05}


def run_recipe(phrase: str, names: dict[str, Any]) -> Run:
    """Run the page's one block that holds a phrase, among some names."""
    blocks = re.findall(r"code-block:: python\n\n((?:(?: {4}.*)?\n)+)", PAGE.read_text("utf-8"))
    (block,) = (textwrap.dedent(block) for block in blocks if phrase in block)
    names |= {"np": np, "pd": pd, "Matern": Matern, "WhiteKernel": WhiteKernel}
    names["KrigingRegressor"] = KrigingRegressor
    seconds, _ = timed(exec, block, names)
    return Run(seconds, names["mean"], names["std"])


def _meuse(folder: Path) -> pd.DataFrame:
    frame = pd.read_csv(folder / "meuse_zinc.csv")
    return frame.assign(y=np.log(frame.y))


def _gstat(data: Split, recipe: str) -> dict[str, Run]:
    if not peers.version("gstat"):
        return {}
    seconds, result = peers.run_r("gstat_recipes.R", data, recipe)
    return {"gstat": Run(seconds, result[:, 0], np.sqrt(result[:, 1]))}


def _pykrige(data: Split, kind: str, variogram: dict[str, float] | None) -> dict[str, Run]:
    if not peers.version("PyKrige") or kind == "block":
        return {}
    from pykrige import OrdinaryKriging, UniversalKriging

    def krige() -> tuple[np.ndarray, np.ndarray]:
        training = (*data.X[:, :2].T, data.y, "exponential", variogram)
        queries = ("points", *data.X_test[:, :2].T)
        if kind == "ordinary":
            return OrdinaryKriging(*training).execute(*queries)
        drift = {"drift_terms": ["specified"], "specified_drift": [data.X[:, 2]]}
        model = UniversalKriging(*training, **drift)
        return model.execute(*queries, specified_drift_arrays=[data.X_test[:, 2]])

    seconds, (mean, variance) = timed(krige)
    return {"PyKrige": Run(seconds, np.asarray(mean), np.sqrt(np.asarray(variance)))}


def given_variogram(folder: Path) -> pd.DataFrame:
    """A given variogram.

    The recipes of :doc:`geostatistics`, run on the log of zinc at the 155 Meuse sites, for a grid
    of 10,000 points or blocks. A point's covariate is that of its nearest site. The gaps are the
    largest differences from our means and variances.
    """
    frame = _meuse(folder)
    X = frame[["east", "north", "sqrt_dist"]].to_numpy()
    axes = np.linspace(X[:, :2].min(axis=0), X[:, :2].max(axis=0), 100).T
    grid = np.dstack(np.meshgrid(*axes)).reshape(-1, 2)
    queries = np.column_stack([grid, X[KDTree(X[:, :2]).query(grid)[1], 2]])
    data = Split(X, frame.y.to_numpy(), queries, np.empty(0))
    names = {"sites": pd.DataFrame(X, columns=COLUMNS), "log_zinc": data.y}
    names["cells"] = pd.DataFrame(queries, columns=COLUMNS)
    rows = []
    for kind, phrase in RECIPES.items():
        ours = run_recipe(phrase, names)
        theirs = {
            peer: {
                "Seconds": run.seconds,
                "Gap in mean": f"{np.abs(run.mean - ours.mean).max():.0e}",
                "In variance": f"{np.abs(run.std**2 - ours.std**2).max():.0e}",
            }
            for peer, run in (_gstat(data, kind) | _pykrige(data, kind, PYKRIGE_VARIOGRAM)).items()
        }
        rows += comparison(kind, {"sklgp": {"Seconds": ours.seconds}}, theirs)
    return table(rows, "Data", "Model", "Gap in mean", "In variance", "Seconds", "Speedup")


def _verde(data: Split) -> dict[str, Run]:
    if not peers.version("verde"):
        return {}
    import verde

    def interpolate() -> np.ndarray:
        spline = verde.SplineCV(dampings=10.0 ** np.arange(-10, 1))
        return spline.fit(tuple(data.X[:, :2].T), data.y).predict(tuple(data.X_test[:, :2].T))

    seconds, mean = timed(interpolate)
    return {"verde": Run(seconds, mean, np.full(len(mean), np.nan))}


def _fold_runs(data: Split, kind: str) -> dict[str, Run]:
    if kind == "ordinary":
        plain = data._replace(X=data.X[:, :2], X_test=data.X_test[:, :2])
        runs = {"sklgp": fit_and_predict(KrigingRegressor(), plain)} | _verde(data)
    else:
        runs = {"sklgp": fit_and_predict(KrigingRegressor(spatial_features=[0, 1]), data)}
    return runs | _gstat(data, f"fitted_{kind}") | _pykrige(data, kind, None)


def _pooled(runs: list[Run], truth: np.ndarray) -> Row:
    seconds, means, stds = zip(*runs, strict=True)
    run = Run(sum(seconds), np.concatenate(means), np.concatenate(stds))
    if np.isnan(run.std).all():
        return {"RMSE": np.sqrt(np.mean((run.mean - truth) ** 2)), "Seconds": run.seconds}
    return scores(run, Split(truth, truth, truth, truth))


def fitted_variogram(folder: Path) -> pd.DataFrame:
    """A fitted variogram.

    Each package fits its own model of the log of zinc, in ten folds. gstat chooses between an
    exponential and a spherical variogram, PyKrige has an exponential one, and verde a spline whose
    damping it cross-validates. Co-kriging is the page's recipe, with zinc at every fourth site and
    lead at all, and is scored on the others.
    """
    frame = _meuse(folder)
    columns = ["east", "north", "sqrt_dist"]
    folds = [split(frame, columns, frame.fold == fold) for fold in np.unique(frame.fold)]
    truth = np.concatenate([data.y_test for data in folds])
    rows = []
    for kind in ("ordinary", "universal"):
        runs = [_fold_runs(data, kind) for data in folds]
        found = {name: _pooled([run[name] for run in runs], truth) for name in runs[0]}
        rows += comparison(kind, {"sklgp": found.pop("sklgp")}, found)

    frame["lead"] = np.log(frame.lead)
    names = {"sites": frame[columns].set_axis(COLUMNS, axis=1)}
    names |= {"log_zinc": frame.y, "log_lead": frame.lead}
    seconds, mean, std = run_recipe("together = ", names)
    is_test = ~names["is_sampled"]
    data = split(frame, ["east", "north", "lead"], is_test)
    theirs = {}
    if peers.version("gstat"):
        elapsed, result = peers.run_r("gstat.R", data, "cokriging")
        theirs["gstat"] = scores(Run(elapsed, result[:, 0], np.sqrt(result[:, 1])), data)
    ours = scores(Run(seconds, mean[is_test, 0], std[is_test, 0]), data)
    rows += comparison("co-kriging", {"sklgp": ours}, theirs)
    return table(rows, "Data", "Model", "RMSE", "CRPS", "Coverage", "Seconds", "Speedup")


def cube(folder: Path) -> pd.DataFrame:
    """A cube with holes.

    ``fill_gaps`` on 48 hours of air temperature, from one NetCDF file to another.
    """
    # Not at the top, where it would add to the memory of every other case.
    import xarray as xr

    frame = pd.read_csv(folder / "era5_cube.csv.gz")
    frame["time"] = pd.Timestamp("2019-03-01") + pd.to_timedelta(frame.hour, "h")
    whole = frame.set_index(["time", "lat", "lon"]).to_xarray()
    is_test = (whole.test == 1).to_numpy()
    with tempfile.TemporaryDirectory() as scratch:
        holed = Path(scratch, "holed.nc")
        filled = Path(scratch, "filled.nc")
        whole["y"].where(~is_test).rename("temperature").to_netcdf(holed)
        seconds, _ = timed(lambda: fill_gaps(xr.load_dataarray(holed)).to_netcdf(filled))
        result = xr.load_dataset(filled)
    run = Run(seconds, result["mean"].to_numpy()[is_test], result["std"].to_numpy()[is_test])
    truth = whole["y"].to_numpy()[is_test]
    row = {"Cells": is_test.size, "Filled": len(truth), **_pooled([run], truth)}
    return table([row], "Cells", "Filled", "RMSE", "CRPS", "Coverage", "Seconds")


@contextmanager
def family_memory() -> Iterator[list[Row]]:
    """Yield a growing list of the megabytes that this process and its children hold."""
    import psutil

    samples = []
    stop = threading.Event()

    def watch() -> None:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        while not stop.wait(0.2):
            memories = [process.memory_full_info() for process in family]
            own = sum(memory.uss for memory in memories)
            shared = max(memory.rss - memory.uss for memory in memories)
            resident = sum(memory.rss for memory in memories)
            samples.append({"Peak MB": (own + shared) / 1e6, "Sum of RSS": resident / 1e6})

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        stop.set()
        watcher.join()


def lazy_grid(_: Path, side: int = 10_000) -> pd.DataFrame:
    """A hundred million cells.

    The local model, fitted to 20,000 rows with a covariate, predicts a Dask-backed grid in chunks
    of 1,000 by 1,000, and the means and stds go to a NetCDF file. A LocalCluster has two workers of
    one thread. The peak is of them, the scheduler and the client together, with the libraries that
    they share counted once. The sum of their resident sizes counts those for each. The gap is the
    largest difference from an eager prediction of 360,000 cells, across four chunks.
    """
    import xarray as xr
    from distributed import Client, LocalCluster

    def height(x: Any, y: Any) -> Any:
        return np.sin(40 * y) * np.cos(30 * x)

    rng = np.random.default_rng(0)
    sites = pd.DataFrame(rng.random((20_000, 2)), columns=["x", "y"])
    sites["height"] = height(sites.x, sites.y)
    values = np.sin(9 * sites.x) * np.cos(7 * sites.y) + sites.height + rng.normal(0, 0.1, 20_000)
    model = LocalApproxGPRegressor(spatial_features=["x", "y"]).fit(sites, values)
    grid = xr.Dataset(coords={"x": np.linspace(0, 1, side), "y": np.linspace(1, 0, side)})
    x, y = (xr.Variable(name, grid[name].to_numpy()).chunk(1000) for name in ("x", "y"))
    # Dask warns that two axes make many more chunks than either has, which is the aim.
    with warnings.catch_warnings(action="ignore"):
        grid["height"] = height(x, y)
    part = {"x": slice(700, 1300), "y": slice(700, 1300)}
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "map.nc")
        cluster = LocalCluster(n_workers=2, local_directory=scratch, **options)
        with cluster, Client(cluster), family_memory() as megabytes:
            seconds, _ = timed(lambda: predict_grid(model, grid).to_netcdf(path, engine="h5netcdf"))
        with xr.open_dataset(path) as saved:
            gap = abs(saved.isel(part) - predict_grid(model, grid.isel(part).compute()))
            n_known = sum(int(saved["std"][at : at + 1000].count()) for at in range(0, side, 1000))
        row = {"Cells": n_known, "File MB": path.stat().st_size / 1e6}
    row |= pd.DataFrame(megabytes).max().to_dict()
    largest = f"{gap.to_dataarray().to_numpy().max():.0e}"
    return pd.DataFrame([row | {"Seconds": seconds, "Gap": largest}])


CASES = [given_variogram, fitted_variogram, cube, lazy_grid]
