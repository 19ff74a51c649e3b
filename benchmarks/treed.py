"""TreedGPRegressor: accuracy, speed and mixing beside R's tgp, and scale."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import arviz
import numpy as np
import pandas as pd

from common import Split, in_new_process, main, peak_megabytes
from sklgp import TreedGPRegressor, metrics

# The model of tgp that suits each case, as in its own examples. sklgp always has its defaults.
TGP_MODELS = {
    "sin": "btgp",
    "friedman": "bgpllm",
    "exp2d": "btgp",
    "blocks": "btgp",
    "transonic": "btgpllm",
    "motorcycle": "btgpllm",
    "simce": "btgpllm",
}
N_SEEDS = 5


def read_case(folder: Path, name: str) -> tuple[list[Split], np.ndarray]:
    """Return a case's splits, and the test rows' noise-free values, or their y if it has none."""
    frame = pd.read_csv(folder / f"{name}.csv")
    X = frame.drop(columns=["y", "f", "test", "fold"], errors="ignore").to_numpy()
    y, truth = frame.y.to_numpy(), frame.get("f", frame.y).to_numpy()
    tests = [frame.fold == k for k in range(10)] if "fold" in frame else [frame.test == 1]
    splits = [Split(X[~test], y[~test], X[test], y[test]) for test in tests]
    return splits, np.concatenate([truth[test] for test in tests])


def run_tgp(data: Split, model: str, seed: int, traced: bool = False) -> tuple[float, np.ndarray]:
    """Return tgp's CPU seconds, and its means and stds or else its trace of the log posterior."""
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"X": data.X, "y": data.y, "queries": data.X_test}.items():
            np.savetxt(Path(folder, name), array)
        script = Path(__file__).with_name("tgp.R")
        command = ["Rscript", script, folder, model, str(seed), str(traced).upper()]
        return float(subprocess.check_output(command)), np.loadtxt(Path(folder, "result"))


def run_sklgp(data: Split, seed: int) -> tuple[float, np.ndarray]:
    """Return the CPU seconds of a fit and a prediction, and the means and stds."""
    start = time.process_time()
    model = TreedGPRegressor(random_state=seed).fit(data.X, data.y)
    result = np.column_stack(model.predict(data.X_test, return_std=True))
    return time.process_time() - start, result


def scores(runs: list[tuple[float, np.ndarray]], y: np.ndarray, truth: np.ndarray) -> dict:
    """Pool the runs on a case's splits."""
    mean, std = np.vstack([result for _, result in runs]).T
    return {
        "CPU s": sum(seconds for seconds, _ in runs),
        "RMSE": np.sqrt(np.mean((mean - truth) ** 2)),
        "NLPD": metrics.negative_log_predictive_density(y, mean, std),
        "90% coverage": metrics.interval_coverage(y, mean, std, confidence=0.9),
    }


def beside_tgp(name: str, folder: Path) -> pd.DataFrame:
    """Fit and predict with defaults on both sides: tgp once, and sklgp with several seeds."""
    splits, truth = read_case(folder, name)
    y = np.concatenate([data.y_test for data in splits])
    rows = {
        f"seed {seed}": scores([run_sklgp(data, seed) for data in splits], y, truth)
        for seed in range(N_SEEDS)
    }
    table = pd.DataFrame(rows).T
    table.loc["median"] = table.median()
    table.loc["tgp"] = scores([run_tgp(data, TGP_MODELS[name], 1) for data in splits], y, truth)
    return table.assign(speedup=table["CPU s"]["tgp"] / table["CPU s"])


def mixing(name: str, n_tgp_runs: int, folder: Path) -> pd.DataFrame:
    """Count effective samples of the log posterior, by ArviZ, per CPU second of fitting."""
    data, rows = read_case(folder, name)[0][0], {"sklgp": [], "tgp": []}
    if name == "motorcycle":
        data = data._replace(X=np.vstack([data.X, data.X_test]), y=np.append(data.y, data.y_test))
    for seed in range(2 * N_SEEDS):
        start = time.process_time()
        trace = TreedGPRegressor(random_state=seed).fit(data.X, data.y).trace_["log_posterior"]
        rows["sklgp"].append((time.process_time() - start, float(arviz.ess(trace))))
    for seed in range(n_tgp_runs):
        seconds, trace = run_tgp(data, TGP_MODELS[name], seed + 1, traced=True)
        rows["tgp"].append((seconds, float(arviz.ess(trace[None]))))
    means = {name: [len(runs), *np.mean(runs, axis=0)] for name, runs in rows.items()}
    table = pd.DataFrame(means, index=["runs", "CPU s", "ESS"]).T
    table["ESS per s"] = table["ESS"] / table["CPU s"]
    return table.assign(ratio=table["ESS per s"] / table["ESS per s"]["tgp"])


def structure(folder: Path) -> pd.DataFrame:
    """Show what the posterior says of each column, where the truth is known."""
    rows = {}
    for name in ("friedman", "simce"):
        data = read_case(folder, name)[0][0]
        model = TreedGPRegressor().fit(data.X, data.y)
        rows[f"{name}: linear"] = pd.Series(model.linear_probability_)
        rows[f"{name}: split"] = pd.Series(model.split_probability_)
    return pd.DataFrame(rows).T


def blocks(X: np.ndarray) -> np.ndarray:
    """Return a function of four rectangles, with jumps between them."""
    a, b = X.T
    left = np.where(b <= 0.6, np.sin(10 * a) * np.cos(8 * b), 3 + a - b)
    return np.where(a <= 0.4, left, np.where(b <= 0.3, -2, 1.5 + 0.5 * np.sin(4 * a + 3 * b)))


def run_blocks(n_rows: int) -> dict[str, float]:
    """Fit this many noisy rows, and predict 2,000 others."""
    rng = np.random.default_rng(0)
    X_test, X = rng.random((2000, 2)), rng.random((n_rows, 2))
    y = blocks(X) + rng.normal(0, 0.1, n_rows)
    start = time.process_time()
    model = TreedGPRegressor().fit(X, y)
    fitted = time.process_time()
    errors = model.predict(X_test, return_std=True)[0] - blocks(X_test)
    return {
        "fit s": fitted - start,
        "predict s": time.process_time() - fitted,
        "RMSE": np.sqrt(np.mean(errors**2)),
        "median error": np.median(np.abs(errors)),
        "leaves": model.trace_["n_leaves"].mean(),
        "peak MB": peak_megabytes(),
    }


def scale(_: Path) -> pd.DataFrame:
    """Compare 20,000 rows with a tenth of them."""
    table = pd.DataFrame({n_rows: in_new_process(run_blocks, n_rows) for n_rows in (2000, 20000)}).T
    return table.assign(ratio=table["fit s"] / table["fit s"].iloc[0])


if __name__ == "__main__":
    main(
        __doc__,
        {name: partial(beside_tgp, name) for name in TGP_MODELS}
        | {
            "mixing-motorcycle": partial(mixing, "motorcycle", 8),
            "mixing-blocks": partial(mixing, "blocks", 1),
            "structure": structure,
            "scale": scale,
        },
    )
