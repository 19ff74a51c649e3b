"""
A signal, level by level
========================

The Doppler wave speeds up toward zero, and here its noise grows toward one. The model spends its
fine wavelets where the wave is fast, and its intervals follow the noise.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import WaveletSVGPRegressor

rng = np.random.default_rng(0)
x = rng.random(2000)
noise_std = 0.02 + 0.1 * x**2
y = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05)) + rng.normal(0, noise_std)

model = WaveletSVGPRegressor().fit(x[:, None], y)
grid = np.linspace(0, 1, 2000)[:, None]
lower, upper = model.predict_interval(grid)
levels = model.decompose(grid).levels

# %%
figure, (fit, parts, noise) = plt.subplots(
    3, sharex=True, figsize=(10, 9), height_ratios=[2, 3, 1], layout="constrained"
)
fit.plot(x, y, ".", color="gray", markersize=2)
fit.plot(grid, model.predict(grid), linewidth=1)
fit.fill_between(grid[:, 0], lower, upper, alpha=0.3)
fit.set(title="Mean and 95% interval", ylabel="y")

offsets = -0.6 * np.arange(model.n_levels_)
parts.plot(grid, levels + offsets, color="C0", linewidth=1)
parts.set_yticks(offsets, range(model.n_levels_))
parts.set(title="What each level adds to the mean", ylabel="level")

noise.plot(grid, np.sqrt(model.local_estimates(grid).noise_level), label="learned")
noise.plot(np.sort(x), np.sort(noise_std), "k--", label="true")
noise.set(title="Standard deviation of the noise", xlabel="x", ylim=(0, None))
noise.legend()
figure.savefig("wavelet_levels.png", dpi=100)
print("Saved wavelet_levels.png")
