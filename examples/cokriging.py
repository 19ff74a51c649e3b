"""
Co-kriging: a costly target, mapped with a cheap one
====================================================

Lead is measured at 300 sites, and zinc at only 25 of them. NaN marks the rest. The two vary
together, so the lead shows where the zinc is high between its own sites.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import KrigingRegressor

rng = np.random.default_rng(0)


def metals(X):
    """Return the true lead and zinc."""
    lead = np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]) + np.sin(5 * X[:, 0] + 11 * X[:, 1])
    return np.column_stack([lead, 2 * lead + 1.5 * X[:, 0]])


X = rng.random((300, 2))
Y = metals(X) + rng.normal(0, 0.1, (300, 2))
Y[25:, 1] = np.nan
grid = np.mgrid[0:1:60j, 0:1:60j].reshape(2, -1).T
zinc = metals(grid)[:, 1]

together = KrigingRegressor().fit(X, Y)
print("Correlation:", together.target_correlation_[0, 1].round(2))
maps = {
    "True zinc": zinc,
    "From zinc alone": KrigingRegressor().fit(X[:25], Y[:25, 1]).predict(grid),
    "With the help of lead": together.predict(grid)[:, 1],
}

figure, axes = plt.subplots(1, 3, sharey=True, figsize=(10, 3.6), layout="constrained")
for axis, (title, values) in zip(axes, maps.items(), strict=True):
    image = axis.imshow(
        values.reshape(60, 60).T, origin="lower", extent=(0, 1, 0, 1), vmin=-3, vmax=5
    )
    axis.plot(*X[:25].T, "w.")
    error = np.sqrt(np.mean((values - zinc) ** 2))
    axis.set_title(f"{title}: RMSE {error:.2f}" if error else title)
figure.colorbar(image, ax=axes, label="Zinc")
plt.show()
