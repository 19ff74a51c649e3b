"""
A partition between waves and a line
====================================

The data are wavy up to x = 9.6 and straight after it. One stationary kernel must serve both halves,
so it follows the noise on the right. The treed model splits, and fits each half on its own terms.
"""

import matplotlib.pyplot as plt

from sklgp import KrigingRegressor, TreedGPRegressor
from sklgp.datasets import make_sine_then_linear
from sklgp.plotting import BandDisplay, PartitionDisplay, plot_tree

X, y = make_sine_then_linear(150, random_state=0)
stationary, treed = KrigingRegressor().fit(X, y), TreedGPRegressor().fit(X, y)

figure, axes = plt.subplots(1, 3, figsize=(14, 4), width_ratios=[3, 3, 2], layout="constrained")
for ax, model in zip(axes, [stationary, treed], strict=False):
    BandDisplay.from_estimator(model, X, y, include_noise=False, ax=ax)
    ax.set_title(type(model).__name__)
PartitionDisplay.from_estimator(treed, ax=axes[1])
plot_tree(treed, ax=axes[2])
figure.savefig("treed_partition.png", dpi=100)
