"""
A narrow peak under noise
=========================

A burst holds about twenty of 5,000 noisy rows. One kernel takes it for noise, and is sure of that.
By default the fit notices what it has missed, and gives the burst a term of its own.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import LocalApproxGPRegressor


def signal(t):
    """Return a slow wave, with one short burst."""
    return np.sin(6 * t) + 3 * np.exp(-(((t - 0.4) / 0.002) ** 2))


rng = np.random.default_rng(0)
t = rng.random(5000)
y = signal(t) + rng.normal(size=len(t))
grid = np.linspace(0.37, 0.43, 600)

figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
for ax, structure in zip(axes, [None, "auto"], strict=True):
    model = LocalApproxGPRegressor(structure=structure).fit(t[:, None], y)
    mean, std = model.predict(grid[:, None], return_std=True, include_noise=False)
    print(f"structure={structure!r} found {model.structure_}")
    ax.plot(t, y, ".", color="0.7", markersize=3, label="rows")
    ax.plot(grid, signal(grid), "k--", linewidth=1, label="truth")
    ax.plot(grid, mean, label="mean")
    ax.fill_between(grid, mean - 1.96 * std, mean + 1.96 * std, alpha=0.3, label="95% interval")
    ax.set(xlim=grid[[0, -1]], xlabel="t", title=f"structure={structure!r}")
axes[0].set_ylabel("y")
axes[1].legend(loc="upper right")
figure.savefig("narrow_peak.png", dpi=100)
print("Saved narrow_peak.png")
