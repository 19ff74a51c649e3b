"""Trees of cuts along the axes, for any model that samples them."""
