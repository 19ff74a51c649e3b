"""
From a table and covariate rasters to a GeoTIFF
===============================================

Soil carbon is known at 150 sites, and rises with height and falls with slope. Five lines read the
table and the two rasters, and write a GeoTIFF that keeps their CRS and their lake.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import cbook
from rioxarray import open_rasterio

from sklgp import KrigingRegressor
from sklgp.maps import predict_grid

# %%
# Make the files. The heights are those of the Jacksboro fault that ship with matplotlib, put on a
# grid of 90 m. The carbon is made up, and so is the lake.
heights = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"][120:, 150:].astype(float)
north = 4_055_000 - 90.0 * np.arange(heights.shape[0])
east = 745_000 + 90.0 * np.arange(heights.shape[1])
terrain = xr.Dataset({"height": xr.DataArray(heights, {"y": north, "x": east})})
terrain["slope"] = np.hypot(terrain.height.differentiate("x"), terrain.height.differentiate("y"))
terrain = terrain.where(terrain.height > 290).rio.write_crs("EPSG:32616")
temporary = tempfile.TemporaryDirectory()
folder = Path(temporary.name)
for name, raster in terrain.items():
    raster.rio.to_raster(folder / f"{name}.tif")

survey = terrain.to_dataframe().dropna().sample(150, random_state=0).reset_index()
regional = 6 * np.sin(survey.x / 3000) * np.cos(survey.y / 4000)
noise = np.random.default_rng(0).normal(0, 1, len(survey))
survey["carbon"] = 20 + 0.03 * survey.height - 20 * survey.slope + regional + noise
survey.to_csv(folder / "survey.csv")

# %%
# Map it.
sites = pd.read_csv(folder / "survey.csv")
grid = xr.Dataset({name: open_rasterio(folder / f"{name}.tif") for name in ("height", "slope")})
model = KrigingRegressor(spatial_features=["x", "y"])
model.fit(sites[["x", "y", "height", "slope"]], sites.carbon)
predict_grid(model, grid, thresholds=35).rio.to_raster(folder / "carbon.tif")

# %%
# The file has a band for each result.
with open_rasterio(folder / "carbon.tif") as file:
    saved = file.load()
grid.close()
temporary.cleanup()
print(saved.rio.crs, saved.long_name)
print("Slopes:", dict(zip(model.coef_names_, model.coef_.round(3).tolist(), strict=True)))

panels = {"Carbon, g/kg": "YlOrBr", "Standard deviation": "magma_r", "Chance above 35": "Greens"}
figure, axes = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
for ax, band, (title, colors) in zip(axes, saved, panels.items(), strict=True):
    band.plot(ax=ax, cmap=colors, add_labels=False)
    ax.set(title=title, aspect="equal", facecolor="lightblue", xticks=[], yticks=[])
axes[1].plot(sites.x, sites.y, "k.", markersize=3)
plt.show()
