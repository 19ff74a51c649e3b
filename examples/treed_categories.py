"""
Categories that share a curve
=============================

The tree sorts categories into groups that behave alike, so a rare one borrows the rows of its
group. A category that the fit never saw gets a blend of the groups, with wide error bars.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklgp import TreedGPRegressor

rng = np.random.default_rng(0)
soils = ["chalk", "clay", "loam", "sand", "silt"]
X = pd.DataFrame(
    {
        "rain": rng.uniform(200, 1000, 160),
        "soil": pd.Categorical(rng.choice(soils, 160, p=[0.25, 0.25, 0.22, 0.25, 0.03])),
    }
)
# Light soils gain from all the rain they get. Heavy ones become waterlogged.
is_light = X.soil.isin(["chalk", "sand"])
crop = np.where(is_light, 1 + X.rain / 250, 3 + 5 * np.exp(-(((X.rain - 550) / 200) ** 2)))
y = crop + rng.normal(0, 0.25, len(X))

model = TreedGPRegressor().fit(X, y)
print(model.export_text())

figure, panels = plt.subplots(1, 3, figsize=(13, 4), sharey=True, layout="constrained")
rain = np.linspace(200, 1000, 200)
for axes, soil in zip(panels, ["sand", "silt", "peat"], strict=True):
    queries, is_own = pd.DataFrame({"rain": rain, "soil": soil}), X.soil == soil
    axes.fill_between(rain, *model.predict_interval(queries), alpha=0.25, lw=0)
    axes.plot(rain, model.predict(queries))
    axes.plot(X.rain[~is_own], y[~is_own], ".", color="0.7")
    axes.plot(X.rain[is_own], y[is_own], "ko", markersize=4)
    axes.set(title=f"{soil}: {is_own.sum()} rows", xlabel="rain (mm)")
panels[0].set_ylabel("yield, with its 95% interval")
figure.savefig("treed_categories.png", dpi=110)
