"""Gaussian process regression for large data, as scikit-learn estimators."""

from sklgp._core.simd import instruction_set
from sklgp._estimator.observation import OutlierWarning
from sklgp._fitting.stacking import stacking_weights
from sklgp._models.convolution.estimator import TreedConvolutionRegressor
from sklgp._models.fourier.estimator import FourierSVGPRegressor
from sklgp._models.kriging.estimator import KrigingRegressor
from sklgp._models.local.classifier import LocalApproxGPClassifier
from sklgp._models.local.estimator import LocalApproxGPRegressor
from sklgp._models.product_partition.estimator import ProductPartitionRegressor
from sklgp._models.stacked.estimator import StackedSpatialRegressor
from sklgp._models.tapered.estimator import TaperedGPRegressor
from sklgp._models.treed.estimator import TreedGPRegressor
from sklgp._models.voronoi.estimator import VoronoiGPRegressor
from sklgp._models.wavelet.estimator import WaveletSVGPRegressor
from sklgp._simulators.calibrator import SimulatorCalibrator
from sklgp._simulators.fidelity import MultiFidelityRegressor

from . import datasets, design, inspection, kernels, maps, metrics, model_selection, plotting

__version__ = "0.1.0"
__all__ = [
    "FourierSVGPRegressor",
    "KrigingRegressor",
    "LocalApproxGPClassifier",
    "LocalApproxGPRegressor",
    "MultiFidelityRegressor",
    "OutlierWarning",
    "ProductPartitionRegressor",
    "SimulatorCalibrator",
    "StackedSpatialRegressor",
    "TaperedGPRegressor",
    "TreedConvolutionRegressor",
    "TreedGPRegressor",
    "VoronoiGPRegressor",
    "WaveletSVGPRegressor",
    "datasets",
    "design",
    "inspection",
    "instruction_set",
    "kernels",
    "maps",
    "metrics",
    "model_selection",
    "plotting",
    "stacking_weights",
]

# Pickles name the public path, so the private modules are free to move.
FourierSVGPRegressor.__module__ = __name__
KrigingRegressor.__module__ = __name__
LocalApproxGPClassifier.__module__ = __name__
LocalApproxGPRegressor.__module__ = __name__
MultiFidelityRegressor.__module__ = __name__
ProductPartitionRegressor.__module__ = __name__
SimulatorCalibrator.__module__ = __name__
StackedSpatialRegressor.__module__ = __name__
TaperedGPRegressor.__module__ = __name__
TreedConvolutionRegressor.__module__ = __name__
TreedGPRegressor.__module__ = __name__
VoronoiGPRegressor.__module__ = __name__
WaveletSVGPRegressor.__module__ = __name__
