"""Clusters of rows that may overlap in space, each with a regression of its own."""
