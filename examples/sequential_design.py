"""
Sequential design: ALM, ALC and expected improvement
====================================================

The function is flat outside its lower left quadrant. From the same 20 starting points, each
criterion chooses 40 more in batches. The first two learn the whole surface, and the third looks for
the minimum. The maps show each score at the end, under the partition.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklgp import TreedGPRegressor
from sklgp.datasets import make_exp2d
from sklgp.design import d_optimal, select_batch
from sklgp.plotting import PartitionDisplay, SurfaceDisplay

rng = np.random.default_rng(0)
X_test, y_test = make_exp2d(2000, noise=0, random_state=rng)
start = make_exp2d(X=X_test[d_optimal(X_test, 20)], random_state=rng)

figure, axes = plt.subplots(1, 3, figsize=(15, 4.4), layout="constrained")
for ax, criterion in zip(axes, ["alm", "alc", "ei"], strict=True):
    X, y = start
    model = TreedGPRegressor().fit(X, y)
    for _ in range(8):
        candidates = rng.uniform(-2, 6, (400, 2))
        X_new, y_new = make_exp2d(
            X=candidates[select_batch(model, candidates, 5, criterion)], random_state=rng
        )
        X, y = np.vstack([X, X_new]), np.r_[y, y_new]
        model.fit(X, y)

    SurfaceDisplay.from_estimator(model, kind=criterion, grid_resolution=35, show_rows=True, ax=ax)
    PartitionDisplay.from_estimator(model, ax=ax)
    error = np.sqrt(np.mean((model.predict(X_test) - y_test) ** 2))
    ax.set_title(f"{criterion.upper()}: RMSE {error:.3f}, lowest y {y.min():.3f}")
figure.savefig("sequential_design.png", dpi=100)
