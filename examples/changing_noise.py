"""
Noise that changes over time
============================

A simulated sensor is quiet, is shaken by an impact, and then settles. A single noise level is too
wide before the impact and too narrow during it. Each leaf of the treed model has its own.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import KrigingRegressor, TreedGPRegressor
from sklgp.plotting import BandDisplay, IntervalCalibrationDisplay

rng = np.random.default_rng(0)
time = rng.uniform(0, 60, 1300)
since = np.maximum(time - 15, 0)
noise = np.select([time < 15, time < 38], [1.5, 25], 8)
y = -180 * np.sin(since / 4) * np.exp(-since / 9) + noise * rng.standard_normal(len(time))
X = time[:, None]

figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
for ax, color, model in zip(
    axes, ["C0", "C1"], [KrigingRegressor(), TreedGPRegressor()], strict=False
):
    model.fit(X[:300], y[:300])
    BandDisplay.from_estimator(model, X[:300], y[:300], ax=ax, color=color)
    ax.set(title=type(model).__name__, xlabel="time")
    IntervalCalibrationDisplay.from_estimator(model, X[300:], y[300:], ax=axes[2], color=color)
axes[2].set_title("Intervals on new data")
figure.savefig("changing_noise.png", dpi=100)
