from .._core.block import Block
from .._core.patch import Patch
from .._typing import Floats

SPARE_CAPACITY: int

class PartSolver(Block):
    def __init__(self, patch: Patch, values: Floats) -> None: ...
    def run(
        self, patch: Patch, noises: Floats, whitened: Floats, solved: Floats, diagonals: Floats
    ) -> bool: ...
