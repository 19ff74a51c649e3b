"""Variational Fourier features: `FourierSVGPRegressor`."""
