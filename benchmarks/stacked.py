"""StackedSpatialRegressor: accuracy, coefficient intervals, speed beside GPBoost, and scale."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.gaussian_process.kernels import Matern

from common import Split, in_new_process, main, peak_megabytes, read_map, scores, timed
from sklgp import StackedSpatialRegressor

COLUMNS = {
    "simulated_field": ["s1", "s2", "x1", "x2"],
    "canopy_height_5k": ["east", "north", "tree_cover"],
    "canopy_height": ["east", "north", "tree_cover"],
    "satellite_temps": ["lon", "lat"],
}


def read(folder: Path, name: str) -> Split:
    """Read a file whose first two columns are coordinates."""
    frame = pd.read_csv(folder / f"{name}.csv.gz")
    X, y, test = frame[COLUMNS[name]].to_numpy(), frame.y.to_numpy(float), frame.test == 1
    return Split(X[~test], y[~test], X[test], y[test])


def run(data: Split, **options: object) -> tuple[dict[str, float], StackedSpatialRegressor]:
    """Fit, and predict with std."""
    model = StackedSpatialRegressor(spatial_features=[0, 1], **options)
    fit, _ = timed(model.fit, data.X, data.y)
    predict, (mean, std) = timed(model.predict, data.X_test, return_std=True)
    return {**scores(data.y_test, mean, std), "fit s": fit, "total s": fit + predict}, model


def accuracy(folder: Path) -> pd.DataFrame:
    """Run the defaults on each data set, and random subsets on the small ones."""
    rows = {name: run(read(folder, name))[0] for name in COLUMNS}
    for name in list(COLUMNS)[:2]:
        rows[f"{name}, random"] = run(read(folder, name), partition="random")[0]
    return pd.DataFrame(rows).T.drop(columns=["fit s", "total s"])


def seeds(folder: Path) -> pd.DataFrame:
    """Fill the cloud gaps under other seeds, which change the global experts' sites."""
    data = read(folder, "satellite_temps")
    table = pd.DataFrame({f"seed {s}": run(data, random_state=s)[0] for s in range(1, 5)}).T
    return table.drop(columns=["fit s", "total s"])


def intervals(_: Path) -> pd.DataFrame:
    """Count how often 95% intervals hold the truth, in 200 data sets of 2,000 rows."""
    rng, truth, errors = np.random.default_rng(0), np.array([3.0, 1.0, -2.0]), []
    sites = rng.random((2000, 2))
    smooth = np.sin(4 * sites[:, 0]) + sites[:, 1] ** 2
    X = np.column_stack([sites, rng.standard_normal(2000), smooth])
    root = np.linalg.cholesky(Matern(0.1, nu=0.5)(sites) + 0.25 * np.eye(2000))
    for _ in range(200):
        y = truth[0] + X[:, 2:] @ truth[1:] + root @ rng.standard_normal(2000)
        model = StackedSpatialRegressor(spatial_features=[0, 1]).fit(X, y)
        std = np.r_[model.intercept_std_, model.coef_std_]
        errors.append((np.r_[model.intercept_, model.coef_] - truth) / std)
    table = {"coverage": np.mean(np.abs(errors) < 1.96, axis=0), "sd of z": np.std(errors, axis=0)}
    return pd.DataFrame(table, index=["intercept", "rough covariate", "smooth covariate"])


def beside_gpboost(folder: Path) -> pd.DataFrame:
    """Fit the simulated field with both, GPBoost by its Vecchia approximation."""
    import gpboost

    data = read(folder, "simulated_field")
    design, test_design = (np.insert(X[:, 2:], 0, 1, axis=1) for X in (data.X, data.X_test))

    def run_peer() -> dict[str, np.ndarray]:
        options = {"gp_approx": "vecchia", "num_neighbors": 20, "num_parallel_threads": 1}
        peer = gpboost.GPModel(gp_coords=data.X[:, :2], cov_function="exponential", **options)
        peer.fit(y=data.y, X=design)
        return peer.predict(gp_coords_pred=data.X_test[:, :2], X_pred=test_design, predict_var=True)

    seconds, result = timed(run_peer)
    theirs = scores(data.y_test, result["mu"], np.sqrt(result["var"])) | {"total s": seconds}
    table = pd.DataFrame({"GPBoost": theirs, "sklgp": run(data)[0]}).T
    return table.assign(speedup=seconds / table["total s"])


def lapack_floor(model: StackedSpatialRegressor) -> float:
    """Return LAPACK's seconds for the cells' factorisations, scaled up from 200 cells.

    Each candidate needs a Cholesky factor of a cell with its halo, and the inverse of that
    factor's last block. With a halo of 1, the halo has 128 sites.
    """
    cores = np.bincount(model.partition_labels_)
    chosen, seconds = cores[:: len(cores) // 200], 0.0
    for core in chosen:
        points = np.random.default_rng(0).random((core + 128, 2))
        matrix = np.asfortranarray(Matern(0.3, nu=0.5)(points))
        factoring, (factor, _) = timed(linalg.lapack.dpotrf, matrix, 1, 0, 1)
        block = np.asfortranarray(factor[-core:, -core:])
        seconds += factoring + timed(linalg.lapack.dtrtri, block, lower=1, overwrite_c=1)[0]
    return seconds / len(chosen) * len(cores) * len(model.grid_)


def run_relief(folder: Path, step: int, n_jobs: int) -> dict[str, float]:
    """Fit and predict every step-th row of the world's relief."""
    data = Split(*(part[::step] for part in read_map(folder, "world_relief")))
    figures, model = run(data, n_jobs=n_jobs)
    extras = {"peak MB": peak_megabytes(), "LAPACK s": lapack_floor(model)}
    return {"rows": len(data.X), **figures, **extras}


def scale(folder: Path) -> pd.DataFrame:
    """Compare a million rows with a tenth of them, and one thread with two."""
    runs = {"tenth": (10, 1), "whole": (1, 1), "whole, 2 jobs": (1, 2)}
    table = pd.DataFrame({name: in_new_process(run_relief, folder, *runs[name]) for name in runs}).T
    return table.assign(speedup=table["total s"]["whole"] / table["total s"])


if __name__ == "__main__":
    main(
        __doc__,
        {
            "accuracy": accuracy,
            "seeds": seeds,
            "intervals": intervals,
            "gpboost": beside_gpboost,
            "scale": scale,
        },
    )
