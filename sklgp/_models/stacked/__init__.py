"""Double Bayesian predictive stacking of conjugate spatial models."""
