"""Columns with random coefficients, such as a level for each station, integrated out exactly."""
