"""Choosing hyperparameters: the kernel search, hold-outs, calibration and wild values."""
