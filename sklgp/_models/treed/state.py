"""What a sampler hands back: plain arrays that say where its chain is."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sklgp._core.typing import Floats, Indices
from sklgp._mcmc.region_start import first_parameters
from sklgp._mcmc.trees.space import LEFT

from .problem import TreeProblem


class State(NamedTuple):
    """A tree in preorder, and the parameters that its leaves share.

    Attributes
    ----------
    nodes : ndarray of shape (n_nodes, 4)
        The children and the rules, as in `_mcmc.trees.space`.
    masks : ndarray of shape (n_nodes, n_categories)
        The categories that go left.
    thetas : ndarray of shape (n_nodes, n_parameters)
        Each leaf's parameters, laid out as in `_mcmc.parameters`. A branch has a descendant's.
    centers : ndarray of shape (n_real_parameters,)
        The means of the leaves' real parameters.
    inclusion : ndarray of shape (n_length_scales,)
        The probability that a leaf's correlation sees each column.
    """

    nodes: Indices
    masks: NDArray[np.bool_]
    thetas: Floats
    centers: Floats
    inclusion: Floats

    @property
    def is_leaf(self) -> NDArray[np.bool_]:
        return self.nodes[:, LEFT] < 0


def single_leaf(problem: TreeProblem, fitted: Floats) -> State:
    """Return a tree of one leaf, whose real parameters are near the `fitted` ones."""
    masks = np.zeros((1, problem.mask_size), dtype=bool)
    return State(np.full((1, 4), -1), masks, *first_parameters(problem, fitted))
