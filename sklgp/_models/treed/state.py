"""What a sampler hands back: plain arrays that say where its chain is."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.region import Fits

__all__ = ["Fits", "State"]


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
