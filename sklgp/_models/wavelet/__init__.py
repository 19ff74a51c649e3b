"""The variational Gaussian process on wavelet features."""
