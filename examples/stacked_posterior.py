"""
Separate a covariate's effect from a spatial field
==================================================

Simulate 20,000 noisy rows with a hole in them, and recover the slope and the latent field.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import StackedSpatialRegressor

rng = np.random.default_rng(0)
frequencies = 12 * rng.standard_normal((2, 500)) / np.sqrt(rng.chisquare(3, 500) / 3)
phases = rng.uniform(0, 2 * np.pi, 500)


def field(sites):
    """Return a draw of a Matern field, as a sum of random waves."""
    return np.sqrt(2 / 500) * np.cos(sites @ frequencies + phases).sum(axis=1)


sites = rng.random((20000, 2))
sites = sites[np.hypot(*(sites - 0.6).T) > 0.15]
rainfall = rng.gamma(4, 1, len(sites))
y = 10 + 0.5 * rainfall + field(sites) + rng.normal(0, 0.5, len(sites))

# %%
# The first two columns are coordinates, so the third is a covariate.
model = StackedSpatialRegressor(spatial_features=[0, 1]).fit(np.column_stack([sites, rainfall]), y)
print(f"Slope {model.coef_[0]:.3f} +- {model.coef_std_[0]:.3f} (the truth is 0.5)")
print(f"Noise variance {model.noise_level_:.3f} (the truth is 0.25)")

# %%
# A draw has the field's roughness inside the hole, and no seams at the borders of the cells.
grid = np.indices((120, 120)).reshape(2, -1).T[:, ::-1] / 119
queries = np.column_stack([grid, np.zeros(len(grid))])
mean, std = model.predict_latent(queries, return_std=True)
draw = model.sample_posterior(queries, n_samples=1).latent[:, 0]
cells = rng.permutation(len(model.weights_))[model.partition_weights(queries).argmax(axis=1)]

levels = {"cmap": "RdBu_r", "vmin": -3, "vmax": 3}
panels = [
    ("True field", field(grid), levels),
    ("Posterior mean", mean, levels),
    ("One draw", draw, levels),
    ("Standard deviation", std, {"cmap": "magma_r"}),
    ("Leading cell", cells, {"cmap": "tab20"}),
]
figure, axes = plt.subplots(1, 5, figsize=(17, 3.8), layout="constrained")
for ax, (title, values, colors) in zip(axes, panels, strict=True):
    ax.imshow(values.reshape(120, 120), origin="lower", **colors)
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig("stacked.png", dpi=100)
print("Saved stacked.png")
