"""Honest error bars."""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import delayed

from everyday import ESTIMATORS
from measure import Row, on_all_cores
from simulated import SEEN, UNSEEN, Sample

N_SEEDS = 20
AIMS = {"New rows": (0.92, 0.98), "Function": (0.88, 1), "Averages": (0.88, 1)}


def covered(model: object, data: Sample) -> Row:
    """Return the coverages of a fitted model, and its squared error beside the true model's."""
    low, high = model.predict_interval(data.X_new)
    f_low, f_high = model.predict_interval(data.X_new, include_noise=False)
    mean, covariance = model.predict(data.X_new, return_cov=True, include_noise=False)
    quarters = np.argsort(np.argsort(data.X_new[:, 0])) * 4 // len(mean)
    groups = np.vstack([np.ones(len(mean)), quarters == np.arange(4)[:, None]])
    errors = groups @ (mean - data.f_new)
    variances = np.einsum("gi,ij,gj->g", groups, covariance, groups)
    return {
        "New rows": np.mean((low <= data.y_new) & (data.y_new <= high)),
        "Function": np.mean((f_low <= data.f_new) & (data.f_new <= f_high)),
        "Averages": np.mean(errors**2 <= 1.96**2 * variances),
        "own": np.mean((mean - data.f_new) ** 2),
        "best": np.mean((data.best - data.f_new) ** 2),
    }


def one_seed(kind: str, seed: int, models: list[str]) -> list[Row]:
    """Return each model's figures on one data set."""
    data = (SEEN | UNSEEN)[kind].draw(seed)
    return [
        {"Data": kind, "Estimator": name, **covered(ESTIMATORS[name]().fit(data.X, data.y), data)}
        for name in models
    ]


def cells(kinds: list[str], models: list[str], n_seeds: int) -> pd.DataFrame:
    """Return the means over the seeds, for each kind and model."""
    tasks = [delayed(one_seed)(kind, seed, models) for kind in kinds for seed in range(n_seeds)]
    runs = pd.DataFrame([row for rows in on_all_cores(tasks) for row in rows])
    means = runs.groupby(["Data", "Estimator"], sort=False).mean().reset_index()
    return means.assign(Error=np.sqrt(means.pop("own") / means.pop("best")))


def suite(_: Path) -> pd.DataFrame:
    """Simulated data.

    Each kind is a Gaussian process, simulated with 20 seeds. The first three figures are the shares
    inside 95% intervals: of new measurements, of the noise-free function, and of its averages over
    all 200 new rows and over each quarter of them. The aims are 0.92 to 0.98 for the first, and at
    least 0.88 for the others. "Error" is the RMSE over that of the true model. Each estimator's
    means come first, and then every kind on which it misses an aim. The "unseen" kinds were written
    after the defaults were settled. ``benchmarks/simulated.py`` defines them all.
    """
    found = cells([*SEEN, *UNSEEN], list(ESTIMATORS), N_SEEDS)
    found.insert(1, "Kinds", np.where(found.Data.isin(list(SEEN)), "seen", "unseen"))
    means = found.groupby(["Kinds", "Estimator"], sort=False).mean(numeric_only=True).reset_index()
    means.insert(
        0, "Data", [f"all {len(SEEN if one == 'seen' else UNSEEN)}" for one in means.Kinds]
    )
    is_met = np.all([found[name].between(*aim) for name, aim in AIMS.items()], axis=0)
    return pd.concat([means, found[~is_met]], ignore_index=True)


CASES = [suite]
