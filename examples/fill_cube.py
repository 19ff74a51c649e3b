"""
Fill a NetCDF cube
==================

Clouds hide parts of twelve daily maps of sea temperature. Three lines read the file, fill the gaps
from the cells and days around them, and write a file with error bars.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

from sklgp.maps import fill_gaps

# %%
# Make up the file: warm water in the south, eddies that change slowly, and clouds.
rng = np.random.default_rng(0)
coordinates = {
    "time": pd.date_range("2025-06-01", periods=12),
    "lat": np.linspace(44, 38, 48),
    "lon": np.linspace(-60, -52, 64),
}
eddies, clouds = (
    gaussian_filter(rng.normal(size=(12, 48, 64)), widths) for widths in [(2, 4, 4), (0, 5, 5)]
)
truth = xr.DataArray(eddies / eddies.std() + rng.normal(0, 0.05, eddies.shape), coordinates)
truth = (truth + 60 - truth.lat).rename("temperature").assign_attrs(units="degC")
temporary = tempfile.TemporaryDirectory()
folder = Path(temporary.name)
truth.where(clouds < np.quantile(clouds, 0.75)).to_netcdf(folder / "cloudy.nc")

# %%
# Fill it.
cube = xr.load_dataarray(folder / "cloudy.nc")
filled = fill_gaps(cube)
filled.to_netcdf(folder / "filled.nc")

# %%
# Read the new file, and check the filled cells against the truth.
saved = xr.load_dataset(folder / "filled.nc")
temporary.cleanup()
errors = (saved["mean"] - truth).where(cube.isnull())
is_inside = abs(errors) < 1.96 * saved["std"]
print(f"Filled {int(errors.count()):,} cells, with an RMSE of {np.sqrt((errors**2).mean()):.3f}")
print(f"95% intervals hold {is_inside.sum() / errors.count():.3f} of them")

temperatures = {"vmin": truth.min(), "vmax": truth.max(), "cmap": "RdYlBu_r"}
panels = {
    "Measured": (cube, temperatures),
    "Filled": (saved["mean"], temperatures),
    "Standard deviation": (saved["std"], {"cmap": "magma_r"}),
}
figure, axes = plt.subplots(1, 3, sharey=True, figsize=(13, 3.6), layout="constrained")
for ax, (title, (values, colors)) in zip(axes, panels.items(), strict=True):
    values.sel(time="2025-06-06").plot(ax=ax, cbar_kwargs={"label": "°C"}, **colors)
    ax.set_title(f"{title}, 6 June")
plt.show()
