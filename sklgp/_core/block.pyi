from .patch import Patch
from .simd import Workspace

class Block(Workspace):
    def __init__(self, patch: Patch, n_values: int) -> None: ...
