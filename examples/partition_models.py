"""
Four ways to divide the data
============================

Each row of the figure is a data set, and each column a model that divides it. The colours are the
predicted mean, and the title has the loss on new rows: minus their mean log density, so lower is
better. Boxes suit the blocks, Voronoi regions the disc, and clusters the groups that overlap. The
convolution's surface is always smooth, and its cuts only say where it needs finer bumps.
"""

import warnings

import matplotlib.pyplot as plt

import sklgp
from sklgp.datasets import make_blocks, make_front, make_overlapping_groups
from sklgp.plotting import ClusterDisplay, PartitionDisplay, SurfaceDisplay

# Some of these models do not suit some of these data, and their chains rightly disagree.
warnings.filterwarnings("ignore", "The chains disagree")

data_sets = {
    "blocks": make_blocks(1400, random_state=0),
    "disc": make_front(1400, random_state=0),
    "groups": make_overlapping_groups(1400, random_state=0)[:2],
}
# The groups have a third column, a covariate. The last two models are shown without the stationary
# process that they would otherwise blend in.
models = {
    "treed": sklgp.TreedGPRegressor(split_features=[0, 1]),
    "Voronoi": sklgp.VoronoiGPRegressor(split_features=[0, 1]),
    "clusters": sklgp.ProductPartitionRegressor(spatial_features=[0, 1], stationary_weight=0),
    "convolution": sklgp.TreedConvolutionRegressor(spatial_features=[0, 1], stationary_weight=0),
}

figure, axes = plt.subplots(3, 4, figsize=(16, 10), layout="constrained")
for row, (data_name, (X, y)) in zip(axes, data_sets.items(), strict=True):
    for ax, (name, model) in zip(row, models.items(), strict=True):
        model.fit(X[:400], y[:400])
        loss = -model.log_predictive_density(X[400:], y[400:]).mean()
        if name == "clusters":
            ClusterDisplay.from_estimator(model, ax=ax)
        else:
            SurfaceDisplay.from_estimator(model, ax=ax)
            PartitionDisplay.from_estimator(model, ax=ax)
        ax.set_title(f"{data_name}, {name}: {loss:.2f}")
figure.savefig("partition_models.png", dpi=100)
