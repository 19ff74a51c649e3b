"""The bumps by SciPy's splines, which share no code with the package."""

import itertools

import numpy as np
from scipy.interpolate import BSpline


def level_bumps(places, level, degree, indices):
    """Return the bumps of a level's knots, which have these indices along each axis."""
    bump = BSpline.basis_element(np.arange(degree + 2), extrapolate=False)
    by_axis = [
        np.nan_to_num(bump(column[:, None] * 2**level - np.array(own) + degree))
        for column, own in zip(places.T, indices, strict=True)
    ]
    picks = itertools.product(*(range(len(own)) for own in indices))
    return np.column_stack(
        [
            np.prod([one[:, k] for one, k in zip(by_axis, pick, strict=True)], axis=0)
            for pick in picks
        ]
    )


def dense_bumps(knots, places):
    """Return every knot's bump, in the package's order of the knots."""
    out = np.empty((len(places), len(knots)))
    for level in knots.levels:
        indices = [range(size) for size in knots.shape(level)]
        out[:, knots.numbers[level]] = level_bumps(places, level, knots.degree, indices)
    return out
