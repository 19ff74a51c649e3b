"""
Does dividing the data predict better?
======================================

In their comment on Page and Quintana (2016), Gramacy and Lee compared four models of school scores
by repeated 10-fold cross-validation. This repeats that study on any table with two coordinates, a
covariate and a score. Folds differ far more than models do, so each model is judged by its
difference from the stationary one on the same folds.

The table here is simulated. To use your own, call ``study(pandas.read_csv(path), ...)``.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedKFold

import sklgp
from sklgp.datasets import make_overlapping_groups

N_FOLDS = 10


def study(table, locations, covariate, score, n_repeats=2):
    """Return each model's mean squared error and log loss, with a row for each fold."""
    X, y = table[[*locations, covariate]], table[score]
    models = {
        "stationary": sklgp.KrigingRegressor(spatial_features=locations),
        "treed": sklgp.TreedGPRegressor(),
        "local": sklgp.LocalApproxGPRegressor(spatial_features=locations),
        "clusters": sklgp.ProductPartitionRegressor(spatial_features=locations),
    }
    folds = []
    for train, test in RepeatedKFold(n_splits=N_FOLDS, n_repeats=n_repeats, random_state=0).split(
        X
    ):
        losses = {}
        for name, model in models.items():
            model.fit(X.iloc[train], y.iloc[train])
            X_test, y_test = X.iloc[test], y.iloc[test]
            losses["MSPE", name] = np.mean((model.predict(X_test) - y_test) ** 2)
            losses["NLPD", name] = -model.log_predictive_density(X_test, y_test).mean()
        folds.append(pd.Series(losses))
    return pd.DataFrame(folds)


def paired_differences(losses):
    """Return each model's mean loss, and its mean difference from the first with a standard error.

    Folds share their training rows, so the error has Nadeau and Bengio's (2003) correction.
    """
    differences = losses.sub(losses["stationary"], axis=0)
    error = differences.std() * np.sqrt(1 / len(losses) + 1 / (N_FOLDS - 1))
    return pd.DataFrame({"mean": losses.mean(), "difference": differences.mean(), "error": error})


if __name__ == "__main__":
    # No tree describes groups that mingle, and its chains rightly disagree.
    warnings.filterwarnings("ignore", "The chains disagree")
    rows, scores, _ = make_overlapping_groups(150, random_state=0)
    schools = pd.DataFrame(rows, columns=["east", "north", "education"]).assign(score=scores)
    found = study(schools, ["east", "north"], "education", "score")

    figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for ax, metric in zip(axes, ["MSPE", "NLPD"], strict=True):
        summary = paired_differences(found[metric])
        print(f"\n{metric}\n{summary.round(3)}")
        for name in summary.index[1:]:
            differences = found[metric, name] - found[metric, "stationary"]
            ax.plot([name] * len(differences), differences, "o", color="0.7")
            ax.errorbar(name, *summary.loc[name, "difference":], fmt="s", capsize=5, color="C0")
        ax.axhline(0, color="black", linewidth=0.8)
        ax.set_title(f"{metric} minus the stationary model's, by fold")
        ax.margins(x=0.15)
    figure.savefig("paired_study.png", dpi=100)

# %%
# Where groups mingle, no model knows which group a new row is in, so all squared errors are
# large. The log loss shows what the clusters add: they know the few values that a score can take.
