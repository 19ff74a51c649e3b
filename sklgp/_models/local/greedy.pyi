from collections.abc import Sequence

from sklgp._core.patch import Patch
from sklgp._core.simd import Workspace
from sklgp._core.typing import Floats, Indices

class AlcSearch(Workspace):
    def __init__(self, patch: Patch, noise: Floats, n_neighbors: int) -> None: ...
    def run(self, candidates: Indices, n_seeds: int, designs: Indices) -> None: ...

class MspeSearch(AlcSearch):
    def __init__(
        self, patches: Sequence[Patch], noise: Floats, values: Floats, n_neighbors: int
    ) -> None: ...
