"""
A smooth field under heavy noise
================================

The noise has nine times the field's variance, so a few neighbours say next to nothing. Fourier
features average all 100,000 rows.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import FourierSVGPRegressor

rng = np.random.default_rng(0)
frequencies = rng.normal(0, 9, (2, 50))
phases = rng.uniform(0, 2 * np.pi, 50)


def field(X):
    """Return a smooth random field of unit variance."""
    return np.cos(X @ frequencies + phases).sum(axis=1) / 5


X = rng.random((100_000, 2))
y = field(X) + rng.normal(0, 3, len(X))
model = FourierSVGPRegressor().fit(X, y)

side = np.linspace(0, 1, 150)
grid = np.column_stack([axis.ravel() for axis in np.meshgrid(side, side)])
mean, std = model.predict(grid, return_std=True, include_noise=False)
errors = mean - field(grid)
print(f"95% intervals cover the field at {np.mean(np.abs(errors) < 1.96 * std):.0%} of the grid")

figure, axes = plt.subplots(1, 3, figsize=(13, 4.3), layout="constrained")
colors = {"cmap": "RdBu_r", "vmin": -3, "vmax": 3}
axes[0].scatter(*X.T, c=y, s=2, linewidths=0, **colors)
for ax, values in zip(axes[1:], (mean, field(grid)), strict=True):
    image = ax.imshow(values.reshape(150, 150), origin="lower", extent=(0, 1, 0, 1), **colors)
titles = ["Rows", f"{model.n_inducing_} waves: RMSE {np.sqrt(np.mean(errors**2)):.2f}", "The field"]
for ax, title in zip(axes, titles, strict=True):
    ax.set(title=title, xticks=[], yticks=[], xlim=(0, 1), ylim=(0, 1), aspect="equal")
figure.colorbar(image)
figure.savefig("fourier_noise.png", dpi=100)
print("Saved fourier_noise.png")
