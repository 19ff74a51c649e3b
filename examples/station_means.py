"""
Stations in time: the mean at a new station
===========================================

Twenty stations measure for 60 days. All share each day's weather, and each has a lasting quirk of
its own. The defaults find both. With one kernel alone, the quirk of a new station seems to average
out over the days, and the intervals for its mean are too narrow.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from sklgp import StackedSpatialRegressor

rng = np.random.default_rng(1)
places = pd.DataFrame(rng.random((35, 2)), columns=["east", "north"])
X = places.merge(pd.DataFrame({"date": pd.date_range("2025-03-01", periods=60)}), how="cross")
weather = 2 * gaussian_filter1d(rng.standard_normal(60), 1)
y = (weather + rng.normal(0, 0.25, (35, 1)) + rng.normal(0, 0.4, (35, 60))).ravel()
station = np.repeat(np.arange(35), 60)
is_new = station >= 20

figure, axes = plt.subplots(2, sharex=True, sharey=True, figsize=(8, 6), layout="constrained")
for axis, structure in zip(axes, ["auto", None], strict=True):
    model = StackedSpatialRegressor(structure=structure).fit(X[~is_new], y[~is_new])
    mean, std = model.predict_average(
        X[is_new], station[is_new], return_std=True, include_noise=True
    )
    axis.errorbar(range(15), mean, 1.96 * std, fmt="o", capsize=3, label="Predicted, 95% interval")
    axis.plot(y[is_new].reshape(15, 60).mean(axis=1), "kx", label="Measured")
    found = "\n".join(model.structure_) or "one kernel"
    axis.set(title=f"structure={structure!r}: {found}", ylabel="Mean over 60 days")
axes[1].set_xlabel("New station")
axes[1].legend()
plt.show()
