"""
Maximum likelihood against cross validation
===========================================

After Bachoc (2013). Draw a field of smoothness 3/2 and fit kernels of the right and of wrong
smoothness. With the right one, maximum likelihood is best. With a wrong one its error bars have
the wrong size, while those of leave-one-out cross validation stay close.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Matern

from sklgp import KrigingRegressor

# A kernel that is too rough asks for an ever longer range, and so ends on a bound.
warnings.simplefilter("ignore", ConvergenceWarning)

rng = np.random.default_rng(0)
nus, criteria = [0.5, 1.5, 3.5], {"ml": "maximum likelihood", "loo": "cross validation"}
errors, z_scores = np.empty((2, len(criteria), 40, len(nus)))
for run in range(40):
    X = rng.random((400, 2))
    y = KrigingRegressor(Matern(0.4, nu=1.5)).sample_y(X, random_state=rng)[:, 0]
    for i, criterion in enumerate(criteria):
        for j, nu in enumerate(nus):
            model = KrigingRegressor(1.0 * Matern(0.3, (0.01, 10), nu), criterion=criterion)
            mean, std = model.fit(X[:100], y[:100]).predict(X[100:], return_std=True)
            errors[i, run, j] = np.sqrt(np.mean((y[100:] - mean) ** 2))
            z_scores[i, run, j] = np.sqrt(np.mean(((y[100:] - mean) / std) ** 2))

# %%
# Honest error bars give z-scores with a root mean square of 1.
figure, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
titles = ["Test RMSE", "Root mean square of the test z-scores"]
for ax, results, title in zip(axes, [errors, z_scores], titles, strict=True):
    for i, label in enumerate(criteria.values()):
        style = {
            "patch_artist": True,
            "boxprops": {"facecolor": f"C{i}"},
            "medianprops": {"color": "k"},
        }
        boxes = ax.boxplot(
            results[i], positions=np.arange(3) + 0.3 * i - 0.15, widths=0.25, **style
        )
        boxes["boxes"][0].set_label(label)
    ax.set_xticks(range(3), ["0.5: too rough", "1.5: right", "3.5: too smooth"])
    ax.set(title=title, xlabel="smoothness nu of the fitted kernel")
axes[1].axhline(1, color="0.5", linestyle="--")
axes[1].legend()
figure.savefig("wrong_smoothness.png", dpi=100)
