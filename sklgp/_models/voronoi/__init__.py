"""Gaussian processes in regions that are unions of Voronoi cells."""
