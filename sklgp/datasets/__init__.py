"""Test functions, random fields and real data. Friedman's is scikit-learn's ``make_friedman1``."""

from ._generators import (
    make_blocks,
    make_borehole,
    make_exp2d,
    make_gaussian_field,
    make_sine_then_linear,
)
from ._partitions import make_front, make_overlapping_groups, make_ripples
from ._satellite import fetch_satellite_temps
from ._simulators import make_ball_drop

__all__ = [
    "fetch_satellite_temps",
    "make_ball_drop",
    "make_blocks",
    "make_borehole",
    "make_exp2d",
    "make_front",
    "make_gaussian_field",
    "make_overlapping_groups",
    "make_ripples",
    "make_sine_then_linear",
]
