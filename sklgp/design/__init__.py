"""Plan where to sample."""

from ._estimation import parameter_covariance, perturbed_grid

__all__ = ["parameter_covariance", "perturbed_grid"]
