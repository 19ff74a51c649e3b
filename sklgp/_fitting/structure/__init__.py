"""Finding what one stationary kernel misses: effects, and links between targets."""
