from sklgp._core.block import Block
from sklgp._core.patch import Patch
from sklgp._core.typing import Floats, Indices

SPARE_CAPACITY: int

class PartSolver(Block):
    def __init__(self, patch: Patch, n_values: int) -> None: ...
    def run(
        self,
        patch: Patch,
        first: int,
        values: Floats,
        noises: Floats,
        whitened: Floats,
        solved: Floats,
        diagonals: Floats,
    ) -> bool: ...

def krige_runs(
    patch: Patch,
    runs: Indices,
    terms: Floats,
    noise: Floats,
    duals: Floats,
    mean: Floats,
    variance: Floats,
    kriged: Floats,
    products: Floats,
) -> bool: ...
