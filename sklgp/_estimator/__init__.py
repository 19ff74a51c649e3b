"""The public methods, the checks of shared parameters, and the saved state."""
