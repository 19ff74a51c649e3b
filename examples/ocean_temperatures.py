"""
Three ocean temperatures on the globe
=====================================

Fit the temperatures at three depths together, and map one of them with its error bar.

The data are 32,436 profiles from the floats of the Argo programme, prepared by M. Kuusela. They
are ``argo2016`` in the R package GpGp. Export them, and pass the file's path::

    Rscript -e 'data(argo2016, package = "GpGp"); write.csv(argo2016, "argo.csv")'
    python ocean_temperatures.py argo.csv
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklgp import StackedSpatialRegressor, metrics

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("path", help="a CSV file with lon, lat, temp100, temp150 and temp200")
frame = pd.read_csv(parser.parse_args().path)
depths = ["temp100", "temp150", "temp200"]
X, Y = frame[["lon", "lat"]], frame[depths]
hidden = np.random.default_rng(0).random(len(X)) < 0.1

# %%
# The three targets share their spatial correlation, and covary.
model = StackedSpatialRegressor(coordinates="lonlat", n_jobs=-1).fit(X[~hidden], Y[~hidden])
mean, std = model.predict(X[hidden], return_std=True)
for depth, own_mean, own_std in zip(depths, mean.T, std.T, strict=True):
    truth = Y[depth][hidden]
    error = np.sqrt(np.mean((own_mean - truth) ** 2))
    coverage = metrics.interval_coverage(truth, own_mean, own_std)
    print(f"{depth}: RMSE {error:.2f} C, 95% coverage {coverage:.3f}")

covariance = model.sample_posterior().covariance
correlation = covariance[0, 2] / np.sqrt(covariance[0, 0] * covariance[2, 2])
low, high = np.quantile(correlation, [0.025, 0.975])
print(f"Correlation between the first and last depth: {low:.3f} to {high:.3f}")

# %%
# The model knows nothing of land: the continents show up as gaps with a wide error bar.
lon, lat = np.meshgrid(np.arange(20.0, 380, 1.5), np.arange(-70.0, 70, 1.5))
grid = pd.DataFrame({"lon": lon.ravel(), "lat": lat.ravel()})
mean, std = model.predict(grid, return_std=True, include_noise=False)
figure, axes = plt.subplots(2, 1, figsize=(11, 8), layout="constrained", sharex=True)
panels = [("temp100", mean, "RdYlBu_r"), ("Its standard deviation", std, "magma_r")]
for ax, (title, values, colors) in zip(axes, panels, strict=True):
    mesh = ax.pcolormesh(lon, lat, values[:, 0].reshape(lon.shape), cmap=colors)
    figure.colorbar(mesh, label="degrees Celsius")
    ax.set(title=title, ylabel="latitude")
axes[1].set_xlabel("longitude")
figure.savefig("ocean.png", dpi=110)
print("Saved ocean.png")
