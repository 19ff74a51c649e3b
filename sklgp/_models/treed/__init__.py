"""The Bayesian treed Gaussian process."""
