"""Gaussian process regression for large data, as scikit-learn estimators."""

from . import datasets, design, inspection, kernels, metrics, plotting
from ._core.simd import instruction_set
from ._kriging.estimator import KrigingRegressor
from ._local.estimator import LocalApproxGPRegressor
from ._stacked.estimator import StackedSpatialRegressor
from ._stacked.weights import stacking_weights
from ._treed.estimator import TreedGPRegressor
from ._wavelet.estimator import WaveletSVGPRegressor

__version__ = "0.1.0"
__all__ = [
    "KrigingRegressor",
    "LocalApproxGPRegressor",
    "StackedSpatialRegressor",
    "TreedGPRegressor",
    "WaveletSVGPRegressor",
    "datasets",
    "design",
    "inspection",
    "instruction_set",
    "kernels",
    "metrics",
    "plotting",
    "stacking_weights",
]

# Pickles name the public path, so the private modules are free to move.
KrigingRegressor.__module__ = __name__
LocalApproxGPRegressor.__module__ = __name__
StackedSpatialRegressor.__module__ = __name__
TreedGPRegressor.__module__ = __name__
WaveletSVGPRegressor.__module__ = __name__
