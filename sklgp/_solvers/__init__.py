"""Conditioning on the rows, given the hyperparameters."""
