"""Voronoi regions, clusters and convolutions."""

import runpy
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import peers
import sklgp
from measure import Row, Run, comparison, evaluate, fit_and_predict, median, scores, table
from problems import Split, read_folds, simulated
from sklgp.datasets import make_front, make_gaussian_field, make_overlapping_groups, make_ripples

# Models meet data here that do not suit them.
warnings.filterwarnings("ignore", "The chains disagree")


def own_scores(model: Any, data: Split) -> Row:
    """Run one of our estimators, and take the NLPD from its own distribution."""
    row = evaluate(model, data)
    return row | {"NLPD": -model.log_predictive_density(data.X_test, data.y_test).mean()}


def fronts(_: Path) -> pd.DataFrame:
    """Slanted and curved fronts.

    ``make_front`` with 500 rows, and 2,000 to predict. Figures are means over the seeds 0 to 2, and
    the NLPD is that of each model's own distribution, whose best possible value is -1.58. "Near" is
    the coverage of the mean plus or minus 1.96 std, within 0.05 of the front.
    """
    rows = []
    for shape in ("slant", "disc"):
        for name in ("VoronoiGP", "TreedGP", "LocalApproxGP"):
            seeds = []
            for seed in range(3):
                data = simulated(make_front, 500, 2000, seed, shape=shape)
                model = getattr(sklgp, f"{name}Regressor")(random_state=seed)
                row = own_scores(model, data)
                east, north = data.X_test.T
                distances = np.hypot(east - 0.5, north - 0.5) - 0.3
                if shape == "slant":
                    distances = (north - 0.2 - 0.6 * east) / np.hypot(1, 0.6)
                near = np.abs(distances) < 0.05
                mean, std = model.predict(data.X_test[near], return_std=True)
                seeds.append(row | {"Near": np.mean(np.abs(data.y_test[near] - mean) < 1.96 * std)})
            rows.append({"Front": shape, "Model": name, **pd.DataFrame(seeds).mean()})
    return table(rows, "Front", "Model", "RMSE", "NLPD", "Coverage", "Near", "Seconds")


def groups(_: Path) -> pd.DataFrame:
    """Groups that overlap.

    ``make_overlapping_groups`` with 600 rows, and 2,000 to predict. The NLPD is that of each
    model's own distribution. "Rand" is the adjusted Rand index of ``labels_`` and the true groups.
    """
    X, y, truth = make_overlapping_groups(2600, random_state=0)
    data = Split(X[:600], y[:600], X[600:], y[600:])
    rows = []
    for cohesion in ("auxiliary", "double_dipper", "centroid", "diameter"):
        model = sklgp.ProductPartitionRegressor(cohesion=cohesion, spatial_features=[0, 1])
        row = own_scores(model, data) | {"Clusters": model.clusters_.n_clusters}
        rows.append(
            {"Model": cohesion, "Rand": adjusted_rand_score(truth[:600], model.labels_), **row}
        )
    rows.append({"Model": "TreedGP", **own_scores(sklgp.TreedGPRegressor(), data)})
    local = sklgp.LocalApproxGPRegressor(spatial_features=[0, 1])
    rows.append({"Model": "LocalApproxGP", **own_scores(local, data)})
    return table(rows, "Model", "RMSE", "NLPD", "Clusters", "Rand", "Seconds")


def sppm(folder: Path) -> pd.DataFrame:
    """School scores.

    ppmSuite's ``sppm`` has our default cohesion, its third, and its own default of 1,100 sweeps. It
    takes no covariate, so it gets least squares residuals. Our figures are medians of five seeds.
    "Clusters alone" has ``stationary_weight=0``.
    """
    (data,) = read_folds(folder, "simce")

    def squared(run: Run) -> Row:
        row = scores(run, data)
        return row | {"MSPE": row["RMSE"] ** 2}

    def seeds(weight: float | str) -> Row:
        options = {"spatial_features": [0, 1], "stationary_weight": weight}
        models = (sklgp.ProductPartitionRegressor(random_state=k, **options) for k in range(5))
        return median(squared(fit_and_predict(model, data)) for model in models)

    ours, theirs = {"sklgp": seeds("auto"), "sklgp, clusters alone": seeds(0)}, {}
    if peers.version("ppmSuite"):
        seconds, result = peers.run_r("sppm.R", data, 3)
        theirs["ppmSuite"] = squared(Run(seconds, *result.T))
    rows = comparison("simce", ours, theirs)
    return table(rows, "Data", "Model", "MSPE", "NLPD", "Seconds", "Speedup")


def study(folder: Path) -> pd.DataFrame:
    """A paired study of the school scores.

    ``examples/paired_study.py`` on all the rows of ``simce``: three repeats of ten folds. A
    difference is from the stationary model on the same folds, and its standard error allows for
    their shared rows.
    """
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "paired_study.py"))
    schools = pd.read_csv(folder / "simce.csv")
    found = example["study"](schools, ["lon", "lat"], "mother_education", "y", n_repeats=3)
    parts = {metric: example["paired_differences"](found[metric]) for metric in ("MSPE", "NLPD")}
    summary = pd.concat(parts, names=["Loss", "Model"]).reset_index()
    return summary.set_axis(["Loss", "Model", "Mean", "Difference", "Standard error"], axis=1)


def ripples(_: Path) -> pd.DataFrame:
    """Detail in one corner.

    ``make_ripples`` with 100,000 rows and 5,000 to predict, for the seeds 0 to 2.
    """
    rows = []
    for seed in range(3):
        data = simulated(make_ripples, 100_000, 5000, seed)
        for name in ("TreedConvolution", "WaveletSVGP", "LocalApproxGP"):
            model = getattr(sklgp, f"{name}Regressor")()
            row = evaluate(model, data)
            leaves = {"Leaves": model.tree_.n_leaves} if hasattr(model, "tree_") else {}
            rows.append({"Seed": seed, "Model": name, **row, **leaves})
    return table(rows, "Seed", "Model", "RMSE", "Coverage", "Leaves", "Seconds")


def stationary(_: Path) -> pd.DataFrame:
    """Stationary data.

    Ten draws of ``make_gaussian_field`` with noise 0.3, at each size. The figures count the fits of
    the convolution whose ``tree_`` has one leaf, and give the stationary process's mean weight.
    """
    rows = []
    for n_rows in (500, 5000, 50_000):
        fields = (make_gaussian_field(n_rows, noise=0.3, random_state=seed) for seed in range(10))
        models = [sklgp.TreedConvolutionRegressor().fit(*field) for field in fields]
        rows.append(
            {
                "Rows": n_rows,
                "One leaf": sum(model.tree_.n_leaves == 1 for model in models),
                "Stationary weight": np.mean([model.stationary_weight_ for model in models]),
            }
        )
    return pd.DataFrame(rows)


CASES = [fronts, groups, sppm, study, ripples, stationary]
