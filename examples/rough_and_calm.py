"""
A field that is rough in one place and calm in another
======================================================

A stationary kernel has one length scale, and the roughest region sets it. In a gap in the calm
region it then forgets the rim, falls back to the overall mean, and reports a huge uncertainty.
The wavelet model and the Gibbs kernel learn where the field is rough.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from sklgp import LocalApproxGPRegressor, WaveletSVGPRegressor, metrics
from sklgp.kernels import Gibbs

rng = np.random.default_rng(0)
frequencies, phases = rng.normal(0, 45, (2, 200)), rng.uniform(0, 2 * np.pi, 200)


def height(X):
    """Return a gentle plain, with a range of mountains in the west."""
    mountains = np.cos(X @ frequencies + phases).sum(axis=1) / 10
    ridge = np.exp(-(((X[:, 0] - 0.22 - 0.08 * np.sin(6 * X[:, 1])) / 0.14) ** 2))
    return 1.5 * ridge * mountains + 1.5 * X[:, 0] ** 2 + 0.3 * np.sin(4 * X[:, 1])


X = rng.random((6000, 2))
y = height(X) + rng.normal(0, 0.02, len(X))
center, radius = np.array([0.76, 0.45]), 0.17
in_gap = np.linalg.norm(X - center, axis=1) < radius

# %%
# Fit without the gap, and score inside it.
models = {
    "Stationary": LocalApproxGPRegressor(1.0 * Matern(0.1, nu=2.5) + WhiteKernel(0.01)),
    "Wavelets": WaveletSVGPRegressor(),
    "Gibbs": LocalApproxGPRegressor(Gibbs() + WhiteKernel()),
}
titles = {}
for name, model in models.items():
    mean, std = model.fit(X[~in_gap], y[~in_gap]).predict(X[in_gap], return_std=True)
    error = np.sqrt(np.mean((mean - y[in_gap]) ** 2))
    loss = metrics.negative_log_predictive_density(y[in_gap], mean, std)
    titles[name] = f"{name}: in the gap, RMSE {error:.3f} and NLPD {loss:.2f}"
    print(titles[name])

# %%
# The top row has the predictions. Below are the truth, and the roughness that was learned.
side = np.linspace(0, 1, 120)
grid = np.column_stack([axis.ravel() for axis in np.meshgrid(side, side)])
estimates = models["Wavelets"].local_estimates(grid)
fine = np.hypot(
    np.linalg.norm(estimates.level_amplitude[:, 3:], axis=1), estimates.detail_amplitude
)
lengths = models["Gibbs"].kernel_.k1.local_length_scale(grid)[:, 0]

heights = {"cmap": "terrain", "vmin": -1.5, "vmax": 2.5}
panels = [(titles[name], model.predict(grid), heights) for name, model in models.items()]
panels += [
    ("Truth", height(grid), heights),
    ("Wavelets: amplitude of the fine scales", fine, {"cmap": "magma", "norm": LogNorm()}),
    ("Gibbs: length scale", lengths, {"cmap": "magma_r", "norm": LogNorm()}),
]
figure, axes = plt.subplots(2, 3, figsize=(15, 8.4), layout="constrained")
for ax, (title, values, colors) in zip(axes.flat, panels, strict=True):
    image = ax.imshow(values.reshape(120, 120), origin="lower", extent=(0, 1, 0, 1), **colors)
    figure.colorbar(image)
    ax.add_patch(plt.Circle(center, radius, fill=False, color="gray"))
    ax.set_title(title, fontsize=10)
    ax.set(xticks=[], yticks=[])
figure.savefig("rough_and_calm.png", dpi=100)
print("Saved rough_and_calm.png")
