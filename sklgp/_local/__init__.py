"""Local approximate Gaussian processes."""
