"""
Compare the estimators on spatial blocks
========================================

Score all five estimators and scikit-learn's GP on real terrain, holding out whole blocks. Folds
differ far more than models do, so compare models by their differences within each fold.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.model_selection import GroupKFold, cross_val_score

import sklgp
from sklgp.metrics import neg_crps_scorer

terrain = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"][100:200, 100:200]
rng = np.random.default_rng(0)
X = np.column_stack(np.unravel_index(rng.choice(terrain.size, 400, replace=False), terrain.shape))
y, blocks = terrain[tuple(X.T)], X // 20 @ [5, 1]

models = {
    "scikit-learn": GaussianProcessRegressor(
        1.0 * Matern([10, 10]) + WhiteKernel(0.01), normalize_y=True
    ),
    "kriging": sklgp.KrigingRegressor(),
    "local": sklgp.LocalApproxGPRegressor(),
    "treed": sklgp.TreedGPRegressor(),
    "stacked": sklgp.StackedSpatialRegressor(),
    "wavelet": sklgp.WaveletSVGPRegressor(),
}

# %%
# Each dot is one fold. Below zero a model beats scikit-learn's GP on that fold.
figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
for ax, (metric, scoring) in zip(
    axes, [("RMSE", "neg_root_mean_squared_error"), ("CRPS", neg_crps_scorer)], strict=True
):
    losses = -np.array(
        [
            cross_val_score(model, X, y, groups=blocks, cv=GroupKFold(5), scoring=scoring)
            for model in models.values()
        ]
    )
    differences = losses - losses[0]
    errors = differences.std(axis=1, ddof=1) / np.sqrt(5)
    for name, loss, difference, error in zip(models, losses, differences, errors, strict=True):
        print(f"{metric} {name:13}{loss.mean():6.1f} m, {difference.mean():+.1f} +- {error:.1f}")
    ax.plot(list(models)[1:], differences[1:], "o", color="0.7")
    ax.errorbar(list(models)[1:], differences[1:].mean(axis=1), errors[1:], fmt="s", capsize=5)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(title=f"{metric} minus scikit-learn's, with its standard error", ylabel="metres")
figure.savefig("compare_estimators.png", dpi=100)
