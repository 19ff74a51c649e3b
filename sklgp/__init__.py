"""Gaussian process regression for large data, as scikit-learn estimators."""

from . import kernels, metrics
from ._core.simd import instruction_set
from ._local.estimator import LocalApproxGPRegressor

__version__ = "0.1.0"
__all__ = ["LocalApproxGPRegressor", "instruction_set", "kernels", "metrics"]

# Pickles name the public path, so the private modules are free to move.
LocalApproxGPRegressor.__module__ = __name__
