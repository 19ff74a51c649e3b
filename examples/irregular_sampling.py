"""
Does irregular sampling help to estimate a kernel?
==================================================

After Bachoc (2014). For Matern kernels on a line, compare the variance of each estimator on a
regular grid with its variance on a strongly jittered one. Above 1, in red, jitter helps. It helps
maximum likelihood and the estimation of smoothness, but it can hurt cross validation.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import TwoSlopeNorm

from sklgp.design import parameter_covariance, perturbed_grid
from sklgp.kernels import FreeMatern

regular, jittered = (perturbed_grid(200, eps=eps, random_state=0) for eps in (0, 0.45))
length_scales, nus = np.linspace(0.3, 2.1, 10), np.linspace(0.5, 3.5, 10)


def gain(criterion: str, kernel: FreeMatern) -> float:
    """Return the variance on the regular grid over that on the jittered one."""
    before, after = (parameter_covariance(kernel, X, criterion) for X in (regular, jittered))
    return (before / after).item()


# %%
# One parameter is estimated at a time, and the other is known.
levels = [0.5, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 4, 8, 16]
estimated = {"Length scale": {"nu_bounds": "fixed"}, "Smoothness": {"length_scale_bounds": "fixed"}}
criteria = {"ml": "maximum likelihood", "loo": "cross validation"}
figure, axes = plt.subplots(2, 2, figsize=(10, 8), sharex=True, sharey=True, layout="constrained")
for row, (name, known) in zip(axes, estimated.items(), strict=True):
    for ax, criterion in zip(row, criteria, strict=True):
        gains = [[gain(criterion, FreeMatern(s, nu, **known)) for s in length_scales] for nu in nus]
        norm = TwoSlopeNorm(0, np.log(0.5), np.log(8))
        filled = ax.contourf(
            length_scales,
            nus,
            np.log(gains),
            np.log(levels),
            norm=norm,
            cmap="RdBu_r",
            extend="both",
        )
        ax.set_title(f"{name} by {criteria[criterion]}")
bar = figure.colorbar(filled, ax=axes, label="variance on the grid / variance with jitter")
bar.set_ticks(np.log(levels), labels=map(str, levels))
figure.supxlabel("true length scale, in grid steps")
figure.supylabel("true smoothness nu")
figure.savefig("irregular_sampling.png", dpi=100)
