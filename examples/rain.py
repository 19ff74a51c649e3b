"""
Rain: dry days, downpours and a broken gauge
============================================

Daily rain is zero half the time, and skewed when it falls. This record also holds three
missing-value codes. The defaults drop the codes, censor the dry days and warp the amounts. A plain
normal model, even without the codes, allows negative rain, and is too sure in a wet spell.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter1d

from sklgp import KrigingRegressor

rng = np.random.default_rng(3)
days = np.arange(300.0)[:, None]
weather = gaussian_filter1d(rng.standard_normal(300), 6)
rain = 3 * np.maximum(weather / weather.std() + 0.5 * rng.standard_normal(300), 0) ** 2
record = rain.copy()
record[[40, 41, 200]] = -9999

is_known = record >= 0
plain = KrigingRegressor(outliers="keep", warp=None, bounds=None)
models = {
    "Defaults": KrigingRegressor().fit(days, record),
    "Plain normal model": plain.fit(days[is_known], record[is_known]),
}

figure, axes = plt.subplots(3, sharex=True, figsize=(8, 7), layout="constrained")
for axis, (title, model) in zip(axes, models.items(), strict=False):
    axis.fill_between(days[:, 0], *model.predict_interval(days), alpha=0.3, label="95% interval")
    axis.plot(days, model.predict(days), label="Mean")
    axis.plot(days[is_known], rain[is_known], "k.", markersize=3, label="Measured")
    axis.set(title=title, ylabel="Rain, mm")
axes[0].legend()
axes[1].sharey(axes[0])
axes[2].plot(days, models["Defaults"].predict_cdf(days, 0))
axes[2].set(title="The chance of a dry day, under the defaults", xlabel="Day", ylim=(0, 1.05))
plt.show()
