import numpy as np
from numpy.typing import NDArray

from sklgp._core.simd import Workspace
from sklgp._core.typing import Floats, Indices

from .space import TreeSpace

class Tree(Workspace):
    def __init__(self, problem: TreeSpace, theta_size: int, fit_size: int) -> None: ...
    def load(self, nodes: Indices, masks: NDArray[np.bool_], thetas: Floats) -> None: ...
    def dump(self) -> tuple[Indices, NDArray[np.bool_], Floats]: ...
