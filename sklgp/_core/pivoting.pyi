from .patch import Patch
from .simd import Workspace
from .typing import Floats, Indices

class Pivoter(Workspace):
    rank: int
    missed: float

    def __init__(
        self, patch: Patch, precisions: Floats, features: Floats, pivots: Indices
    ) -> None: ...
    def run(self, most_rank: int, tolerance: float) -> None: ...
