"""Plan where to sample: to fill a space, to learn a function, or to find its minimum."""

from ._batch import select_batch
from ._d_optimal import d_optimal, treed_d_optimal
from ._estimation import parameter_covariance, perturbed_grid
from ._minimize import minimize
from ._optimizer import Optimizer
from ._scores import expected_improvement, predictive_variance, variance_reduction

__all__ = [
    "Optimizer",
    "d_optimal",
    "expected_improvement",
    "minimize",
    "parameter_covariance",
    "perturbed_grid",
    "predictive_variance",
    "select_batch",
    "treed_d_optimal",
    "variance_reduction",
]
