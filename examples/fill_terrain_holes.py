"""
Fill holes in real terrain
==========================

Cut holes in the 138,632 elevations of the Jacksboro fault that ship with matplotlib, fill them
with no settings, and check the error bars against the truth.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook

from sklgp import LocalApproxGPRegressor, metrics

elevation = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"]
X = np.indices(elevation.shape).reshape(2, -1).T
y = elevation.ravel()

rng = np.random.default_rng(0)
hidden = np.zeros(len(y), dtype=bool)
for center, radius in zip(
    rng.random((150, 2)) * elevation.shape, rng.uniform(2, 12, 150), strict=True
):
    hidden |= np.linalg.norm(X - center, axis=1) < radius

# %%
# Fit on what is left, and predict the holes.
start = time.perf_counter()
model = LocalApproxGPRegressor(n_jobs=-1).fit(X[~hidden], y[~hidden])
mean, std = model.predict(X[hidden], return_std=True)
seconds = time.perf_counter() - start

print(f"Fitted {(~hidden).sum():,} points and predicted {hidden.sum():,} in {seconds:.1f} s")
print(f"RMSE          {np.sqrt(np.mean((mean - y[hidden]) ** 2)):.1f} m")
print(f"CRPS          {metrics.crps(y[hidden], mean, std):.1f} m")
print(f"95% coverage  {metrics.interval_coverage(y[hidden], mean, std):.3f}")

# %%
# The standard deviation grows toward the middle of a hole, and with the roughness around it.
filled, spread = y.astype(float), np.full(len(y), np.nan)
filled[hidden], spread[hidden] = mean, std
heights = {"cmap": "terrain", "vmin": y.min(), "vmax": y.max()}
panels = [
    ("Truth, with the holes outlined", y, heights),
    ("Holes filled", filled, heights),
    ("Standard deviation", spread, {"cmap": "magma_r", "vmin": 0}),
]
figure, axes = plt.subplots(1, 3, figsize=(16, 4.4), layout="constrained")
for ax, (title, values, colors) in zip(axes, panels, strict=True):
    figure.colorbar(ax.imshow(values.reshape(elevation.shape), **colors), label="metres")
    ax.set(title=title, xticks=[], yticks=[])
axes[0].contour(hidden.reshape(elevation.shape), [0.5], colors="black", linewidths=0.5)
figure.savefig("terrain.png", dpi=110)
print("Saved terrain.png")
