"""
A seasonal series: gaps and a forecast
======================================

Twelve years of weekly values rise, and swing with the seasons. The defaults find the year, and
carry its shape through a gap and three years on. One smooth kernel alone forgets it within months.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklgp import LocalApproxGPRegressor

rng = np.random.default_rng(0)
X = pd.DataFrame({"week": pd.date_range("2010-01-01", periods=15 * 52, freq="W")})
years = np.arange(len(X)) * 7 / 365.25
season = 2.5 * np.sin(2 * np.pi * years) + 0.8 * np.cos(4 * np.pi * years)
y = 1.2 * years + 0.02 * years**2 + season + rng.normal(0.0, 0.3, len(X))
y += np.cumsum(rng.normal(0, 0.03, len(X)))
is_known = (years < 12) & (np.abs(years - 6) > 0.75)

figure, axes = plt.subplots(2, sharex=True, sharey=True, figsize=(8, 6), layout="constrained")
for axis, structure in zip(axes, ["auto", None], strict=True):
    model = LocalApproxGPRegressor(structure=structure).fit(X[is_known], y[is_known])
    axis.fill_between(X.week, *model.predict_interval(X), alpha=0.3, label="95% interval")
    axis.plot(X.week, model.predict(X), label="Mean")
    axis.plot(X.week[~is_known], y[~is_known], "k.", markersize=2, label="Held out")
    axis.set_title(f"structure={structure!r}: {', '.join(model.structure_) or 'one kernel'}")
axes[0].legend()
plt.show()
