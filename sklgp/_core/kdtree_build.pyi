import numpy as np
from numpy.typing import NDArray

from .simd import Workspace
from .typing import Floats, Indices

class Builder(Workspace):
    def __init__(
        self, coordinates: Floats, rows: NDArray[np.uint32], n_dims: int, leaf_size: int
    ) -> None: ...
    def grow(self, budget: int) -> bool: ...
    def finish(self) -> tuple[Indices, Floats]: ...

def embed(points: Floats, origin: Floats, metric: Floats, out: Floats) -> None: ...
