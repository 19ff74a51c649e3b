"""Pictures of fitted models, as scikit-learn Displays. They need the "plot" extra.

``from_estimator`` computes and draws. A display keeps what it computed, so ``plot`` can draw it
again on other axes.
"""

from ._clusters import ClusterDisplay
from ._diagnostics import IntervalCalibrationDisplay, StackingWeightsDisplay, TraceDisplay
from ._predictions import BandDisplay, SurfaceDisplay
from ._sensitivity import MainEffectsDisplay, SobolDisplay
from ._structure import LocalDesignDisplay, PartitionDisplay
from ._tree import plot_tree
from ._variogram import VariogramDisplay

__all__ = [
    "BandDisplay",
    "ClusterDisplay",
    "IntervalCalibrationDisplay",
    "LocalDesignDisplay",
    "MainEffectsDisplay",
    "PartitionDisplay",
    "SobolDisplay",
    "StackingWeightsDisplay",
    "SurfaceDisplay",
    "TraceDisplay",
    "VariogramDisplay",
    "plot_tree",
]
