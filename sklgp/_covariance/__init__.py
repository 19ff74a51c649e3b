"""Kernels in native form, and neighbours in their metric."""
