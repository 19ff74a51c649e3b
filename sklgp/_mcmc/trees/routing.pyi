import numpy as np
from numpy.typing import NDArray

from sklgp._core.simd import Workspace
from sklgp._core.typing import Floats, Indices

class Router(Workspace):
    def __init__(
        self, nodes: Indices, thresholds: Floats, goes_left: NDArray[np.uint8], table: Floats
    ) -> None: ...
    def run(self, roots: Indices, out: Indices) -> None: ...
