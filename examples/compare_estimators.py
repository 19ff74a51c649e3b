"""
Compare the estimators on spatial blocks
========================================

Score five estimators and scikit-learn's GP on 400 heights of real terrain. Each fold holds out
whole blocks, which tests how well a model fills gaps.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import cross_val_score

import sklgp
from sklgp.metrics import neg_crps_scorer
from sklgp.model_selection import SpatialBlockKFold

terrain = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"][100:200, 100:200]
pixels = np.random.default_rng(0).choice(terrain.size, 400, replace=False)
row, column = np.unravel_index(pixels, terrain.shape)
X, y = np.column_stack([row, column]), terrain[row, column]
folds = list(SpatialBlockKFold(5, block_size=20).split(X))

# %%
# scikit-learn's GP gets a kernel that suits these data. The others use their defaults.
baseline = GaussianProcessRegressor(1.0 * Matern([10, 10]), alpha=1e-5, normalize_y=True)
models = {
    "kriging": sklgp.KrigingRegressor(),
    "local": sklgp.LocalApproxGPRegressor(),
    "treed": sklgp.TreedGPRegressor(),
    "stacked": sklgp.StackedSpatialRegressor(),
    "wavelet": sklgp.WaveletSVGPRegressor(),
}
scorings = {"RMSE": "neg_root_mean_squared_error", "CRPS": neg_crps_scorer}

# %%
# Folds differ more than models do, so subtract scikit-learn's loss within each fold. In the figure
# each dot is a fold, and below zero a model wins it.
figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for ax, (metric, scoring) in zip(axes, scorings.items(), strict=True):
    reference = -cross_val_score(baseline, X, y, cv=folds, scoring=scoring)
    print(f"\n{metric + ', m':14}{'mean':>6}  paired difference")
    print(f"{'scikit-learn':14}{reference.mean():6.1f}")
    for name, model in models.items():
        losses = -cross_val_score(model, X, y, cv=folds, scoring=scoring)
        differences = losses - reference
        mean, error = differences.mean(), differences.std(ddof=1) / np.sqrt(len(folds))
        print(f"{name:14}{losses.mean():6.1f}  {mean:+.1f} +- {error:.1f}")
        ax.plot([name] * len(folds), differences, "o", color="0.7")
        ax.errorbar(name, mean, error, fmt="s", capsize=5, color="C0")
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(title=f"{metric} minus scikit-learn's: mean and standard error", ylabel="metres")
    ax.margins(x=0.1)
figure.savefig("compare_estimators.png", dpi=100)

# %%
# An exact GP with a suitable kernel is hard to beat on 400 rows: the other models are built for
# more rows, or for data with regimes. Five folds that share training rows give only a rough
# standard error, so small differences may not repeat on other data.
