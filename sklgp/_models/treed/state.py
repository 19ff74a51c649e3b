"""What a sampler hands back: plain arrays that say where its chain is."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices

# Places in a leaf's parameters, as in leaf.pxd. The switches and the form follow the lengths.
NOISE, TREND, VARIANCE, INTERCEPT, LENGTHS = range(5)
LINEAR = -1


class State(NamedTuple):
    """A tree in preorder, and the shared parameters.

    A row of `nodes` is (left, right, split column, cut), or -1 four times for a leaf. A row of
    `masks` says which categories go left.
    """

    nodes: Indices
    masks: NDArray[np.bool_]
    thetas: Floats
    centers: Floats
    inclusion: Floats


class Fits(NamedTuple):
    """The posterior of each leaf, given its parameters.

    `factors` multiply the columns before the correlation sees them. In units of the variance, a
    row's noise is `own_noise` plus `per_known_noise` times its known noise.
    """

    triangles: Floats
    factors: Floats
    counts: Floats
    variances: Floats
    own_noise: Floats
    per_known_noise: Floats
