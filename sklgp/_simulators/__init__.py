"""Estimators that correct a simulator or another estimator: fidelities and calibration."""
