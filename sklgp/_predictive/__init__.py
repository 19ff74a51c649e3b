"""Predictive distributions, of each row alone and of many together."""
