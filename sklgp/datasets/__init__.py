"""Test functions and random fields. Friedman's is scikit-learn's ``make_friedman1``."""

from ._generators import (
    make_blocks,
    make_borehole,
    make_exp2d,
    make_gaussian_field,
    make_sine_then_linear,
)

__all__ = [
    "make_blocks",
    "make_borehole",
    "make_exp2d",
    "make_gaussian_field",
    "make_sine_then_linear",
]
