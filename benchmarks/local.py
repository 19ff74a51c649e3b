"""LocalApproxGPRegressor: accuracy, speed beside GPBoost and laGP, threads and scale."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.gaussian_process.kernels import RBF

from common import Split, borehole, in_new_process, main, peak_megabytes, read_map, scores, timed
from sklgp import LocalApproxGPRegressor


def run_defaults(data: Split, seed: int = 0) -> dict[str, float]:
    """Fit with defaults, and predict with std."""
    fit, model = timed(LocalApproxGPRegressor(random_state=seed).fit, data.X, data.y)
    predict, (mean, std) = timed(model.predict, data.X_test, return_std=True)
    return {**scores(data.y_test, mean, std), "fit s": fit, "total s": fit + predict}


def over_seeds(data: Split) -> pd.DataFrame:
    """Return three seeds and their median."""
    table = pd.DataFrame({f"seed {seed}": run_defaults(data, seed) for seed in range(3)}).T
    table.loc["median"] = table.median()
    return table


def satellite(folder: Path) -> pd.DataFrame:
    """Fill the cloud gaps."""
    return over_seeds(read_map(folder, "satellite_temps"))


def simulator(_: Path) -> pd.DataFrame:
    """Emulate the borehole function."""
    return over_seeds(borehole())


def beside_gpboost(folder: Path) -> pd.DataFrame:
    """Fill the cloud gaps with both, GPBoost by its Vecchia approximation."""
    import gpboost

    data = read_map(folder, "satellite_temps")
    build, peer = timed(
        gpboost.GPModel,
        gp_coords=data.X,
        cov_function="exponential",
        gp_approx="vecchia",
        num_neighbors=20,
        num_parallel_threads=1,
    )
    fit, _ = timed(peer.fit, y=data.y, X=np.ones((len(data.X), 1)))
    intercept = np.ones((len(data.X_test), 1))
    predict, result = timed(
        peer.predict, gp_coords_pred=data.X_test, X_pred=intercept, predict_var=True
    )
    theirs = scores(data.y_test, result["mu"], np.sqrt(result["var"]))
    theirs |= {"fit s": build + fit, "total s": build + fit + predict}
    table = pd.DataFrame({"GPBoost": theirs, "sklgp": run_defaults(data)}).T
    return table.assign(speedup=theirs["total s"] / table["total s"])


def run_lagp(data: Split, theta: float, nugget: float, refit: bool) -> tuple[float, np.ndarray]:
    """Return aGP's seconds and means."""
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"X": data.X, "y": data.y, "queries": data.X_test}.items():
            np.savetxt(Path(folder, name), array)
        script = Path(__file__).with_name("lagp.R")
        command = ["Rscript", script, folder, str(theta), str(nugget), str(refit).upper()]
        return float(subprocess.check_output(command)), np.loadtxt(Path(folder, "mean"))


def beside_lagp(folder: Path) -> pd.DataFrame:
    """Run ALC with 50 of 1,000 candidates, on the same Gaussian kernel and the same 500 sites.

    Our time includes `fit`, which builds the tree, spread over all the test rows.
    """
    rows, nugget = {}, 1e-4
    for name, data, theta in [
        ("satellite", read_map(folder, "satellite_temps"), 0.0003),
        ("borehole", borehole(), 1.0),
    ]:
        chosen = np.random.default_rng(0).choice(len(data.X_test), 500, replace=False)
        center = data.y.mean()
        part = Split(data.X, data.y - center, data.X_test[chosen], data.y_test[chosen] - center)
        for local_fit in (None, "length_scale"):
            seconds, their_mean = run_lagp(part, theta, nugget, bool(local_fit))
            model = LocalApproxGPRegressor(
                RBF(np.sqrt(theta / 2)),
                method="alc",
                n_neighbors=50,
                n_candidates=1000,
                local_fit=local_fit,
                alpha=nugget,
                optimizer=None,
                normalize_y=False,
            )
            fit, _ = timed(model.fit, part.X, part.y)
            predict, (mean, _) = timed(model.predict, part.X_test, return_std=True)
            ours = predict / 500 + fit / len(data.X_test)
            rows[f"{name}, local_fit={local_fit}"] = {
                "laGP ms": 1e3 * seconds / 500,
                "sklgp ms": 1e3 * ours,
                "speedup": seconds / 500 / ours,
                "laGP RMSE": np.sqrt(np.mean((their_mean - part.y_test) ** 2)),
                "sklgp RMSE": np.sqrt(np.mean((mean - part.y_test) ** 2)),
            }
    return pd.DataFrame(rows).T


def threads(folder: Path) -> pd.DataFrame:
    """Predict the cloud gaps with one thread and with two, in turns."""
    data = read_map(folder, "satellite_temps")
    model = LocalApproxGPRegressor().fit(data.X, data.y)
    runs = [
        [timed(model.set_params(n_jobs=n).predict, data.X_test, return_std=True)[0] for n in (1, 2)]
        for _ in range(3)
    ]
    seconds = np.median(runs, axis=0)
    return pd.DataFrame({"predict s": seconds, "speedup": seconds[0] / seconds}, index=[1, 2])


def run_relief(folder: Path, step: int) -> dict[str, float]:
    """Fit and predict every step-th row of the world's relief."""
    data = Split(*(part[::step] for part in read_map(folder, "world_relief")))
    return {"rows": len(data.X), **run_defaults(data), "peak MB": peak_megabytes()}


def scale(folder: Path) -> pd.DataFrame:
    """Compare a million rows with a tenth of them."""
    runs = {"tenth": 10, "whole": 1}
    table = pd.DataFrame({name: in_new_process(run_relief, folder, runs[name]) for name in runs}).T
    return table.assign(ratio=table["total s"] / table["total s"].iloc[0])


if __name__ == "__main__":
    main(
        __doc__,
        {
            "satellite": satellite,
            "borehole": simulator,
            "gpboost": beside_gpboost,
            "lagp": beside_lagp,
            "threads": threads,
            "scale": scale,
        },
    )
