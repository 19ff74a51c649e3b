"""
A variogram, and folds of blocks
================================

Ore lies in bands that run north-east, and was drilled in clusters. The variogram shows the bands.
Random folds test only the rows beside other rows, and promise too small an error. Blocks come
near the real error of the map.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from sklgp import KrigingRegressor
from sklgp.model_selection import SpatialBlockKFold, cross_val_predict_distribution
from sklgp.plotting import VariogramDisplay

rng = np.random.default_rng(0)
centers = rng.uniform(0, 5000, (120, 1, 2))
drilled = (centers + rng.normal(0, 40, (120, 5, 2))).reshape(-1, 2)
places = np.vstack([drilled, rng.uniform(0, 5000, (500, 2))])
# An exponential field, whose range is 1,800 m along an azimuth of 45 degrees and 600 m across it.
stretched = places @ np.array([[1, 1], [1, -1]]) / np.sqrt(2) / [600, 200]
covariance = np.exp(-np.linalg.norm(stretched[:, None] - stretched, axis=2))
values = 10 + np.linalg.cholesky(covariance + 0.05 * np.eye(len(places))) @ rng.normal(size=1100)
table = pd.DataFrame(places, columns=["east", "north"]).assign(grade=values)
X, y = table[["east", "north"]][:600], table.grade[:600]
elsewhere = table[600:]

model = KrigingRegressor().fit(X, y)
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
variogram = VariogramDisplay.from_estimator(model, X, y, max_distance=2000, n_bins=10, ax=left)
print(f"Range {variogram.range:,.0f} m at an azimuth of {variogram.azimuth:.0f} degrees")

# %%
# Predict each row with its fold held out.
blocks = SpatialBlockKFold(5, block_size=500, buffer=100)
for name, folds in {
    "Random folds": KFold(5, shuffle=True, random_state=0),
    "Blocks": blocks,
}.items():
    held_out = cross_val_predict_distribution(model, X, y, cv=folds)
    lower, upper = held_out.quantiles.T
    error = np.sqrt(np.mean((held_out.mean - y) ** 2))
    print(f"{name:13} RMSE {error:.2f}, 95% intervals hold {y.between(lower, upper).mean():.2f}")
error = np.sqrt(np.mean((model.predict(elsewhere[X.columns]) - elsewhere.grade) ** 2))
print(f"{'The whole map':13} RMSE {error:.2f}")

train, test = next(blocks.split(X))
right.plot(*X.to_numpy().T, ".", color="0.75", label="buffer")
right.plot(*X.iloc[train].to_numpy().T, ".", label="train")
right.plot(*X.iloc[test].to_numpy().T, ".", label="test")
right.set(title="The first fold", xlabel="east", ylabel="north", aspect="equal")
right.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()
