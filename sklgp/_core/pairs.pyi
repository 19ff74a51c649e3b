import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .kdtree import Walk
from .neighbors import KDTree
from .patch import Patch
from .simd import Workspace
from .typing import Floats, Indices

class OverlapSearch(Walk):
    def __init__(self, tree: KDTree, radii: Floats, is_cube: bool) -> None: ...
    def run(
        self,
        queries: Floats,
        radii: Floats,
        before: Indices,
        found: NDArray[np.intc] | None = None,
    ) -> Indices: ...

class PairedPoints(Workspace):
    def __init__(self, patch: Patch, pattern: sparse.csr_array, first: int) -> None: ...
    def fill(self, start: int, stop: int, out: Floats) -> None: ...
    def add_gradient(self, start: int, stop: int, weights: Floats, out: Floats) -> None: ...

def subtract_products(
    pattern: sparse.csr_array, left: Floats, right: Floats, out: Floats
) -> None: ...
