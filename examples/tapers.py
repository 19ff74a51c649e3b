"""
Tapers on clustered sites
=========================

A taper links each place to the sites within its support. One support for all is too narrow between
the clusters, where the prediction falls back to the mean. An adaptive taper widens there.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import TaperedGPRegressor

rng = np.random.default_rng(0)
frequencies = rng.normal(0, 7, (2, 300)) / np.sqrt(rng.chisquare(3, 300) / 3)
phases = rng.uniform(0, 2 * np.pi, 300)


def field(X):
    """Return a random field of unit variance."""
    return np.sqrt(2 / 300) * np.cos(X @ frequencies + phases).sum(axis=1)


centers = rng.uniform(0.15, 0.85, (6, 2))
clustered = centers[rng.integers(6, size=5400)] + rng.normal(0, 0.03, (5400, 2))
X = np.vstack([clustered, rng.random((600, 2))])
y = field(X) + rng.normal(0, 0.1, len(X))

side = np.linspace(0, 1, 120)
grid = np.column_stack([axis.ravel() for axis in np.meshgrid(side, side)])
truth = field(grid)
panels = {"The field, and its sites": truth}
for taper in ("fixed", "warp", "adaptive"):
    mean = TaperedGPRegressor(taper=taper).fit(X, y).predict(grid)
    panels[f'taper="{taper}": RMSE {np.sqrt(np.mean((mean - truth) ** 2)):.2f}'] = mean

figure, axes = plt.subplots(1, 4, figsize=(15, 4), layout="constrained")
for ax, (title, values) in zip(axes, panels.items(), strict=True):
    colors = {"cmap": "RdBu_r", "vmin": -2.5, "vmax": 2.5}
    ax.imshow(values.reshape(120, 120), origin="lower", extent=(0, 1, 0, 1), **colors)
    ax.set(title=title, xticks=[], yticks=[], xlim=(0, 1), ylim=(0, 1))
axes[0].plot(*X.T, "k.", markersize=1)
figure.savefig("tapers.png", dpi=100)
print("Saved tapers.png")
