"""Covariance tapering: `TaperedGPRegressor`."""
