"""
Error bars from a handful of rows
=================================

Seven noisy rows fit many kernels about equally well. The single best one, on the left, is sure of
itself. The default, in the middle, averages over them. If the rows are known to be exact, say so
with ``noise_level=0``, as on the right.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import KrigingRegressor

rng = np.random.default_rng(3)
x = rng.uniform(0, 10, (7, 1))
exact = x[:, 0] * np.sin(x[:, 0])
noisy = exact + rng.normal(0, 0.5, 7)

average = KrigingRegressor().fit(x, noisy)
panels = {
    "The best kernel alone": (KrigingRegressor(average.kernel_, optimizer=None), noisy),
    "The default": (average, noisy),
    "Exact rows": (KrigingRegressor(noise_level=0), exact),
}

# %%
grid = np.linspace(0, 10, 300)[:, None]
figure, axes = plt.subplots(1, 3, sharey=True, figsize=(12, 4), layout="constrained")
for axis, (title, (model, y)) in zip(axes, panels.items(), strict=True):
    model.fit(x, y)
    axis.fill_between(grid[:, 0], *model.predict_interval(grid, include_noise=False), alpha=0.3)
    axis.plot(grid, model.predict(grid), label="mean and 95% interval")
    axis.plot(grid, grid * np.sin(grid), "k--", linewidth=1, label="true function")
    axis.plot(x, y, "ko")
    axis.set(title=title, xlabel="x")
axes[0].legend()
figure.savefig("few_rows.png", dpi=100)
print("Saved few_rows.png")
