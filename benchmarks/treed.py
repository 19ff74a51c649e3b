"""Treed GPs."""

from pathlib import Path

import numpy as np
import pandas as pd

import peers
from measure import (
    Row,
    Run,
    comparison,
    evaluate,
    fit_and_predict,
    in_new_process,
    median,
    peak_megabytes,
    scores,
    table,
    timed,
)
from problems import Split, read_folds, simulated
from sklgp import TreedGPRegressor
from sklgp.datasets import make_blocks, make_exp2d

TGP_MODELS = {
    "sin": "btgp",
    "friedman": "bgpllm",
    "exp2d": "btgp",
    "blocks": "btgp",
    "transonic": "btgpllm",
    "motorcycle": "btgpllm",
    "simce": "btgpllm",
}


def run_tgp(name: str, data: Split, seed: int = 1) -> Run:
    """Fit and predict with tgp's defaults."""
    seconds, result = peers.run_r("tgp.R", data, TGP_MODELS[name], seed, False)
    return Run(seconds, *result.T)


def pooled(runs: list[Run], folds: list[Split]) -> Row:
    """Score the runs on a data set's folds as one."""
    seconds, means, stds = zip(*runs, strict=True)
    # Only a single split comes with its truth.
    data = folds[0]._replace(y_test=np.concatenate([fold.y_test for fold in folds]))
    return scores(Run(sum(seconds), np.concatenate(means), np.concatenate(stds)), data)


def tgp(folder: Path) -> pd.DataFrame:
    """Speed and accuracy.

    tgp runs once, with the model that suits the case: ``btgp`` for sin, exp2d and blocks,
    ``bgpllm`` for friedman, and ``btgpllm`` for the rest. Our figures are medians of five seeds,
    with all chains on one thread. Motorcycle is ten folds together.
    """
    rows = []
    for name in TGP_MODELS:
        folds, theirs = read_folds(folder, name), {}
        seeds = [
            pooled(
                [fit_and_predict(TreedGPRegressor(random_state=seed), one) for one in folds], folds
            )
            for seed in range(5)
        ]
        ours = median(seeds) | {"Worst NLPD": max(row["NLPD"] for row in seeds)}
        if peers.version("tgp"):
            theirs["tgp"] = pooled([run_tgp(name, fold) for fold in folds], folds)
        rows += comparison(name, {"sklgp": ours}, theirs)
    return table(rows, "Data", "Model", "RMSE", "NLPD", "Worst NLPD", "Seconds", "Speedup")


def mixing(folder: Path) -> pd.DataFrame:
    """Mixing.

    ArviZ's bulk effective sample size of the log posterior, over all chains, per second of fitting
    with burn-in included. Figures are means over the runs. tgp predicts nothing here, but its time
    includes writing its trace.
    """
    import arviz

    rows = []
    for name, n_tgp_runs in {"motorcycle": 8, "blocks": 1}.items():
        data, runs = read_folds(folder, name)[0], {"sklgp": [], "tgp": []}
        if name == "motorcycle":
            data = data._replace(X=np.r_[data.X, data.X_test], y=np.r_[data.y, data.y_test])
        for seed in range(10):
            seconds, model = timed(TreedGPRegressor(random_state=seed).fit, data.X, data.y)
            runs["sklgp"].append((seconds, float(arviz.ess(model.trace_["log_posterior"]))))
        for seed in range(n_tgp_runs if peers.version("tgp") else 0):
            seconds, trace = peers.run_r("tgp.R", data, TGP_MODELS[name], seed + 1, True)
            runs["tgp"].append((seconds, float(arviz.ess(trace[None]))))
        for model in filter(runs.get, runs):
            seconds, size = np.mean(runs[model], axis=0)
            figures = {"Runs": len(runs[model]), "ESS": size, "ESS per second": size / seconds}
            rows.append({"Data": name, "Model": model, **figures})
        if runs["tgp"]:
            rows[-2]["Speedup"] = rows[-2]["ESS per second"] / rows[-1]["ESS per second"]
    return pd.DataFrame(rows)


def agreement(folder: Path) -> pd.DataFrame:
    """Chains that agree.

    R-hat of the log posterior over ten seeds, and the seconds of a fit.
    """
    rows = []
    for name in ("blocks", "transonic", "exp2d"):
        (data,) = read_folds(folder, name)
        fits = [
            timed(TreedGPRegressor(random_state=seed).fit, data.X, data.y) for seed in range(10)
        ]
        r_hats = [model.r_hat_["log_posterior"] for _, model in fits]
        figures = {"Median R-hat": np.median(r_hats), "Worst R-hat": max(r_hats)}
        rows.append({"Data": name, **figures, "Seconds": np.median([one[0] for one in fits])})
    return pd.DataFrame(rows)


def exp2d(folder: Path) -> pd.DataFrame:
    """The error on exp2d.

    RMSE over 20 seeds of the chains on the file's rows, and over 20 new sets of 200 rows from
    ``make_exp2d`` with the same noise.
    """
    problems = {
        "exp2d": read_folds(folder, "exp2d") * 20,
        "new rows": [simulated(make_exp2d, 200, 1000, seed, noise=0.01) for seed in range(20)],
    }
    rows = []
    for name, splits in problems.items():
        runs = {
            "sklgp": lambda data, seed: fit_and_predict(TreedGPRegressor(random_state=seed), data),
            "tgp": lambda data, seed: run_tgp("exp2d", data, seed + 1),
        }
        for model in ["sklgp", "tgp"] if peers.version("tgp") else ["sklgp"]:
            errors = [scores(runs[model](one, k), one)["RMSE"] for k, one in enumerate(splits)]
            figures = {"RMSE": np.mean(errors), "Median RMSE": np.median(errors)}
            rows.append({"Data": name, "Model": model, **figures, "Worst RMSE": max(errors)})
    return pd.DataFrame(rows)


def structure(folder: Path) -> pd.DataFrame:
    """What the posterior finds.

    Each column's posterior probability, in order. In friedman only the first three of ten act
    non-linearly. simce has no known regimes.
    """
    rows = []
    for name, event, attribute in [
        ("friedman", "acts only linearly", "linear_probability_"),
        ("simce", "is split", "split_probability_"),
    ]:
        data = read_folds(folder, name)[0]
        values = getattr(TreedGPRegressor().fit(data.X, data.y), attribute)
        text = " ".join(f"{value:.2f}" for value in values)
        rows.append({"Data": name, "The column": event, "Probabilities": text})
    return pd.DataFrame(rows)


def run_blocks(n_rows: int) -> Row:
    """Fit this many noisy rows, and predict 2,000 others."""
    X_test, truth = make_blocks(2000, noise=0, random_state=1)
    data = Split(*make_blocks(n_rows, random_state=0), X_test, truth)
    return {"Rows": n_rows, **evaluate(TreedGPRegressor(), data), "Peak MB": peak_megabytes()}


def scale(_: Path) -> pd.DataFrame:
    """Large leaves.

    ``make_blocks``, with 2,000 other rows to predict.
    """
    rows = [in_new_process(run_blocks, n_rows) for n_rows in (2000, 10_000, 100_000)]
    return table(rows, "Rows", "RMSE", "Seconds", "Peak MB")


CASES = [tgp, exp2d, mixing, agreement, structure, scale]
