import numpy as np
from numpy.typing import NDArray

from .simd import Workspace
from .typing import Floats, Indices

def split_level(points: Floats, level: int, order: NDArray[np.uint64], boxes: Floats) -> None: ...

class Search(Workspace):
    def __init__(
        self,
        boxes: Floats,
        leaf_points: Floats,
        leaf_rows: Indices,
        first_rows: Indices,
        n_points: int,
        k: int,
    ) -> None: ...
    def run(
        self,
        queries: Floats,
        before: Indices,
        hole_centers: Floats | None,
        hole_radii: Floats | None,
        out: Indices,
    ) -> None: ...
