"""
Fine detail only where there is some
====================================

50,000 noisy rows hold a smooth surface, with ripples in one corner. One kernel for the whole square
must be short enough for the ripples, and so follows the noise everywhere else. The treed
convolution uses its fine bumps only in that corner, and its surface has no step at the cuts.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import LocalApproxGPRegressor, TreedConvolutionRegressor
from sklgp.datasets import make_ripples
from sklgp.plotting import PartitionDisplay, SurfaceDisplay

X, y = make_ripples(50_000, random_state=0)
X_new, truth = make_ripples(5000, noise=0, random_state=1)
stationary, convolution = LocalApproxGPRegressor().fit(X, y), TreedConvolutionRegressor().fit(X, y)
print(convolution.export_text())

figure, axes = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
for ax, model in zip(axes, [stationary, convolution], strict=True):
    SurfaceDisplay.from_estimator(model, grid_resolution=150, ax=ax)
    error = np.sqrt(np.mean((model.predict(X_new) - truth) ** 2))
    ax.set_title(f"{type(model).__name__}: RMSE {error:.3f}")
PartitionDisplay.from_estimator(convolution, ax=axes[1])
figure.savefig("local_ripples.png", dpi=100)
